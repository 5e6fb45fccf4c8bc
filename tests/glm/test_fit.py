"""Fits without poses find what was planted, also in hard data."""

import jax
import numpy as np
import pytest
from scipy import sparse, special
from scipy.spatial.distance import pdist

import jcomp
from jcomp import epca, families, glm
from jcomp.glm import newton
from tests.common import assert_close, assert_finite, assert_repeated
from tests.glm.cases import POISSON, N, P, assert_never_falls, error, log_rates

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow
BEST = 3 / N + 2 / P  # the share of the noise that the parameters absorb


def test_poisson_rates_are_found(dtype):
    rng, logs = log_rates()
    counts = rng.poisson(np.exp(logs)).astype(dtype)
    model, info = glm.fit(counts, POISSON, 2)
    assert_never_falls(info)
    assert (model.loadings.dtype, int(info.survey.rank)) == (dtype, 2)
    assert error(glm.denoise(model, counts), np.exp(logs)) < 1.2 * BEST
    assert info.survey.dispersion == pytest.approx(1, abs=0.05)

    scores, weights = glm.scores(model, counts), np.exp(logs).mean(0) / (1 + np.exp(logs).mean(0))
    assert_close(np.cov(scores.T, bias=True), np.diag(model.variances), 1e-3)
    assert_close(info.survey.match.factors, scores, 1e-4)
    sized = logs - np.average(logs, 1, weights)[:, None]
    distances = pdist(scores), pdist(sized * np.sqrt(weights))
    assert np.median(distances[0] / distances[1]) == pytest.approx(1, abs=0.05)
    assert np.corrcoef(*distances)[0, 1] > 0.97


@slow
@pytest.mark.parametrize("rank", [0, 2])
def test_the_rank_is_chosen(rank):
    rng, logs = log_rates(1)
    counts = rng.poisson(np.exp(logs if rank else np.tile(logs[0], (N, 1))))
    model, _ = glm.fit(counts, POISSON)
    assert model.rank == rank
    assert glm.scores(model, counts).shape == (N, rank)
    if rank:
        with pytest.warns(UserWarning, match="reached max_rank|overdispersed"):
            assert glm.fit(counts, POISSON, max_rank=1)[1].survey.capped


@slow
def test_spare_components_fade():
    rng, logs = log_rates()
    model, info = glm.fit(rng.poisson(np.exp(logs)), POISSON, 5)
    assert info.survey.rank == 2
    assert model.variances[2] < 1e-2 * model.variances[1]


@slow
@pytest.mark.parametrize("theta", [0.7, 5, np.inf])
def test_theta_is_learned(theta):
    rng, logs = log_rates(level=1.5)
    counts = rng.poisson(
        np.exp(logs) * (rng.gamma(theta, 1 / theta, logs.shape) if theta < 9 else 1)
    )
    model, info = glm.fit(counts, families.NegativeBinomial(), 2)
    assert_never_falls(info)
    assert 1 / model.family.theta == pytest.approx(1 / theta, rel=0.1, abs=0.005)
    if theta < 9:
        with pytest.warns(UserWarning, match="overdispersed.*negative binomial"):
            glm.fit(counts, POISSON, 2)


@slow
def test_bright_steady_features_are_not_taken_for_stuck_ones():
    rng, logs = log_rates(level=0)
    counts = rng.poisson(1e5 * np.exp(logs / 100))
    model, _ = glm.fit(counts, families.NegativeBinomial())
    assert (model.rank, model.used.all()) == (2, True)


@slow
def test_binomial_probabilities_are_found_with_a_number_of_trials_for_each_feature():
    rng, logits = log_rates()
    trials, chances = rng.integers(1, 20, P), special.expit(logits)
    counts = rng.binomial(trials, chances)
    counts[:, 0] = trials[0]
    model, info = glm.fit(counts, families.Binomial(trials), 2)
    found = np.asarray(glm.denoise(model, counts))
    assert_never_falls(info)
    assert ((found - trials * chances) ** 2 / (trials * chances * (1 - chances)))[
        :, 1:
    ].mean() < 0.06
    assert (found[:, 0] == trials[0]).all()


