"""What a file says of its values reaches the fit, and the reader's warnings reach the user."""

import bed_reader
import h5py
import numpy as np
import pytest
import tifffile

import jcomp
from jcomp import epca
from tests.cli.samples import VALUES


def test_exchanged_alleles_are_recounted_and_haploid_variants_left_out(command, tmp_path):
    rng = np.random.default_rng(5)
    shares = rng.uniform(0.1, 0.9, (2, 36))[np.arange(60) % 2]
    genotypes = np.where(rng.random((60, 36)) < 0.02, np.nan, rng.binomial(2, shares))
    for name, order, exchanged in [
        ("a.bed", np.arange(36), np.zeros(36, bool)),
        ("b.bed", rng.permutation(36), np.arange(36) < 25),
    ]:
        properties = {
            "sid": [f"rs{variant}" for variant in order],
            "chromosome": np.where(order < 3, "X", "7"),
            "allele_1": np.where(exchanged, "T", "C"),
            "allele_2": np.where(exchanged, "C", "T"),
        }
        values = np.where(exchanged, 2 - genotypes[:, order], genotypes[:, order])
        bed_reader.to_bed(tmp_path / name, values, properties)

    fit = command("epca", tmp_path / "a.bed", "--rank", 1)
    model = jcomp.load(fit.out / "model.npz")
    assert np.flatnonzero(~model.mask).tolist() == [0, 1, 2]
    assert "3 variants on the sex chromosomes" in fit.summary["warnings"][0]
    assert fit.summary["warning_codes"][0] == "input_file"
    assert "not diploid" in fit.stdout
    assert "not diploid" in fit.report

    run = command("apply", fit.out / "model.npz", tmp_path / "b.bed")
    np.testing.assert_allclose(run.table(), epca.scores(model, genotypes), atol=1e-4)
    assert "At 25 the file counts the other allele" in run.stdout


@pytest.mark.parametrize(("absent", "exchanged"), [("0", False), (".", False), ("0", True)])
def test_an_allele_that_nobody_has_is_a_count_of_zero(command, tmp_path, absent, exchanged):
    rng = np.random.default_rng(7)
    genotypes = rng.binomial(2, rng.uniform(0.1, 0.9, (2, 36))[np.arange(60) % 2]).astype("f4")
    known = {"allele_1": ["C"] * 36, "allele_2": ["T"] * 36}
    bed_reader.to_bed(tmp_path / "a.bed", genotypes, known)
    few = genotypes[:2]
    none, every = (few == 0).all(0), (few == 2).all(0)
    assert min(none.sum(), every.sum()) > 0
    alleles = [np.where(none, absent, "C"), np.where(every, absent, "T")]
    named = dict(zip(known, alleles[::-1] if exchanged else alleles, strict=True))
    bed_reader.to_bed(tmp_path / "b.bed", 2 - few if exchanged else few, named)
    model = command("epca", tmp_path / "a.bed", "--rank", 1).out / "model.npz"
    run = command("apply", model, tmp_path / "b.bed")
    np.testing.assert_allclose(run.table(), epca.scores(jcomp.load(model), few), atol=1e-4)
    assert "missing_features" not in run.summary["warning_codes"]


@pytest.mark.slow
def test_a_detector_s_gaps_are_not_counts(command, tmp_path):
    frames = np.nan_to_num(VALUES).reshape(-1, 6, 6).astype(np.uint32)
    gaps = np.eye(6, dtype=bool)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/data/data_000001"] = np.where(gaps, 2**32 - 1, frames)
        file["entry/instrument/detector/pixel_mask"] = gaps.astype(np.uint32)
    model = jcomp.load(command("epca", tmp_path / "a.h5", "--rank", 1).out / "model.npz")
    np.testing.assert_array_equal(model.mask, ~gaps)
    np.testing.assert_allclose(model.mean[~gaps], frames.mean(axis=0)[~gaps], rtol=1e-5)


@pytest.mark.slow
def test_a_hyperstack_is_not_shifted_across_its_channels(command, tmp_path):
    movie = np.random.default_rng(6).poisson(20, (12, 3, 7, 8)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, metadata={"axes": "TCYX"})
    run = command("tca", tmp_path / "a.tif", "--shifts", 1, "--rank", 1, "--steps", 2)
    assert len(jcomp.load(run.out / "model.npz").transforms) == 9


@pytest.mark.slow
def test_planes_and_channels_move_together_and_stay_labelled(command, tmp_path):
    movie = np.random.default_rng(6).poisson(20, (12, 3, 2, 7, 8)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, metadata={"axes": "TZCYX"})
    flags = "--shifts", 1, "--rank", 1, "--steps", 2, "--format", "tif"
    run = command("tca", tmp_path / "a.tif", *flags)
    assert len(jcomp.load(run.out / "model.npz").transforms) == 9
    aligned = jcomp.io.read(run.out / "aligned.tif")
    assert (aligned.shape, aligned.axes) == ((12, 6, 7, 8), ("channel", "y", "x"))
