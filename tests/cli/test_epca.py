"""`jcomp epca` writes what the library finds."""

import csv

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jcomp
from jcomp import epca, families
from tests.cli.samples import CELLS, COUNTS, GENES, GROUP, RATES, TABLE, VALUES, saved


def test_the_files_hold_the_library_s_results(fitted):
    model, info = epca.fit(VALUES, families.Poisson(), 2)
    np.testing.assert_allclose(jcomp.load(fitted.out / "model.npz").mean, model.mean)
    np.testing.assert_allclose(
        fitted.table(), epca.scores(model, VALUES, in_sample=True), atol=1e-4
    )
    np.testing.assert_allclose(fitted.table("denoised.csv"), epca.denoise(model, VALUES), atol=1e-4)
    components = fitted.table("components.csv")
    np.testing.assert_allclose(components["component_1"], model.components[0], atol=1e-5)
    assert np.corrcoef(components["direction_1"] @ COUNTS.T, fitted.table()["score_1"])[0, 1] > 0.99
    assert fitted.summary["explained"] == pytest.approx(info.explained.tolist(), abs=1e-4)
    assert {file.name for file in fitted.out.iterdir()} == set(fitted.summary["files"])


def test_the_last_lines_say_what_was_found_and_where(fitted):
    assert "Fitting 60 samples" in fitted.stderr
    assert "1 of 2 components above the noise" in fitted.stdout
    assert fitted.stdout.endswith(f"denoised.csv in {fitted.out}\n")


def test_the_report_stands_alone(fitted):
    for title in ("Scree plot", "Components", "Scores", "Before and after", "Convergence"):
        assert f"<h2>{title}</h2>" in fitted.report
    assert fitted.report.count("src=") == fitted.report.count('src="data:image/png;base64,') == 3


def test_names_stay_text(fitted):
    assert "<b>" not in fitted.report
    assert "ePCA of &lt;b&gt;counts.csv" in fitted.report
    with (fitted.out / "denoised.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    cells, genes = [f"'{name}" for name in CELLS[:4]] + CELLS[4:], ["'=A1", *GENES[1:]]
    assert (header[1:], [row[0] for row in rows]) == (genes, cells)
    assert list(fitted.table().index) == cells
    assert list(fitted.table("components.csv").index) == genes


def test_a_table_as_a_spreadsheet_saves_it(command, fitted, tmp_path):
    text = TABLE.to_csv(sep=";", lineterminator="\r\n").replace("cell9;", "\r\n;;\r\ncell9;")
    (tmp_path / "A.CSV").write_bytes(f"\ufeffCounts of run 3\r\n\r\n{text}".encode())
    pd.testing.assert_frame_equal(
        command("epca", tmp_path / "A.CSV", "--rank", 2).table(), fitted.table()
    )


@pytest.mark.slow
def test_flags_settle_an_ambiguous_table(command, fitted, tmp_path):
    pd.DataFrame(VALUES.T).to_csv(tmp_path / "a.csv", index=False)
    args = ("epca", tmp_path / "a.csv", "--rank", 2, "--transpose")
    assert "set --header to true or false" in command(*args, status=1).stderr
    np.testing.assert_allclose(
        command(*args, "--header", "true").table(), fitted.table(), atol=1e-4
    )


@pytest.mark.slow
def test_a_stream_gives_the_same_results(command, fitted, table):
    streamed = command("epca", table, "--rank", 2, "--batch-size", 25, "--denoised")
    np.testing.assert_allclose(streamed.table(), fitted.table(), atol=1e-2)
    denoised = np.load(streamed.out / "denoised.npy")
    np.testing.assert_allclose(denoised, fitted.table("denoised.csv"), atol=1e-2)


@pytest.mark.slow
def test_a_sparse_file_chooses_its_rank_and_leaves_a_note_of_older_files(command, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(COUNTS))
    (tmp_path / "denoised.npy").write_text("older")
    run = command("epca", tmp_path / "a.npz", out=tmp_path)
    assert run.summary["rank"] == 1
    assert abs(np.corrcoef(run.table()["score_1"], GROUP)[0, 1]) > 0.95
    assert "not from this one: denoised.npy" in run.stdout
    assert (tmp_path / "denoised.npy").read_text() == "older"


@pytest.mark.slow
def test_noise_alone_has_no_component(command, tmp_path):
    run = command("epca", saved(tmp_path, np.random.default_rng(1).poisson(5, COUNTS.shape)))
    assert "No component is above the noise" in run.stdout
    assert run.table().shape == (60, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "family"),
    [
        (("binomial", "--trials", 30), families.Binomial(30)),
        (("negative-binomial", "--theta", 80), families.NegativeBinomial(80)),
        (("gaussian", "--variance", 5), families.Gaussian(5)),
        (("gamma", "--gamma-shape", 4), families.Gamma(4)),
    ],
)
def test_each_family_takes_its_parameter(command, table, flags, family):
    found = jcomp.load(command("epca", table, "--rank", 2, "--family", *flags).out / "model.npz")
    assert (type(found.family), vars(found.family)) == (type(family), vars(family))


