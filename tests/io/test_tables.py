"""Tables as people save them: the clean file's result, or a message that names the cause."""

import gzip
import os

import numpy as np
import pytest

from jcomp import io
from jcomp.io import _table_numbers, _text
from tests.io.helpers import assert_reads, assert_reads_and_streams, assert_refused, warns

CLEAN = "cell,x,y,z\na,3,0,1.5\nb,0,NA,2\nc,7,4,0\nd,1,9,5\n"
BARE = "3,0,1.5\n0,NA,2\n7,4,0\n1,9,5\n"
VALUES = np.array([[3, 0, 1.5], [0, np.nan, 2], [7, 4, 0], [1, 9, 5]])
ROWS, COLUMNS = tuple("abcd"), tuple("xyz")


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "padded cells": CLEAN.replace(",", " , "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Counts of run 3\n\n" + CLEAN,
    "padded titles": "Counts,,,\nRun,3,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "empty cell": CLEAN.replace("NA", ""),
    "pandas": CLEAN.removeprefix("cell"),
    "R": CLEAN.removeprefix("cell,"),
    "R, with a comma after each row": "x,y,z\n" + CLEAN.partition("\n")[2].replace("\n", ",\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "comments": "# by 2, 3\n" + CLEAN.replace("\nc,", "\n# run 2\n#redone\nc,") + "# 4,3\n",
    "names last": "x,y,z,cell\n3,0,1.5,a\n0,NA,2,b\n7,4,0,c\n1,9,5,d\n",
    "header as a comment": "Counts\n# note\n#" + CLEAN,
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_to_save_one_table(table, text):
    data = assert_reads_and_streams(table(text, "A.CSV"), VALUES)
    assert (data.sample_names, data.feature_names) == (ROWS, COLUMNS)


@pytest.mark.parametrize(
    ("text", "rows", "columns"),
    [
        (BARE, None, None),
        ("Counts\n" + BARE, None, None),
        ("sep=,\n" + BARE, None, None),
        ("x,y,z\n" + BARE, None, COLUMNS),
        ("# x,y,z\n" + BARE, None, COLUMNS),
        (CLEAN.partition("\n")[2], ROWS, None),
        (",x,y,z\n0,3,0,1.5\n1,0,,2\n2,7,4,0\n3,1,9,5", tuple("0123"), COLUMNS),
        (CLEAN.replace("\na,", "\nk;1;2,"), ("k;1;2", *"bcd"), COLUMNS),
    ],
)
def test_with_and_without_names(table, text, rows, columns):
    data = assert_reads(table(text), VALUES)
    assert (data.sample_names, data.feature_names) == (rows, columns)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", ["cell {}", "plate 2 well {}", "A|{}", "day {} 3"])
@pytest.mark.parametrize("width", [1, 3])
def test_names_in_the_last_column_stay_whole(table, delimiter, name, width):
    values, names = np.nan_to_num(VALUES[:, :width]), tuple(map(name.format, range(4)))
    rows = [[*COLUMNS[:width], "sample"], *([*v, n] for v, n in zip(values, names, strict=True))]
    path = table("\n".join(delimiter.join(map(str, row)) for row in rows))
    data = assert_reads_and_streams(path, values)
    assert (data.sample_names, data.feature_names) == (names, COLUMNS[:width])


def test_other_columns_of_words_get_a_warning(table):
    with warns("last column .*'kind', 'T'.* is read as names"):
        assert_reads(table("x,y,kind\n3,0,T\n0,5,B\n"), [[3, 0], [0, 5]])
    with warns("the columns 'symbol' are not counts"):
        assert_reads(table("gene,symbol,x,y\ng1,CD4,3,0\ng2,7SK,0,5\n"), [[3, 0], [0, 5]])
    assert_refused(table("x,y,share\n3,0,5%\n0,5,7%\n"), "'5%' is not a number")
    assert_refused(table("id,y,kind\n3,0,T\n0,5,B\n"), "`names`")


def test_a_named_column_without_values_is_kept(table):
    data = assert_reads(table("x,y,z\n3,0,\n0,5,\n"), [[3, 0, np.nan], [0, 5, np.nan]])
    assert data.feature_names == COLUMNS


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("3,,0\n0,,5\n", 1),
        ("x,,z\n3,,0\n0,,5\n", 1),
        ("NA,3,0\nNA,0,5\n", 0),
        ("3,0,NA\n0,5,\n", 2),
    ],
)
def test_only_margins_are_dropped(table, text, column):
    expected = np.insert([[3.0, 0], [0, 5]], column, np.nan, axis=1)
    assert_reads(table(text), expected, header=text.startswith("x"), names=False)