@slow
@pytest.mark.parametrize("given", [True, False])
def test_sizes_gaps_a_mask_and_empty_lines_in_sparse_counts(given):
    rng, logs = log_rates()
    sizes = rng.lognormal(0, 0.7, N) * (np.arange(N) > 0)
    rates = sizes[:, None] * np.exp(logs) * (np.arange(P) != 1)
    counts = np.where(rng.random((N, P)) < 0.2, np.nan, rng.poisson(rates))
    counts[:, 0], counts[1] = -np.inf, np.nan
    options = {"size_factors": 1e4 * sizes if given else "auto"}
    model, info = glm.fit(sparse.csr_array(counts), POISSON, 2, mask=np.arange(P) > 0, **options)
    found = np.asarray(glm.denoise(model, counts, **options))
    assert_finite((model, info, found))
    assert error(found[2:, 2:], rates[2:, 2:]) < 2.2 * BEST
    assert not found[0].any()
    assert not found[:, :2].any()
    assert np.corrcoef(np.log(info.survey.match.sizes[2:]), np.log(sizes[2:]))[0, 1] > 0.95
    even = glm.denoise(model, counts, normalize=True, **options)[2:].sum(1)
    assert abs(np.corrcoef(even, sizes[2:])[0, 1]) < 0.2


@slow
def test_groups_that_lack_different_features_make_no_component():
    rng, logs = log_rates()
    rows, columns = np.linspace(0, 1, N)[:, None], np.linspace(0, 1, P)[None]
    lost = np.where(rows > 0.5, columns < 0.3, columns > 0.7)
    counts = np.where(lost, np.nan, rng.poisson(np.exp(logs)))
    model, _ = glm.fit(counts, POISSON)
    assert model.rank == 2
    assert error(glm.denoise(model, counts), np.exp(logs)) < 2.2 * BEST


@pytest.mark.parametrize("level", [-3, 14])
def test_faint_and_huge_counts(level):
    rng, logs = log_rates(level=level)
    counts = rng.poisson(np.exp(logs)).astype(np.float32)
    model, info = glm.fit(counts, POISSON, 2)
    assert_never_falls(info)
    assert error(glm.denoise(model, counts), np.exp(logs)) < 1.5 * BEST


