"""`jcomp glm`, and `jcomp apply` with its models."""

import anndata
import numpy as np
import pandas as pd
import pytest

import jcomp
from jcomp import glm
from tests.cli.samples import CELLS, FRAMES, GENES, GROUP, RATES, SHIFTS, saved

_rng = np.random.default_rng(1)
KNOWN = pd.DataFrame(
    {"lane": np.repeat(["<b>a", "=b"], 30), "age": _rng.uniform(20, 80, 60)}, pd.Index(CELLS)
)
COUNTS = _rng.poisson(RATES * np.repeat(_rng.uniform(0.5, 2, (2, 36)), 30, 0))


def cells(folder, known=KNOWN):
    anndata.AnnData(COUNTS, known.copy(), pd.DataFrame(index=GENES)).write_h5ad(folder / "a.h5ad")
    return folder / "a.h5ad"


def test_a_batch_from_the_file_is_kept_out_of_the_scores(command, tmp_path):
    run = command("glm", cells(tmp_path), "--rank", 1, "--covariates", "lane", "--denoised")
    model, scores = jcomp.load(run.out / "model.npz"), run.table()["score_1"]
    assert abs(np.corrcoef(scores, GROUP)[0, 1]) > 0.95
    expected = glm.denoise(model, COUNTS, covariates=KNOWN["lane"])
    np.testing.assert_allclose(np.load(run.out / "denoised.npy"), expected, 1e-3)
    assert list(run.table("components.csv"))[-2:] == [
        "effect of lane = <b>a",
        "effect of lane = =b",
    ]
    assert "<b>a" not in run.report
    assert "What is left of the covariates" in run.sections

    again = "apply", run.out / "model.npz", tmp_path / "a.h5ad"
    found = command(*again, "--covariates", "lane").table()["score_1"]
    np.testing.assert_allclose(found, scores, atol=1e-3)
    anndata.read_h5ad(tmp_path / "a.h5ad")[[0, 59]].write_h5ad(tmp_path / "two.h5ad")
    few = command(*again[:2], tmp_path / "two.h5ad", "--covariates", "lane").table()["score_1"]
    np.testing.assert_allclose(few, scores.iloc[[0, 59]], atol=1e-3)
    assert "a column for each of these: lane" in command(*again, status=1).stderr
    cells(tmp_path, KNOWN.assign(lane="c"))
    refusal = command(*again, "--covariates", "lane", status=1).stderr
    assert "The fit never saw the label 'c'" in refusal


@pytest.mark.slow
def test_covariates_from_a_table_go_by_name(command, tmp_path):
    KNOWN.iloc[::-1].to_csv(tmp_path / "known.csv", index_label="cell")
    columns = (f"{tmp_path}/known.csv:{name}" for name in KNOWN)
    options = "--family", "negative-binomial", "--covariates", *columns
    run = command("glm", cells(tmp_path), *options)
    assert "Covariate: lane, as 2 labels.\nCovariate: age, as a number." in run.stdout
    assert (run.summary["rank"], run.summary["theta"] > 50) == (1, True)
    assert abs(np.corrcoef(run.table()["score_1"], KNOWN["age"])[0, 1]) < 0.3


@pytest.mark.slow
@pytest.mark.long
def test_numbered_donors_are_taken_out_as_named_ones_are(command, tmp_path):
    rng, donor = np.random.default_rng(0), np.arange(60) // 5
    counts = rng.poisson(RATES * rng.lognormal(0, 0.5, (12, 36))[donor])
    pd.DataFrame({"donor": donor + 1}).to_csv(tmp_path / "known.csv", index=False)
    file, column = saved(tmp_path, counts), f"{tmp_path}/known.csv:donor"
    run = command("glm", file, "--rank", 1, "--covariates", column)
    assert "donor, as a number, with an effect for each of its 12 values." in run.stdout
    assert abs(np.corrcoef(run.table()["score_1"], GROUP)[0, 1]) > 0.9


@pytest.mark.parametrize("method", ["epca", pytest.param("glm", marks=pytest.mark.slow)])
def test_single_cells_get_sizes_unless_told_otherwise(command, tmp_path, method):
    run = command(method, cells(tmp_path), "--rank", 1)
    assert (run.summary["size_factors"], "size" in run.stdout) == ("auto", True)
    run = command(method, cells(tmp_path), "--rank", 1, "--size-factors", "none")
    assert run.summary["size_factors"] == "none"


@pytest.mark.slow
def test_a_stopped_fit_of_frames_resumes_and_aligns(command, tmp_path, monkeypatch):
    def stop(step):
        if step.endswith("step 5"):
            raise KeyboardInterrupt

    counts = np.random.default_rng(0).poisson(0.05 + 6 * FRAMES)
    arguments = "glm", saved(tmp_path, counts), "--shifts", 1, "--rank", 0, "--crop"
    with monkeypatch.context() as patch:
        patch.setattr("jcomp.cli._checkpoints.show", stop)
        command(*arguments, out=tmp_path / "out", status=130)
    run = command(*arguments, "--resume", out=tmp_path / "out")
    np.testing.assert_array_equal(run.table()[["shift_1", "shift_2"]], SHIFTS)
    assert (np.load(run.out / "aligned.npy").mean(0) > 3).sum() == FRAMES[0].sum()
    assert not list(run.out.glob("checkpoint*"))


def test_resuming_with_other_covariates_is_refused(command, tmp_path, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("jcomp.cli._checkpoints.show", stop)
    flags, out = ("--covariates", "age", "--rank", 1), tmp_path / "out"
    command("glm", cells(tmp_path, KNOWN), *flags, out=out, status=130)
    older = cells(tmp_path, KNOWN.assign(age=KNOWN["age"] + 1))
    assert "from other data" in command("glm", older, *flags, "--resume", out=out, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--covariates", "age"), "has no value for sample '@SUM(A1)'"),
        (("--covariates", "sex"), "give --covariates TABLE:COLUMN"),
        (
            ("--covariates", "well"),
            "60 different labels in well, which would leave nothing to fit.",
        ),
        (("--aligned",), "need --shifts"),
        (("--theta", 3), "goes with --family negative-binomial"),
        (("--family", "negative-binomial", "--clusters", 2), "Use --family poisson"),
    ],
)
def test_refusals(command, tmp_path, arguments, message):
    ages = KNOWN["age"].where(np.arange(60) != 1)
    file = cells(tmp_path, KNOWN.assign(age=ages, well=[f"w{k}" for k in range(60)]))
    assert message in command("glm", file, *arguments, status=1).stderr
