import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import hadamard

from jcomp import epca, families
from tests.common import assert_finite, assert_matches_differences
from tests.epca.cases import POISSON, planted

pytestmark = pytest.mark.filterwarnings("ignore:The noise model does not fit")


def outputs(model, counts, ridge=0.1, **sizes):
    scores = epca.scores(model, counts, in_sample=True, **sizes)
    clean = epca.denoise(model, counts, ridge=ridge, **sizes)
    return jnp.sin(epca.covariance(model)).sum() + jnp.sin(scores).sum() + jnp.sin(clean).sum()


@pytest.mark.slow
@pytest.mark.parametrize("p", [40, 300], ids=["direct", "lanczos"])
def test_gradients_match_central_differences(p, x64):
    rng, signal, _ = planted(120, p, variances=[90, 50])
    gaps = rng.random(signal.shape) < 0.1

    def loss(p):
        counts, sizes = jnp.where(gaps, jnp.nan, p["counts"]), {"size_factors": p["sizes"]}
        model, _ = epca.fit(counts, families.NegativeBinomial(p["theta"]), 4, tol=1e-12, **sizes)
        return outputs(model, counts, p["ridge"], **sizes)

    point = {
        "counts": rng.poisson(signal.clip(0)) + 0.1,
        "sizes": rng.uniform(0.98, 1.02, 120),
        "theta": np.array(40.0),
        "ridge": np.array(0.2),
    }
    assert_matches_differences(loss, point, step=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("p", [64, 512], ids=["direct", "lanczos"])
@pytest.mark.long
def test_float32_gradients_are_finite_at_ties_under_the_edge_and_on_dead_features(p):
    """Three exactly equal spikes, so that rank 2 also cuts through a tie; then exact zeros."""
    counts = 8 + hadamard(64)[:, 1:4] @ hadamard(p)[1:4]
    counts = np.c_[np.zeros((64, 2)), counts].astype(np.float32)

    def loss(counts):
        fits = [epca.fit(counts, POISSON, rank)[0] for rank in (2, 5)]
        return sum(outputs(model, counts) for model in fits), fits[1].variances

    gradient, variances = jax.jit(jax.grad(loss, has_aux=True))(counts)
    np.testing.assert_allclose(variances, variances[0] * np.array([1, 1, 1, 0, 0]), rtol=1e-5)
    assert_finite(gradient)
    assert 0 < np.abs(gradient).max() < 1e4


@pytest.mark.slow
def test_grad_without_jit_and_through_the_steerable_fit(x64):
    rng, signal, _ = planted(50, 100, variances=[60])
    counts = rng.poisson(signal).reshape(50, 10, 10).astype(float)

    def loss(p):
        model, _ = epca.fit_steerable(p["counts"], families.Gaussian(p["var"]), 1, max_frequency=0)
        return outputs(model, counts)

    point = {"counts": counts, "var": np.array(3.0)}
    assert_matches_differences(loss, point, step=1e-6)
    np.testing.assert_allclose(jax.grad(loss)(point)["var"], jax.jit(jax.grad(loss))(point)["var"])