@pytest.mark.parametrize(("row", "last"), [("3,0,\n", "1,1,2\n"), (",3,0\n", "2,1,1\n")])
def test_a_margin_that_holds_a_value_far_down_is_not_dropped(table, row, last):
    assert_refused(table(row * 150 + last), "line 151 has a value in a column that is empty above")


def test_gzipped_with_samples_as_columns(tmp_path):
    path = tmp_path / "a.tsv.gz"
    path.write_bytes(gzip.compress(CLEAN.replace(",", "\t").encode()))
    data = assert_reads(path, VALUES.T, transpose=True)
    assert (data.sample_names, data.feature_names) == (COLUMNS, ROWS)
    assert_refused(path, "one sample a row", io.stream, transpose=True)


def test_repeated_feature_names_become_distinct(table):
    data = io.read(table("cell,x,x,x-1,x\na,1,0,2,0\n"))
    assert data.feature_names == ("x", "x-2", "x-1", "x-3")
    assert data.feature_labels == ("x", "x", "x-1", "x")


@pytest.mark.parametrize(
    ("text", "option", "value", "expected"),
    [
        ("0,1,2\n" + BARE, "header", True, VALUES),
        ("0,1,2\n" + BARE, "header", False, np.vstack([[0, 1, 2], VALUES])),
        ("7157,672,1956\n" + BARE, "header", True, VALUES),
        (CLEAN.replace("x,y,z", "5,2,3"), "header", True, VALUES),
        (CLEAN.replace("x,y,z", "x,2,z"), "header", True, VALUES),
        ("id,x,y\n" + BARE, "names", True, VALUES[:, 1:]),
        ("id,x,y\n" + BARE, "names", False, VALUES),
        ("w,x,y\n1,5,0\n2,0,3\n3,1,1\n", "names", True, [[5, 0], [0, 3], [1, 1]]),
        ("w,x,y\n17,5,0\n4b,0,3\n", "names", True, [[5, 0], [0, 3]]),
        ("x;y\n1,250;3\n0;2\n", "decimal", ",", [[1.25, 3], [0, 2]]),
        ("x;y\n1.250;3\n0;2\n", "decimal", ".", [[1.25, 3], [0, 2]]),
        ("x\ty\n1.250\t3\n0\t2\n", "decimal", ".", [[1.25, 3], [0, 2]]),
        ("x;y\n" + "0;2\n" * 150 + "1.250;3", "decimal", ".", [[0, 2]] * 150 + [[1.25, 3]]),
        (CLEAN.replace("\nb,", "\n#b,"), "names", True, VALUES),
        ("Counts,,\n" + BARE, "skip_rows", 1, VALUES),
        ("Run,of,the,day\n" + CLEAN, "skip_rows", 1, VALUES),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(table, text, option, value, expected):
    assert_refused(table(text), f"`{option}`")
    assert_reads(table(text), expected, **{option: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN[:-3], "line 5 has 3 cells"),
        (CLEAN + "e,1,2,3,4\n", "cells"),
        (CLEAN.replace("9", "9x"), "line 5, column 3: '9x' is not a number"),
        (CLEAN.replace("9", "1_0"), "'1_0' is not a number"),
        (CLEAN.replace("9", '"1,200"'), "thousands separators"),
        (CLEAN + "Total,11,13,8.5\n", "last row, 'Total'"),
        (CLEAN + CLEAN, "line 6, column 2: 'x'"),
        ("cell,x,type\na,1,T\nb,0,B\n", "line 2, column 3: 'T'"),
        ("cell,x,y\n", "no numbers"),
        ("#run,4,failed\n", "only comments"),
        (CLEAN.replace("\na,", '\n"a,').replace("\nc,", '\nc",'), "line 2 opens a quote"),
        (CLEAN.replace("\nb,", '\n"b,') + "e,1,2,3\n" * 20_000, "line 3 opens a quote"),
        (CLEAN + ",11,13,8.5\n", "last row looks like a summary"),
        ("cell,x,y,\na,1,2,3\nb,5,0,5\n", "last column looks like a summary"),
        ("\0" * 64, "is not text"),
        ("\n\n", "no numbers"),
    ],
    ids=lambda text: text[-24:].replace("\0", "0"),
)
def test_faults_are_located(table, text, message):
    assert_refused(table(text), message)


def test_a_fault_far_down_is_found(table):
    assert_refused(table("x,y,z\n" + BARE * 50 + "oops,1,2\n"), "line 202, column 1.*`names`")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    text = "cell,x\n" + "a,1\n" * 3000 + "Müller’s €,2\n"
    (tmp_path / "a.tab").write_text(text.replace(",", "\t"), encoding, newline="\r\n")
    assert io.read(tmp_path / "a.tab").sample_names[-2:] == ("a", "Müller’s €")


def test_utf_16_beyond_one_block_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(_text, "_BLOCK_BYTES", 32)
    (tmp_path / "a.csv").write_text(CLEAN, "utf-16")
    assert_refused(tmp_path / "a.csv", "too long as UTF-16")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_text, "_BLOCK_BYTES", 101)
    monkeypatch.setattr(_table_numbers, "_BLOCK_CELLS", 4)


