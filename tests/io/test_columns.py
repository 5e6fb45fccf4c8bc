"""One column of a table, such as the samples' labels."""

import numpy as np
import pytest

from jcomp import io
from tests.io.helpers import assert_refused

LABELS = "cell,type,age\na,T cell,31\nb,NA,NA\nc,B,2.5\n"


@pytest.mark.parametrize(
    "text",
    [
        LABELS,
        LABELS.removeprefix("cell,"),
        "Sorted cells\n# by type, age\n" + LABELS.replace(",", ";").replace(".", ","),
        LABELS.replace(",", " ").replace("T cell", '"T cell"'),
        "FID\tIID\ttype\tage\n1\ta\tT cell\t31\n1\tb\t\t\n2\tc\tB\t2.5\n",
    ],
)
def test_one_column_of_labels_or_numbers(table, text):
    types, ages = (io.read_column(table(text), column) for column in ("type", "age"))
    assert (types.values.tolist(), types.sample_names) == (["T cell", "", "B"], tuple("abc"))
    np.testing.assert_array_equal(ages.values, [31, np.nan, 2.5])


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (LABELS.replace("type", "kind"), "a.csv", "its first row is 'cell', 'kind', 'age'"),
        (LABELS.replace("age", "type"), "a.csv", "more than one column"),
        (LABELS + "d,B\n", "a.csv", "line 5 has 2 cells"),
        (LABELS, "a.npy", "no named columns"),
    ],
)
def test_a_column_that_cannot_be_told(table, text, name, message):
    assert_refused(table(text, name), message, io.read_column, column="type")


def sheet(table, cells, delimiter=","):
    rows = [("cell", "x"), *((f"c{k}", f'"{cell}"') for k, cell in enumerate(cells))]
    return table("\n".join(map(delimiter.join, rows)))


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "cells",
    ["980 1,250 12,400", "980 1.250 3", "1,250 0,5 7", "1,250 0.5 7", "1,234,567 5 7", "1'250 5 7"],
)
def test_a_number_means_the_same_in_a_sheet_as_in_the_data(table, delimiter, cells):
    path = sheet(table, cells.split(), delimiter)
    try:
        expected = io.read(path).values[:, 0]
    except ValueError:
        assert_refused(path, "thousands", io.read_column, column="x")
    else:
        np.testing.assert_array_equal(io.read_column(path, "x").values, expected)


def test_an_option_or_another_column_settles_the_decimal_mark(table):
    path = sheet(table, ["980", "1,250"])
    assert_refused(path, "could mark decimals or thousands", io.read_column, column="x")
    assert io.read_column(path, "x", decimal=",").values.tolist() == [980, 1.25]
    assert io.read_column(table("x;y\n980;0,5\n1,250;2\n"), "x").values.tolist() == [980, 1.25]


@pytest.mark.parametrize("labels", [["1.1", "1.10", "2.1"], ["1", "01"], ["1e2", "100"]])
def test_labels_that_would_be_one_number_stay_distinct(table, labels):
    assert io.read_column(sheet(table, labels), "x").values.tolist() == labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n2\n2.0\n0.5\n", [2, 2, 0.5]),
        ("x\n2,5\n3,25\n", [2.5, 3.25]),
        ("x\nT cell\nB cell\n", ["T cell", "B cell"]),
        ('"x"\n"a" "T"\n"b" "B"\n', ["T", "B"]),
        ("Sorted by x\ncell,x\nc 1,lane 2\nc 2,lane 1\n", ["lane 2", "lane 1"]),
        ("cell,x\na,1\ncell,x\nb,5\n", [1, 5]),
    ],
)
def test_sheets_whose_cells_could_be_split(table, text, expected):
    assert io.read_column(table(text), "x").values.tolist() == expected


def test_rows_are_named_by_the_column_that_holds_the_samples(table):
    path = table("lane,well,code\n1,A1,907\n2,A2,412\n1,A3,655\n")
    assert io.read_column(path, "lane").sample_names == ("A1", "A2", "A3")
    found = io.read_column(path, "lane", samples=["412", "655", "907"])
    assert found.sample_names == ("907", "412", "655")
    assert io.read_column(table("order\n2\n3\n1\n"), "order", samples="123").sample_names is None
