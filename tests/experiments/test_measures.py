"""The experiments' shortcuts and measures, against their literal definitions."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from jcomp import epca, families, tca, transforms
from jcomp_experiments.digits.classifiers import fit_neighbours
from jcomp_experiments.faces.measures import footprint, shift_share
from jcomp_experiments.pyramid import Scenes, recovery, surface_normals
from jcomp_experiments.xfel import Population, covariances, denoisers
from jcomp_experiments.xfel.denoisers import fit_epca
from jcomp_experiments.xfel.spiked import distance_from_law


@pytest.fixture(scope="module")
def planted():
    """Counts with both bright and dim pixels, and their truth."""
    rng = np.random.default_rng(0)
    shapes = rng.uniform(-0.45, 0.45, (2, 36))
    rates = np.geomspace(0.01, 30, 36) * (1 + rng.uniform(-1, 1, (200, 2)) @ shapes)
    population = Population(rates.astype(np.float32), np.zeros((len(rates), 3, 3)), (6, 6))
    return population.draw(500, rng)[1], covariances.Truth.of(population), rates


def test_estimators_and_their_errors_equal_the_dense_stages(planted):
    counts, truth, rates = planted
    sample = epca.sample_covariance(counts, families.Poisson())
    inflated = epca.heterogenize(epca.shrink(epca.homogenize(epca.debias(sample)), 2))
    model, _ = epca.fit(counts, families.Poisson(), 2)
    running = covariances.RunningCovariance(36)
    running.extend_to(counts[:100])
    matrix = running.extend_to(counts)
    np.testing.assert_allclose(matrix, sample.matrix, atol=1e-3)
    for errors, stage in [
        (truth.dense_errors(matrix), sample),
        (truth.dense_errors(covariances.debiased(matrix, counts.mean(0))), epca.debias(sample)),
        (truth.low_rank_errors(covariances.heterogenized(model)), inflated),
        (truth.low_rank_errors(covariances.scaled(model)), epca.scale(inflated)),
    ]:
        error = np.asarray(stage.matrix) - np.cov(rates.T, bias=True)
        expected = {"spectral": np.linalg.norm(error, 2), "frobenius": np.linalg.norm(error)}
        assert errors == pytest.approx(expected, rel=5e-3)


def test_the_best_linear_predictor_is_the_dense_formula(planted):
    counts, truth, rates = planted
    noisy, mean, sigma = counts[:5].toarray(), rates.mean(0), np.cov(rates.T, bias=True)
    expected = mean + (noisy - mean) @ np.linalg.solve(sigma + np.diag(mean), sigma)
    np.testing.assert_allclose(denoisers.best_linear(noisy, truth), expected, rtol=1e-3)


def test_the_anscombe_baseline_works_at_high_counts():
    rng = np.random.default_rng(0)
    rates = 30 + 10 * rng.uniform(-1, 1, (400, 1)) * rng.uniform(-1, 1, 100)
    counts = rng.poisson(rates).astype(np.float32)
    error = denoisers.anscombe_pca(scipy.sparse.csr_array(counts), counts, 1) - rates
    assert np.mean(error**2) < 0.03 * np.mean((counts - rates) ** 2)
    assert abs(error.mean()) < 0.1  # the algebraic inverse is 0.25 too low


def test_white_noise_is_near_the_law_only_at_its_own_aspect_ratio():
    values = np.linalg.eigvalsh(np.cov(np.random.default_rng(0).normal(size=(200, 800))))
    assert distance_from_law(values, 0.25) < 0.03 < 0.1 < distance_from_law(values, 0.6)


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_shift_share_recovers_a_planted_share(share):
    rng = np.random.default_rng(0)
    offsets = rng.integers(-2, 3, (400, 2))
    by_offset = rng.normal(size=(5, 5, 200))[*offsets.T]
    values = share**0.5 * by_offset + (1 - share) ** 0.5 * rng.normal(size=by_offset.shape)
    assert shift_share(values, offsets) == pytest.approx(share, abs=0.02)


def test_footprint_is_the_share_of_pixels_covered():
    assert footprint(3.0 * np.eye(4)[None]) == pytest.approx(0.25)


def test_the_true_pyramid_scores_perfectly_wherever_it_lies():
    scenes = Scenes.draw(36, 0.02, np.random.default_rng(0))

    def placed(patch, around):
        image = np.full((*np.shape(patch)[:-2], 9, 9), around, np.float32)
        image[..., :5, 3:8] = patch
        return jnp.asarray(image)

    model = tca.Model(
        mean=placed(0.7 * surface_normals()[2], 0.5),
        loadings=placed(0.25 * surface_normals(), 0),
        latent_var=placed(1e-4, 1 / 12),
        noise_var=jnp.full((9, 9), 4e-4),
        log_prior=jnp.zeros(81),
        transforms=transforms.shifts((9, 9), 4, "wrap"),
    )
    assert recovery.positions(model, scenes)[0] == 1
    centred = recovery.centred(model, scenes)
    assert recovery.shape_error(centred) < 0.01 < 10 < recovery.shape_error(model)
    peaks = recovery.Peaks.of(centred, scenes.images)
    np.testing.assert_allclose(peaks.weights, 0.5, atol=0.01)
    np.testing.assert_allclose(peaks.lights[:, 0], scenes.lights, atol=0.04)
    np.testing.assert_allclose(peaks.lights[:, 1], scenes.lights * [-1, -1, 1], atol=0.04)


def test_k_is_chosen_by_the_leave_one_out_error():
    rows, labels = load_digits(return_X_y=True)
    noisy, labels = rows[:300] + np.random.default_rng(0).normal(0, 6, (300, 64)), labels[:300]
    scores = [KNeighborsClassifier(k).fit(noisy, labels).score(None, labels) for k in range(1, 10)]
    assert fit_neighbours(noisy, labels).n_neighbors == 1 + np.argmax(scores) > 1


def test_varying_totals_draw_no_warning_in_the_xfel_fits():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.uniform(2, 6, (300, 1)) * np.ones(40))
    with pytest.warns(UserWarning, match="total"):
        epca.fit(counts, families.Poisson(), 1)
    with warnings.catch_warnings(action="error"):
        assert fit_epca(counts, 1).rank == 1