LONG = np.random.default_rng(3).poisson(4, (150, 3)).astype(float)
LINES = ["cell,x,y,z", *(f"é{i}," + ",".join(f"{v:.0f}" for v in r) for i, r in enumerate(LONG))]


def with_line(line):
    """A table with this line below those that show its layout."""
    return "\n".join([*LINES[:131], line, *LINES[131:]])


@pytest.mark.parametrize(
    ("line", "name", "row"),
    [
        ("007,1,Null,", "007", [1, np.nan, np.nan]),
        ("None,1,2,3", "None", [1, 2, 3]),
        ("'+Dox,1,2,3", "+Dox", [1, 2, 3]),
        ("NA, 1 , NA ,-inf", "NA", [1, np.nan, -np.inf]),
        ('"a,\nb",0.1,1e-300,2', "a,\nb", [0.1, 1e-300, 2]),
        ('5" disk,1,0.000000000000000000123,2', '5" disk', [1, 1.23e-19, 2]),
        ("# 1,2", None, None),
        (",,,", None, None),
    ],
)
def test_a_line_far_down_reads_as_it_would_at_the_top(table, small_blocks, line, name, row):
    expected = LONG if row is None else np.insert(LONG, 130, row, axis=0)
    data = assert_reads_and_streams(table(with_line(line)), expected)
    assert data.sample_names[130] == (name or "é130")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a,1,2", "line 132 has 3 cells"),
        ("a,1,2,3,4", "line 132 has a value"),
        ("a,True,2,3", "'True' is not a number"),
        ('"a,1,2,3\nb",1,2,3', "line 132 opens a quote"),
    ],
)
def test_a_bad_line_far_down_is_refused(table, small_blocks, line, message):
    assert_refused(table(with_line(line)), message)


def test_one_decimal_mark_throughout(table):
    text = "x;y\n" + "0,12345678901234567;2\n" * 120
    assert_reads(table(text), [[0.12345678901234567, 2]] * 120)
    assert_refused(table(text + "1.5;2\n"), "'1.5' is not a number")


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"header": "x y z", "footer": "end"}])
def test_what_savetxt_wrote_comes_back_exactly(tmp_path, options):
    for values in np.random.default_rng(4).normal(size=(12, 10, 3)):
        np.savetxt(tmp_path / "a.txt", values, **options)
        assert not assert_reads(tmp_path / "a.txt", values).warnings


