"""A report's figures and tables show what is known to be in the data."""

import csv
import re

import anndata
import numpy as np
import pandas as pd
import pytest

import jcomp
from jcomp.cli import _spectra
from tests.cli.samples import GENES, GROUP, IMAGES, NOISE, PATTERN, QUICK, SHIFTS, TABLE, saved

TYPES = np.where(GROUP, "<i>T</i>", r"$\frac$")


def legend(ax):
    """Return each group's points, by its name."""
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    return dict(zip(names, [*ax.collections, *ax.containers], strict=True))


def test_top_features_are_named_as_text(fitted):
    weights = fitted.table("components.csv")["direction_1"].set_axis(GENES).sort_values()
    _, (_, positive, negative) = fitted.sections["Directions of the scores"].table
    for cell, expected in (positive, weights.index[:-7:-1]), (negative, weights.index[:6]):
        assert re.findall(r"(\S+)\xa0", cell) == list(expected)
    assert "&lt;script&gt;x&lt;/script&gt;" in fitted.report
    assert "<script>" not in fitted.report


def test_colours_are_matched_by_name_and_warnings_stand_first(command, table, tmp_path):
    known = pd.DataFrame({"<u>a:b": TYPES}, TABLE.index).iloc[:1:-1]
    known.to_csv(tmp_path / "c:d.csv")
    run = command("epca", table, "--rank", 2, "--color", tmp_path / "c:d.csv:<u>a:b")
    bars = legend(run.sections["Scores"].figures[0])
    assert {name: bar.datavalues.sum() for name, bar in bars.items()} == {
        "(missing)": 2,
        **dict.fromkeys(TYPES, 29),
    }
    assert bars[TYPES[0]].datavalues @ bars[TYPES[1]].datavalues == 0
    assert re.search(r'</h1>\s*<p class="warning">', run.report)
    assert "c:d.csv lacks 2 of the samples" in run.report
    assert "<u>" not in run.report


@pytest.mark.slow
def test_an_h5ad_colours_itself_by_groups_or_on_a_scale(command, fitted, tmp_path):
    depth = np.linspace(0, 1, 60)
    obs = pd.DataFrame({"batch": GROUP, "depth": depth, "id": TABLE.index}, TABLE.index)
    cells = anndata.AnnData(TABLE.to_numpy(float, na_value=np.nan), obs, pd.DataFrame(index=GENES))
    cells.write_h5ad(path := tmp_path / "cells.h5ad")

    def drawn(column):
        run = command("apply", fitted.out / "model.npz", path, "--color", column)
        return run.sections["Scores"].figures[0]

    assert list(legend(drawn("batch"))) == ["0", "1"]
    np.testing.assert_array_equal(drawn("depth").collections[0].get_offsets()[:, 1], depth)
    assert legend(drawn("id"))["(others)"].datavalues.sum() == 41


@pytest.mark.slow
def test_a_movie_shows_its_drift_its_means_and_its_worst_frame(command, tmp_path):
    frames = IMAGES.copy()
    frames[41] += 4 * NOISE[0]
    run = command("tca", saved(tmp_path, frames), *QUICK, "--aligned")
    lines = run.sections["Drift"].figures[0].lines
    np.testing.assert_array_equal(lines[0].get_xdata(), np.arange(1, 61))
    np.testing.assert_array_equal([line.get_ydata() for line in lines], SHIFTS.T)

    before, after = run.sections["The mean before and after"].figures[0].images
    np.testing.assert_allclose(before.get_array(), frames.mean(0), atol=1e-6)
    np.testing.assert_allclose(after.get_array(), PATTERN, atol=0.03)
    assert run.summary["frc"]["after"] > 0.99 > run.summary["frc"]["before"]

    worst = run.sections["The worst frames"]
    assert worst.table[1][0] == "42"
    aligned = np.load(run.out / "aligned.npy")[41, 1:-1, 1:-1]
    np.testing.assert_array_equal(worst.figures[1].images[0].get_array(), aligned)


@pytest.mark.slow
def test_spectra_keep_the_file_s_axis(command, tmp_path):
    axis, offsets = 10 - 0.25 * np.arange(64), SHIFTS[:, :1] * 2
    curves = sum(np.exp(-((np.arange(64) - at - offsets) ** 2) / 3) for at in (16, 48))
    table = pd.DataFrame(curves + NOISE.reshape(60, 64) / 5, TABLE.index, axis)
    table.to_csv(tmp_path / "a.csv")
    flags = ("--header", "true", "--rank", 0, "--steps", 8, "--aligned", "--format", "csv")
    run = command("tca", tmp_path / "a.csv", *flags, "--restarts", 1, "--shifts", 2)

    with (run.out / "aligned.csv").open(encoding="utf-8-sig", newline="") as file:
        header = next(csv.reader(file))
    assert header == ["sample", "10.5", "10.25", *map(str, axis), "-6", "-6.25"]
    written = jcomp.io.read(run.out / "aligned.csv", header=True)
    assert set(written.coordinates[written.values.argmax(1)]) <= {6, -2}

    _, zoomed = run.sections["Before and after aligning"].figures
    tops = [
        {line.get_xdata()[line.get_ydata().argmax()] for line in ax.lines}
        for ax in zoomed.figure.axes
    ]
    assert tops == [{5.5, 6, 6.5}, {-2.5, -2, -1.5}, {6}, {-2}]
    assert zoomed.xaxis_inverted()


def test_dips_are_zoomed_on_and_flat_curves_are_not():
    curve = 1 - np.exp(-((np.arange(200) - 70) ** 2) / 8)
    (window,) = _spectra.peak_windows(curve[None], reach=5)
    assert (window.start + window.stop) // 2 == 70
    assert 20 < window.stop - window.start < 60
    assert _spectra.peak_windows(np.ones((2, 9)), reach=0) == []