@pytest.mark.slow
def test_overdispersion_is_reported_and_theta_estimated(command, tmp_path):
    path = saved(tmp_path, np.random.default_rng(1).negative_binomial(3, 3 / (3 + RATES)))
    assert "Try --family negative-binomial" in command("epca", path, "--rank", 2).report
    run = command("epca", path, "--rank", 2, "--family", "negative-binomial")
    assert run.summary["theta"] == pytest.approx(3, rel=0.3)
    assert run.summary["warnings"] == []


@pytest.mark.slow
def test_size_factors_are_suggested_and_matched_by_name(command, tmp_path):
    sizes = pd.Series(np.random.default_rng(1).uniform(1, 5, 60), TABLE.index, name="size")
    counts = np.random.default_rng(2).poisson(RATES * sizes.to_numpy()[:, None])
    pd.DataFrame(counts, TABLE.index, GENES).to_csv(tmp_path / "a.csv")
    sizes[::-1].to_csv(tmp_path / "sizes.csv")
    args = ("epca", tmp_path / "a.csv", "--rank", 2, "--denoised")
    assert "remove it with --size-factors auto" in command(*args).stdout

    model, _ = epca.fit(counts, families.Poisson(), 2, size_factors=sizes)
    for path in (tmp_path / "sizes.csv", saved(tmp_path, sizes.to_numpy())):
        run = command(*args, "--size-factors", path)
        expected = epca.denoise(model, counts, size_factors=sizes)
        np.testing.assert_allclose(np.load(run.out / "denoised.npy"), expected, rtol=1e-3)
        assert run.summary["warnings"] == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The noise model does not fit")
def test_a_steerable_fit_ignores_what_is_masked(command, tmp_path):
    mask = np.arange(36).reshape(6, 6) > 0
    path = saved(tmp_path, np.where(mask.ravel(), COUNTS, -0.5))
    flags = ("--shape", 6, 6, "--steerable", "--center", 2, 3, "--rank", 2, "--format", "tif")
    run = command("epca", path, *flags, "--mask", saved(tmp_path, mask, "mask.npy"))
    images = COUNTS.reshape(60, 6, 6)
    model, _ = epca.fit_steerable(images, families.Poisson(), 2, center=(2, 3), mask=mask)
    stack = jcomp.io.read(run.out / "components.tif").values
    written = dict(zip(run.summary["components"], stack, strict=True))
    np.testing.assert_allclose(written["component_1"], model.components[0], atol=1e-4)
    assert run.summary["masked"] == 1


@pytest.mark.slow
def test_a_spectrum_image_keeps_its_grid(command, tmp_path):
    path = saved(tmp_path, COUNTS.reshape(6, 10, 36))
    run = command("epca", path, "--pixels-as-samples", "--rank", 2, "--denoised")
    assert run.table().loc[14, ["row", "column"]].tolist() == [1, 3]
    error = np.load(run.out / "denoised.npy") - RATES.reshape(6, 10, 36)
    assert error.std() < 0.4 * (COUNTS - RATES).std()