@pytest.mark.parametrize("style", ["%.13e", "%.5E", "%.12f", "%.17g"])
@pytest.mark.parametrize("decades", [7, 40])
def test_numbers_are_rounded_as_python_rounds_them(table, style, decades):
    values = 10 ** np.random.default_rng(5).uniform(-decades, 1, (200, 2))
    cells = np.char.mod(style, values)
    path = table("x,y\n" + "\n".join(map(",".join, cells)))
    assert_reads(path, [list(map(float, row)) for row in cells])


def test_a_few_numbers_in_order_are_data_with_a_warning(table):
    with warns("could be a header or data, and is read as data; set `header`"):
        assert_reads(table("2,4,8\n" + BARE), np.vstack([[2, 4, 8], VALUES]))


@pytest.mark.parametrize("heading", ["Geneid", "ENTREZID", "entrez_gene_id", "probeset", ""])
def test_numeric_gene_identifiers_are_names(table, heading):
    path = table(f"{heading},p,q\n100,950,0\n29,3,800\n7015,4,1\n")
    data = assert_reads(path, [[950, 3, 4], [0, 800, 1]], transpose=True)
    assert (data.feature_names, data.coordinates) == (("100", "29", "7015"), None)


def test_large_distinct_integers_under_another_heading_get_a_warning(table):
    with warns("first column .* is read as data; set `names`"):
        io.read(table("locus,p,q\n5100,9500,0\n29,3,8\n7015,4,1\n6001,2,2\n"))


def test_r_quotes_numeric_headings(table):
    data = assert_reads(table('"9","2","5"\n' + CLEAN.partition("\n")[2]), VALUES)
    assert (data.sample_names, data.feature_names) == (ROWS, ("9", "2", "5"))


@pytest.mark.parametrize("tally", ["__not_aligned", "N_multimapping", "no_feature"])
def test_read_counters_tallies_are_left_out(table, tally):
    with warns(f"the rows '{tally}' count reads"):
        data = assert_reads_and_streams(
            table(CLEAN.replace("\nb,", f"\n{tally},9,9,9\nb,")), VALUES
        )
    assert data.sample_names == ROWS
    with warns(f"the columns '{tally}' count reads"):
        data = assert_reads_and_streams(table(CLEAN.replace(",y,", f",{tally},")), VALUES[:, ::2])
    assert data.feature_names == ("x", "z")


@pytest.mark.parametrize("delimiter", "\t,")
def test_featurecounts(table, delimiter):
    exons = "\t".join(";".join([part] * 9) for part in ("2", "10", "90", "-"))
    text = '# Program:featureCounts v2.0.6; Command:"featureCounts" "-o" "a.txt"\n'
    text += "Geneid\tChr\tStart\tEnd\tStrand\tLength\tp.bam\tq.bam\n"
    text += f"54\t{exons}\t81\t6\t0\n7\t{exons}\t81\t1\t3\n"
    with warns("'Length' are not counts"):
        data = assert_reads(table(text.replace("\t", delimiter)), [[6, 1], [0, 3]], transpose=True)
    assert (data.sample_names, data.feature_names) == (("p.bam", "q.bam"), ("54", "7"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "All,11,13,8.5\n", "last row, 'All', looks like a summary"),
        (BARE + "11,13,8.5\n", "last row looks like a summary"),
        (CLEAN + ",2.75,4.33,2.125\n", "last row looks like a summary"),
        (CLEAN + "#2,1,1,1\n", "'#2' could be data or a comment"),
    ],
)
def test_a_row_that_may_not_be_data_is_kept_with_a_warning(table, text, message):
    with warns(message):
        assert io.read(table(text)).shape == (5, 3)


def test_numeric_headings_are_the_samples_axis(table):
    path = table(CLEAN.replace("cell,x,y,z", ",702.5,701,699"))
    assert io.read(path).coordinates.tolist() == [702.5, 701, 699]
    assert io.read(table(CLEAN.replace("cell,x,y,z", ",5,9,7"))).coordinates is None


def test_a_stream_notices_a_table_written_again(table):
    batches = io.stream(table(CLEAN))
    os.utime(table(CLEAN + "e,1,2,3\n"), (1, 1))
    with pytest.raises(ValueError, match="shape has changed"):
        next(batches())
