"""Sample sheets are matched to the data by name, and written tables read back as they were."""

import numpy as np
import pandas as pd
import pytest

from jcomp import io
from jcomp.cli._commands import parse
from jcomp.cli._data import open_data
from jcomp.cli._writers import Stack, write_stack
from tests.cli.samples import COUNTS, GROUP, saved

CODES = [f"AC{k * 37 % 61:02d}GT" for k in range(60)]
SHEET = pd.DataFrame({"depth": np.arange(60) + 0.5, "lane": GROUP, "Cell Barcode": CODES})


def colors(folder, sheet, names=CODES, *flags):
    pd.DataFrame(COUNTS, names).add_prefix("g").to_csv(folder / "x.csv")
    sheet.to_csv(folder / "s.csv", index=False)
    words = "epca", folder / "x.csv", "--color", f"{folder}/s.csv:depth", "--out", folder, *flags
    return open_data(parse(list(map(str, words)))).colors.values


@pytest.mark.parametrize("names", [CODES, [f"+{code}" for code in CODES], range(900, 840, -1)])
@pytest.mark.parametrize("place", range(3))
def test_a_sorted_sheet_is_matched_by_whichever_column_has_the_names(tmp_path, names, place):
    sheet = SHEET[["depth", "lane"]].copy()
    sheet.insert(place, "code", names)
    found = colors(tmp_path, sheet.sort_values("code"), names)
    np.testing.assert_array_equal(found, SHEET["depth"])


def test_names_that_repeat_or_differ_are_never_matched_by_position(tmp_path):
    twice = SHEET.assign(**{"Cell Barcode": (names := CODES[:-1] + CODES[:1])})
    np.testing.assert_array_equal(colors(tmp_path, twice, names), SHEET["depth"])
    with pytest.raises(ValueError, match="more than one row is named 'AC00GT'"):
        colors(tmp_path, twice.sort_values("Cell Barcode"), names)
    with pytest.raises(ValueError, match="named like 'AC00GT', but the samples like 'AC00GT-1'"):
        colors(tmp_path, SHEET, [f"{code}-1" for code in CODES])


def test_the_decimal_flag_reaches_the_sheet_of_an_array(tmp_path):
    (tmp_path / "s.tsv").write_text("depth\tlane\n" + "1.250\ta\n" * 60)
    words = [
        "epca",
        str(saved(tmp_path, COUNTS)),
        "--color",
        f"{tmp_path}/s.tsv:depth",
        "--out",
        "o",
    ]
    with pytest.raises(ValueError, match="decimals or thousands"):
        open_data(parse(words))
    assert set(open_data(parse([*words, "--decimal", "."])).colors.values) == {1.25}


@pytest.mark.slow
def test_a_label_that_looks_like_a_number_keeps_its_effect_in_apply(command, tmp_path):
    sheet, flags = tmp_path / "s.csv", ("--covariates", f"{tmp_path}/s.csv:run")
    sheet.write_text("run\n" + "1.1\n" * 30 + "1.10\n" * 30)
    counts = COUNTS * np.where((np.arange(60) >= 30)[:, None] & (np.arange(36) < 9), 3, 1)
    fit = command("glm", saved(tmp_path, counts), "--rank", 1, *flags)
    sheet.write_text("run\n" + "1.10\n" * 30)
    again = command("apply", fit.out / "model.npz", saved(tmp_path, counts[30:]), *flags)
    np.testing.assert_allclose(again.table()["score_1"], fit.table()["score_1"][30:], atol=1e-3)


AWKWARD = ["+Dox_1", "-1", "'=x", "''-y", "'quoted'", "=1+1", "@a", "007", "1e5", "NA", "nan", "#b"]
AWKWARD += [
    "# c",
    'a,"b"',
    "a;1;2",
    "cell 1",
    "1,250",
    "1.10",
    "a\tb",
    "a|2",
    "細胞",
    "sep=;",
    "12",
]


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
@pytest.mark.parametrize("transpose", [False, True])
def test_what_is_written_reads_back_as_it_was(tmp_path, suffix, transpose):
    rng, path = np.random.default_rng(0), tmp_path / f"a{suffix}"
    for _ in range(150):
        samples, features = (
            tuple(rng.choice(AWKWARD, rng.integers(1, 6), replace=False).tolist()) for _ in range(2)
        )
        values = rng.normal(size=(len(samples), len(features))).astype(np.float32)
        names = {"sample_names": samples, "feature_names": features}
        write_stack(
            path, Stack(shape=values.shape, batches=[values].__iter__, **names), transpose=transpose
        )
        data = io.read(path, transpose=transpose)
        assert (data.sample_names, data.feature_names) == (samples, features)
        np.testing.assert_array_equal(data.values.astype(np.float32), values)
        cells = pd.read_csv(
            path, sep=",\t"[suffix == ".tsv"], header=None, dtype=str, na_filter=False
        )
        assert not any(name[0] in "=+-@" for name in [*cells[0], *cells.iloc[0]])


def test_numbered_samples_read_back_as_names(command, tmp_path):
    run = command("epca", saved(tmp_path, COUNTS), "--rank", 2, "--denoised", "--format", "csv")
    for name, rows in {"scores": 60, "denoised": 60, "components": 36}.items():
        data = io.read(run.out / f"{name}.csv")
        assert data.sample_names == tuple(str(k + 1) for k in range(rows))
        np.testing.assert_allclose(data.values, run.table(f"{name}.csv"))