@pytest.mark.parametrize("kind", ["bright", "stuck", "flickering"])
@pytest.mark.parametrize("sizes", [pytest.param(None, marks=slow), "auto"])
def test_one_feature_does_not_spoil_the_others(kind, sizes, recwarn):
    rng, logs = log_rates()
    rates = np.exp(logs + (sizes is not None) * rng.normal(0, 0.5, (N, 1)))
    counts = rng.poisson(rates).astype(np.float32)
    column = {"bright": rng.poisson(1e6, N), "stuck": 7, "flickering": rng.uniform(0, 6e4, N) // 1}
    counts[:, 7], rest = column[kind], np.arange(P) != 7
    model, info = glm.fit(counts, POISSON, 2, size_factors=sizes)
    found = glm.denoise(model, counts)
    assert error(found[:, rest], rates[:, rest]) < 1.7 * BEST
    np.testing.assert_allclose(found[:, 7], counts[:, 7], 0.01)
    assert bool(recwarn) == bool(info.survey.faulty[7]) == (kind != "bright" or sizes is not None)


def test_it_does_not_diverge_on_wild_sparse_counts(recwarn):
    rng, logs = log_rates(level=-1)
    counts = rng.poisson(np.exp(3 * logs).clip(max=1e7)).astype(np.float32)
    counts[3, 5] = 1e5
    model, info = glm.fit(counts, POISSON, 2)
    assert_never_falls(info)
    assert_finite((model, glm.denoise(model, counts), glm.log_prob(model, counts)))


@pytest.mark.parametrize("spread", [0, pytest.param(0.7, marks=slow)])
def test_sizes_are_inferred_by_default_and_cost_nothing_if_they_are_even(spread):
    rng, logs = log_rates()
    sizes = rng.lognormal(0, spread, (N, 1))
    counts = rng.poisson(rates := sizes * np.exp(logs)).astype(np.float32)
    model, info = glm.fit(counts, POISSON, 2)
    assert_never_falls(info)
    assert np.exp(model.size_prior.log_var / 2) == pytest.approx(spread, abs=0.07)
    assert error(glm.denoise(model, counts), rates) < 1.1 * (BEST + (spread > 0) / P)
    assert float(info.survey.match.sizes.mean()) == pytest.approx(1, abs=0.02)
    if spread:
        with pytest.warns(UserWarning, match="mostly the samples' total|overdispersed") as caught:
            glm.fit(counts, POISSON, 2, size_factors=None)
        assert "total" in str(caught[0].message)
    deeper = rng.poisson(5 * rates).astype(np.float32)
    assert error(glm.denoise(model, deeper), 5 * rates) < 6 * BEST


@pytest.mark.parametrize("rank", [2, pytest.param(None, marks=slow)])
@pytest.mark.parametrize(("rays", "height"), [(1, 60_000), (10, 900), (10, 100)])
def test_cosmic_rays_change_nothing(rank, rays, height):
    rng, logs = log_rates()
    counts = rng.poisson(np.exp(logs)).astype(np.float32)
    counts[rng.choice(N, rays, replace=False), rng.choice(P, rays)] += height
    model, info = glm.fit(counts, POISSON, rank)
    assert_never_falls(info)
    assert (model.rank, info.survey.outliers) == (2, rays)
    assert error(glm.denoise(model, counts), np.exp(logs)) < 1.2 * BEST


@slow
def test_in_sample_puts_fitted_samples_on_the_scale_of_new_ones():
    rng, side = np.random.default_rng(0), np.tile([-1, 1], 30)
    old, new = rng.poisson(2 * np.exp(np.outer(side, rng.normal(0, 0.08, 3000))), (2, 60, 3000))
    model, _ = glm.fit(old, POISSON, 1)
    wanted = glm.scores(model, new)[:, 0] @ side
    assert glm.scores(model, old)[:, 0] @ side / wanted > 1.5
    assert glm.scores(model, old, in_sample=True)[:, 0] @ side / wanted == pytest.approx(1, abs=0.1)


@slow
@pytest.mark.long
def test_many_components_are_found_by_steps_that_grow_as_the_rank(monkeypatch):
    rng = np.random.default_rng(0)
    rates = np.exp(1 + rng.normal(size=(400, 12)) @ rng.normal(0, 0.2, (12, 200)))
    monkeypatch.setattr("jcomp.glm.fitting._LITTLE", 0)
    model, info = glm.fit(counts := rng.poisson(rates), POISSON, 12)
    assert_never_falls(info)
    assert error(glm.denoise(model, counts), rates) < 1.1 * (13 / 400 + 12 / 200)
    assert_close(info.survey.match.factors, glm.scores(model, counts), 1e-3)
    sums = [
        len(newton.products(jax.numpy.ones((1, k + 1)), jax.numpy.ones((1, k))))
        for k in (10, 20, 30)
    ]
    assert sums[2] - sums[1] == sums[1] - sums[0]


def test_samples_follow_the_model():
    rng, logs = log_rates()
    model, _ = glm.fit(rng.poisson(np.exp(logs)).astype(np.float32), POISSON, 2)
    drawn, loadings = np.asarray(glm.sample(model, 20_000, key=0)), np.asarray(model.loadings)
    assert (drawn % 1 == 0).all()
    np.testing.assert_allclose(
        drawn.mean(0), np.exp(model.intercept + (loadings**2).sum(0) / 2), 0.15
    )
    clean = np.log(glm.sample(model, 20_000, key=0, noise=False))
    assert_close(np.cov(clean.T), loadings.T @ loadings, 0.05)


@pytest.mark.parametrize("rank", [2, pytest.param(None, marks=slow)])
def test_a_saved_fit_resumes_to_the_same_result(rank, tmp_path):
    rng, logs = log_rates()
    counts, seen = rng.poisson(np.exp(logs)).astype(np.float32), []
    whole = glm.fit(counts, POISSON, rank, steps=4, tol=0, checkpoint=seen.append)
    assert seen[1].start_step
    assert not seen[-2].start_step
    for progress in seen[1], seen[-2]:
        jcomp.save(tmp_path / "a.npz", progress)
        resumed = glm.fit(
            counts, POISSON, rank, steps=4, tol=0, resume=jcomp.load(tmp_path / "a.npz")
        )
        assert_repeated(resumed, whole)
    with pytest.raises(ValueError, match="other counts"):
        glm.fit(counts + 1, POISSON, rank, resume=seen[-2])


@slow
def test_epca_points_here_when_the_mean_is_not_of_low_rank(recwarn):
    rng, logs = log_rates(level=3)
    _, info = epca.fit(rng.poisson(np.exp(logs)), POISSON, 2)
    assert any("logarithm of the mean" in text and "glm" in text for text in info.warnings)
