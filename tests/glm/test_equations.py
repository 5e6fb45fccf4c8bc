"""The bound and the posterior of tiny models, against quadrature with SciPy's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jcomp import families, glm, transforms
from jcomp._poses import choose
from jcomp.glm import newton
from jcomp.glm.batches import Mixture
from jcomp.glm.sizes import SizePrior
from tests.common import assert_close, tolerance
from tests.glm.cases import POISSON, matrices_of

NODES = np.linspace(-6, 6, 601)
LOG_WEIGHTS = stats.norm.logpdf(NODES) + np.log(NODES[1] - NODES[0])
LAWS = {  # each family, with its distribution at a given η
    "poisson": (POISSON, lambda eta: stats.poisson(np.exp(eta))),
    "binomial": (families.Binomial(9), lambda eta: stats.binom(9, special.expit(eta))),
    "negative binomial": (
        families.NegativeBinomial(4),
        lambda eta: stats.nbinom(4, 4 / (4 + np.exp(eta))),
    ),
}


def model_with(basis, family, shape, dtype, poses=None, covariates=0):
    """Return a model whose scores are its factors, from columns `(clusters, m, j)`."""
    clusters, _, width = basis.shape
    fields = dict.fromkeys(glm.Model.__annotations__) | {
        "family": family,
        "transforms": poses,
        "flux_shape": None if poses is None else jnp.asarray(3, dtype),
        "used": jnp.ones(shape, bool),
        "average": jnp.ones(shape, dtype),
        "covariate_center": jnp.zeros(covariates, dtype),
        "groups": (0,) * covariates,
        "covariate_scale": jnp.ones(covariates, dtype),
        "size_factors": "none",
        "size_reference": jnp.ones((), dtype),
    }
    log_weights = special.log_softmax(np.arange(clusters))
    arrays = (jnp.asarray(x, dtype) for x in (basis, log_weights))
    model = glm.Model._assemble(fields)._with(*arrays, clusters > 1)
    readout = np.eye(width, dtype=dtype)[:, 1 + covariates :]
    return model.replace(readout=jnp.broadcast_to(readout, model.readout.shape))


@pytest.mark.parametrize("name", LAWS)
def test_the_bound_and_the_posterior_without_poses(name, dtype):
    (family, law), rng = LAWS[name], np.random.default_rng(0)
    basis, covariate = rng.normal([0.5, 0, 0], 0.5, (12, 3)), rng.normal(size=(8, 1))
    known = basis[:, 0] + covariate * basis[:, 1]
    counts = law(known + rng.normal(size=(8, 1)) * basis[:, 2]).rvs(random_state=rng).astype(dtype)
    counts[0, :3] = np.nan
    each = law(known[:, None] + NODES[:, None] * basis[:, 2])
    joint = np.nansum(each.logpmf(counts[:, None]), 2) + LOG_WEIGHTS
    posterior = special.softmax(joint, 1)

    model = model_with(basis[None], family, (12,), dtype, covariates=1)
    gap = special.logsumexp(joint, 1) - glm.log_prob(model, counts, covariates=covariate)
    assert 0 < gap.min() < gap.max() < 0.02
    assert_close(glm.scores(model, counts, covariates=covariate)[:, 0], posterior @ NODES, 0.01)
    expected = np.einsum("ng,ngp->np", posterior, each.mean())
    np.testing.assert_allclose(glm.denoise(model, counts, covariates=covariate), expected, 0.01)


def test_the_bound_and_the_scores_under_a_mixture_and_a_prior_on_sizes(dtype):
    rng, batch = np.random.default_rng(0), np.arange(8) % 2
    basis, indicators = rng.normal([2, 0, 0, 0], 0.4, (40, 4)), np.eye(2)[batch]
    basis[:, 3] -= np.average(basis[:, 3], weights=np.exp(basis[:, 0]))
    centers, offsets, local = np.array([-1, 1]), np.array([0.2, -0.3]), rng.normal(0, 0.1, (2, 2))
    logits, shifts = rng.normal(size=(2, 2)), (offsets + local).T[batch]
    known = basis[:, 0] + indicators @ basis[:, 1:3].T
    counts = rng.poisson(np.exp(known + np.outer(rng.choice(centers, 8), basis[:, 3])))
    # The axes are the samples, centres, factors and sizes.
    factors, sizes = NODES[::2] / 3, NODES[::2] / 10
    logs = known[:, None, None] + (factors[:, None] * basis[:, 3])[:, None] + sizes[:, None]
    joint = stats.poisson.logpmf(counts[:, None, None], np.exp(logs)).sum(-1)[:, None]
    prior = stats.norm.logpdf(factors, (centers + shifts)[..., None], 0.3)
    prior += special.log_softmax(logits, 1)[batch, :, None]
    joint = joint + prior[..., None] + stats.norm.logpdf(sizes, 0.1, 0.2)
    joint += np.log(np.diff(factors)[0] * np.diff(sizes)[0])

    fields = {"centers": centers[:, None], "offsets": offsets[:, None], "local": local[..., None]}
    fields |= {"logits": logits, "whitener": [[1 / 0.3]], "log_strength": np.eye(2), "seeded": 1}
    model = model_with(basis[None], POISSON, (40,), dtype, covariates=2).replace(
        groups=(1, 1),
        size_factors="auto",
        size_prior=SizePrior(mean=jnp.array(0.1, dtype), log_var=jnp.array(np.log(0.04), dtype)),
        mixture=Mixture(**{name: jnp.asarray(x, dtype) for name, x in fields.items()}),
    )
    gap = special.logsumexp(joint, (1, 2, 3)) - glm.log_prob(model, counts, covariates=indicators)
    assert 0 < gap.min() < gap.max() < 0.2
    posterior = special.softmax(joint, (1, 2, 3)).sum(3)
    expected = (posterior * (factors - shifts[..., None])).sum((1, 2))
    assert_close(glm.scores(model, counts, covariates=indicators)[:, 0], expected, 0.02)


def test_heavy_tails_leave_the_total_probability_as_it_is(x64):
    counts = np.arange(1e5)[:, None]
    model = model_with(np.log([[[5.0]]]), POISSON, (1,), float).replace(
        outlier_limit=jnp.array([16.0])
    )
    found = np.asarray(glm.log_prob(model, counts))
    assert_close(found[:15], stats.poisson.logpmf(counts[:15, 0], 5), 1e-9)
    assert -200 < found[-1] < found[1000] < found[100]
    assert np.exp(found).sum() == pytest.approx(1, abs=1e-6)


def test_the_step_is_newtons_where_the_schur_complement_is_diagonal(dtype):
    rng = np.random.default_rng(0)
    columns, weights = rng.normal(size=(50, 9)), rng.uniform(0.5, 2, 50)
    basis = np.linalg.qr(columns * np.sqrt(weights)[:, None])[0] / np.sqrt(weights)[:, None]
    columns[:, 4:] = basis[:, 4:] * rng.uniform(1, 3, 5) + columns[:, :4] @ rng.normal(size=(4, 5))
    prior, gradient = rng.uniform(1, 2, (2, 1, 9)).astype(dtype)
    prior[0, :4] = 0
    sums = weights[None] @ newton.products(jnp.asarray(columns, dtype), jnp.zeros((50, 8), dtype)).T
    found = newton.Curvature.of(jnp.asarray(sums, dtype), 9, 8).solve(
        *map(jnp.asarray, (prior, gradient))
    )
    hessian = columns.T * weights @ columns + np.diag(prior[0])
    assert_close(found[0], np.linalg.solve(hessian, gradient[0]), tolerance(dtype, 1e-3, 1e-9))


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_certain_rate_has_the_familys_own_probability(name, scale, dtype):
    (family, law), rng = LAWS[name], np.random.default_rng(0)
    eta = rng.normal(np.log(scale) * (name != "binomial"), 1, (1, 50)).astype(dtype)
    counts = law(eta.astype(float)).rvs((1, 50), random_state=rng)
    own, x = family._per_feature((50,), dtype), jnp.asarray(counts, dtype)
    found = own._elbo_terms(x, jnp.asarray(eta), 0).value + own._peak(x, jnp.arange(50)[None])
    assert_close(found, law(eta.astype(float)).logpmf(counts), tolerance(dtype, 1e-4, 1e-8))


@pytest.mark.parametrize("name", LAWS)
def test_the_terms_are_the_bounds_derivatives(name, x64):
    family, rng = LAWS[name][0], np.random.default_rng(0)
    counts, mean, variance = rng.integers(0, 9, (1, 50)) * 1.0, *rng.uniform(0, 2, (2, 1, 50))

    def terms(mean, variance, log_theta):
        own = family._per_feature((50,), float)
        own = own.replace(theta=jnp.exp(log_theta)) if name == "negative binomial" else own
        return own._elbo_terms(jnp.asarray(counts), mean, variance)

    at = jnp.asarray(mean - 1), jnp.asarray(variance), jnp.full(50, np.log(4))
    slopes, found = jax.grad(lambda *at: terms(*at).value.sum(), (0, 1, 2))(*at), terms(*at)
    assert_close(found.slope, slopes[0], 1e-9)
    assert_close(found.weight, -2 * slopes[1], 1e-9)
    if name == "negative binomial":
        assert_close(found.score[0], slopes[2], 1e-9)


SHAPE = (4, 5)
SHIFTS = transforms.shifts(SHAPE, 1)
SETS = {
    "table": lambda: SHIFTS,
    "sliding": lambda: SHIFTS,
    "cyclic": lambda: transforms.shifts(SHAPE, None, "wrap"),
    "bank": lambda: transforms.product(transforms.rotations(SHAPE, [0, 20, 90, 200]), SHIFTS),
    "turns": lambda: transforms.rotations(SHAPE, [0, 30, 100]),
}


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    "name", [n if n == "turns" else pytest.param(n, marks=pytest.mark.slow) for n in SETS]
)
def test_the_bound_and_the_posterior_with_poses(name, rank, dtype):
    gaps = dtype is np.float64  # so that each back end is tried with them and without
    rng, poses = np.random.default_rng(0), SETS[name]()
    backend = {"sliding": "fft", "cyclic": "fft", "bank": "bank"}.get(name, "table")
    poses, matrices = poses.replace(layout=choose(poses, backend, None).layout), matrices_of(poses)
    basis = rng.normal(0, [1, 0.1], (2, matrices.shape[2], 2))[..., : 1 + rank]
    used = np.arange(20) != 7
    counts = rng.poisson(matrices[[0, 1, 2, 2]] @ np.exp(basis[0, :, 0]) / 2)
    # The axes are the samples, clusters, poses, nodes and pixels.
    nodes, log_weights = (NODES[::10], LOG_WEIGHTS[::10] + np.log(10)) if rank else ([0], 0)
    latent = np.exp(basis[:, None, :, 0] + np.c_[nodes] * basis[:, None, :, -1])
    rates = np.einsum("lpm,cgm->clgp", matrices, latent)
    observed = used & (
        np.arange(20) % 3 != np.arange(4)[:, None] if gaps else np.ones((4, 1), bool)
    )
    seen, counts = (counts * observed)[:, None, None, None], np.where(observed, counts, np.nan)
    shown, totals = np.einsum("np,clgp->nclg", observed, rates), seen.sum(-1)
    joint = stats.nbinom.logpmf(totals, 3, 3 / (3 + shown)) + special.gammaln(totals + 1)
    joint += (special.xlogy(seen, rates / shown[..., None]) - special.gammaln(seen + 1)).sum(-1)
    joint += log_weights + special.log_softmax([0, 1])[:, None, None] - np.log(len(poses))
    posterior = special.softmax(joint, (1, 2, 3))

    counts = counts if gaps else np.nan_to_num(counts).astype(int)
    model = model_with(basis, POISSON, SHAPE, dtype, poses).replace(used=used.reshape(SHAPE))
    gap = special.logsumexp(joint, (1, 2, 3)) - glm.log_prob(model, counts)
    exact = tolerance(dtype, 1e-3, 1e-6)
    assert -exact < gap.min() <= gap.max() < (0.25 if rank else exact)
    expected = np.einsum("nclg,clgp->np", posterior * (totals + 3) / (shown + 3), rates)
    assert_close(glm.denoise(model, counts).reshape(4, 20), expected, 0.05 if rank else exact)
    found, by_pose = glm.match(model, counts), posterior.sum(3)
    chosen = by_pose[np.arange(4), found.cluster, found.index]
    assert_close(found.probability, chosen, 0.1 if rank else exact)
