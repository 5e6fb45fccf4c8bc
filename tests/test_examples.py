"""Each example achieves what it claims, and so do the defaults."""

import numpy as np
import pytest

from benchmarks import defaults
from examples import (
    alignment,
    batches,
    blood_cells,
    chromatograms,
    digits,
    faults,
    genotypes,
    influence,
    learn_gain,
    markov_drift,
    movie,
    particles,
    photon_frames,
    spectrum_image,
)

pytestmark = [pytest.mark.slow, pytest.mark.heavy]


@pytest.mark.long
def test_tca_aligns_better_than_correlation(tmp_path):
    table = alignment.main(noises=(1, 3), seeds=1, picture=tmp_path / "plot.png")
    assert (table["TCA"] > table.drop(columns="TCA").max(axis=1) + 10).all()
    assert (tmp_path / "plot.png").exists()


def test_a_markov_chain_over_the_shifts_lowers_their_error():
    errors = markov_drift.main()
    assert errors["Markov chain"] < 0.9 * errors["each frame alone"]


@pytest.mark.long
def test_each_fault_misleads_the_published_estimator_and_not_the_fit(tmp_path):
    ranks = faults.main(tmp_path)
    assert (ranks["fit"] == 2).all()
    assert (ranks["published"] != 2).all()
    assert len(list(tmp_path.glob("*.png"))) == len(ranks)


@pytest.mark.long
def test_one_gradient_finds_the_samples_whose_absence_matters_most():
    table = influence.main(n=60, seed=1)
    assert set(table.index[:3]) == set(table["by leaving out"].abs().nlargest(3).index)
    assert table.corr().iloc[0, 1] > 0.99


@pytest.mark.long
def test_gain_is_learned():
    assert learn_gain.main(true_gain=3.7) == pytest.approx(3.7, rel=0.03)


@pytest.mark.realdata
@pytest.mark.long
def test_a_movie_is_aligned_better_than_by_correlation(data_dir, tmp_path):
    table = movie.main(data_dir / "imaging/pc12-unreg.tif", seeds=1, picture=tmp_path / "a.png")
    errors = table["shift error, px"].unstack()
    assert (errors["TCA"] < [0.015, 0.1]).all()
    assert (errors["TCA"] < errors["correlation, to one frame"]).all()
    assert table["spot, R²"][0.2, "TCA"] > 0.99


@pytest.mark.realdata
@pytest.mark.long
def test_chromatograms_are_warped_and_keep_their_peaks(data_dir, tmp_path):
    table = chromatograms.main(data_dir / "spectra/gaschrom.npy", picture=tmp_path / "a.png")
    correlation, change = table.loc["warped"]
    assert correlation > 0.98
    assert change < 0.1


@pytest.mark.realdata
@pytest.mark.long
def test_ribosomes_are_sorted_and_a_varying_part_is_measured(data_dir, tmp_path):
    result = particles.main(
        data_dir / "imaging/ribosome_70s.mrc", ratio=2, n=360, picture=tmp_path / "a.png"
    )
    assert result["sorted, %"] >= 99
    assert result["angle error"] < 2
    assert result["least correlation"] > 0.9


@pytest.mark.long
def test_default_fit_recovers_the_pyramid():
    assert defaults.pyramid()["seeds recovered"] >= 19


@pytest.mark.realdata
@pytest.mark.long
def test_default_fit_on_faces(data_dir):
    result = defaults.faces()
    assert result["held-out nats"] > result["paper's EM"]
    assert result["offsets exact, %"] >= 72  # the faces themselves move by fractions of a pixel
    assert result["within a pixel, %"] >= 99


@pytest.mark.long
@pytest.mark.realdata
def test_pure_noise_gets_rank_0(data_dir):
    result = defaults.pure_noise()
    assert min(result["rank 0 at n = 1024"], result["rank 0 at n = 4096"]) >= 9


@pytest.mark.realdata
@pytest.mark.long
def test_digits(data_dir):
    errors = digits.main(draws=1).mean()
    assert errors["generative"] < 2.6  # the mean of many draws is 2.2, and their deviation 0.25
    assert errors["fine-tuned"] < min(errors["generative"], 2.4)


@pytest.mark.long
@pytest.mark.realdata
def test_blood_cells(data_dir, tmp_path):
    result = blood_cells.main(data_dir / "single_cell/pbmc_facs", tmp_path / "plot.png", False)
    assert result["common genes: glm"] > 89
    assert result["all genes: ePCA"] > result["all genes: log1p PCA, 10,000"] - 0.5


@pytest.mark.long
@pytest.mark.realdata
def test_genotypes(data_dir, tmp_path):
    folder = data_dir / "genotypes"
    files = *folder.glob("*.bed"), *folder.glob("relationships*")
    result = genotypes.main(*files, tmp_path / "plot.png")
    assert result["held-out people nearest their group, %"] > 99
    for k in 1, 2, 3, 4:
        assert result[f"ePCA slope {k}"] == pytest.approx(1, abs=0.1)
        assert result[f"PCA slope {k}"] < 0.9


@pytest.mark.realdata
def test_spectrum_image(data_dir, tmp_path):
    table = spectrum_image.main(data_dir / "imaging/bcf_v2_50x50px_counts.npz", tmp_path / "a.png")
    assert (table.idxmin(axis=1) == "ePCA").all()


@pytest.mark.long
def test_dim_frames_are_aligned_nearly_as_by_the_true_template(tmp_path):
    right = photon_frames.main(photons=(50,), seeds=1, picture=tmp_path / "a.png").loc[50]
    assert right["true template"] - 3 < right["glm"] > right["TCA"]


@pytest.mark.realdata
@pytest.mark.long
def test_batches_of_other_types_are_mixed_and_the_types_stay_apart(data_dir, tmp_path):
    table = batches.main(data_dir / "single_cell", tmp_path / "a.png", seeds=1)
    found, plain = (table.xs(name, level=1) for name in ("glm", "log1p PCA"))
    assert (found["ARI"] > [0.9, 0.9, 0.9, 0.6]).all()
    assert (found["mixing"] > np.maximum(plain["mixing"], 0.7)).all()
