"""The estimators against their dense, literal forms and against the authors' numbers."""

import chex
import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import minimize_scalar

from jcomp import epca, families
from tests.common import assert_close, tolerance
from tests.epca import oracle
from tests.epca.cases import COUNTS, POISSON, SIGNAL, sizes_over_a_decade, with_gaps


def composed(counts, family, rank, **options):
    estimates = [epca.sample_covariance(counts, family, **options)]
    for stage in (
        epca.debias,
        epca.homogenize,
        lambda e: epca.shrink(e, rank),
        epca.heterogenize,
        epca.scale,
    ):
        estimates.append(stage(estimates[-1]))
    return estimates


@pytest.mark.parametrize("rank", [1, 4])
def test_each_stage_and_fit_equal_the_dense_formulas(rank, dtype):
    counts, tol = COUNTS.astype(dtype), tolerance(dtype, 1e-4, 1e-7)
    expected = oracle.stages(counts, lambda mean: mean, rank)
    estimates = composed(counts, POISSON, rank)
    assert [estimate.stage for estimate in estimates] == list(expected)
    for estimate in estimates:
        # Several spikes mix a little as they are heterogenized, which the slides' rule ignores.
        mixed = estimate.stage == "scale" and rank > 1
        assert_close(estimate.matrix, expected[estimate.stage], 1e-3 if mixed else tol)
    model, info = epca.fit(counts, POISSON, rank, tol=tol / 10)
    assert info.passes > 1
    assert model.components.dtype == dtype
    assert_close(epca.covariance(model), estimates[-1].matrix, tol)


def test_fit_equals_the_stages_under_jit_with_sizes_and_a_few_gaps():
    rng = np.random.default_rng(0)
    sizes = sizes_over_a_decade(rng, len(COUNTS))
    counts = with_gaps(rng, rng.poisson(SIGNAL.clip(0) * sizes[:, None]), 0.03)
    last = jax.jit(lambda y, s: composed(y, POISSON, 4, size_factors=s)[-1])(counts, sizes)
    model, _ = epca.fit(counts, POISSON, 4, size_factors=sizes, tol=1e-5)
    assert_close(epca.covariance(model), last.matrix, 1e-3)


class TestUnderJit(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_the_fit(self):
        covariance = self.variant(lambda y: epca.covariance(epca.fit(y, POISSON, 1, tol=1e-5)[0]))
        assert_close(covariance(COUNTS), oracle.stages(COUNTS, lambda m: m, 1)["scale"], 1e-4)


def test_stages_come_in_order():
    with pytest.raises(ValueError, match="result of debias, not of sample_covariance"):
        epca.homogenize(epca.sample_covariance(COUNTS, POISSON))


@pytest.mark.realdata
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("name", "family"), [("poisson", POISSON), ("binomial", families.Binomial(2))]
)
def test_matches_the_authors_code(data_dir, name, family, form):
    with np.load(data_dir / "epca_reference.npz") as file:
        reference = {key.removeprefix(f"{name}_"): file[key] for key in file}
    counts = form(reference["counts"].astype(np.float32))
    model, info = epca.fit(counts, family, 3)
    np.testing.assert_allclose(info.eigenvalues, reference["whitened_eigenvalues"], rtol=1e-3)
    np.testing.assert_allclose(model.spikes, reference["spikes"], rtol=1e-3)
    np.testing.assert_allclose(model.variances, reference["scaled"], rtol=1e-3)
    heterogenized = composed(counts, family, 3)[4].variances
    np.testing.assert_allclose(heterogenized, reference["heterogenized"], rtol=1e-3)
    signs = np.sign((np.asarray(model.components) * reference["components"]).sum(1, keepdims=True))
    np.testing.assert_allclose(signs * model.components, reference["components"], atol=1e-3)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_denoise_is_the_best_linear_predictor(ridge, dtype):
    rng = np.random.default_rng(0)
    model, _ = epca.fit(COUNTS.astype(dtype), POISSON, 4)
    samples, sizes = np.r_[with_gaps(rng, COUNTS[:3]), COUNTS[3:6]], rng.uniform(0.5, 2, 6)
    mean, covariance = np.asarray(model.mean, float), np.asarray(epca.covariance(model), float)
    noise = (1 - ridge) * mean + ridge * mean.mean()
    expected = [
        s * oracle.best_linear_predictor(y / s, mean, covariance, noise / s)
        for y, s in zip(samples, sizes, strict=True)
    ]
    for form in np.asarray, scipy.sparse.csr_array:
        found = epca.denoise(model, form(samples), size_factors=sizes, ridge=ridge, clip=False)
        assert_close(found, expected, tolerance(dtype))


def test_scores_are_weighted_whitened_projections(x64):
    model, _ = epca.fit(COUNTS.astype(float), POISSON, 2)
    whitened = (COUNTS - COUNTS.mean(0)) / np.sqrt(COUNTS.mean(0))
    vectors = np.linalg.svd(whitened, full_matrices=False)[2][:2]
    vectors *= np.sign(vectors[[0, 1], np.abs(vectors).argmax(1)])[:, None]
    spikes = np.asarray(model.spikes)
    signal = spikes * (1 - 0.75 / spikes**2) / (1 + 0.75 / spikes)
    assert_close(epca.scores(model, COUNTS), whitened @ vectors.T * signal / (signal + 1), 1e-7)
    fitted = epca.scores(model, COUNTS, in_sample=True)
    assert_close(fitted, whitened @ vectors.T * signal / (spikes + 1), 1e-7)


LOSSES = {
    "frobenius": lambda true, guess: ((true - guess) ** 2).sum(),
    "operator": lambda true, guess: np.linalg.norm(true - guess, 2),
    "stein": lambda true, guess: (
        np.trace(np.linalg.solve(true, guess)) - np.linalg.slogdet(guess)[1]
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_each_shrinker_minimizes_its_loss(loss):
    spike, gamma = 3.0, 0.8
    cosine = (1 - gamma / spike**2) / (1 + gamma / spike)
    seen, true = np.sqrt([cosine, 1 - cosine]), np.diag([1 + spike, 1])
    best = minimize_scalar(
        lambda size: LOSSES[loss](true, np.eye(2) + size * np.outer(seen, seen)),
        bounds=(0, 10),
        options={"xatol": 1e-8},
    )
    eigenvalue = (1 + spike) * (1 + gamma / spike)
    assert epca.shrink_eigenvalues(eigenvalue, gamma, loss) == pytest.approx(best.x, rel=1e-4)


@pytest.mark.parametrize("shrinker", ["stein", lambda values, gamma: values - 1])
def test_with_equal_noise_the_variances_are_the_shrunk_eigenvalues(shrinker):
    model, info = epca.fit(COUNTS, families.Gaussian(6), 4, shrinker=shrinker)
    expected = 6 * epca.shrink_eigenvalues(info.eigenvalues, 0.75, shrinker)
    assert_close(model.variances, expected, 1e-4)
