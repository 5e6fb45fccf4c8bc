"""What is planted comes back."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage

from jcomp import epca, families
from tests.common import assert_close, assert_finite
from tests.epca.cases import DRAWS, POISSON, VARIANCES, planted, sizes_over_a_decade, with_gaps

N = 3000


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nuisance", ["none", "missing", "sizes", "auto and missing"])
@pytest.mark.parametrize("name", DRAWS)
def test_planted_eigenvalues(name, nuisance):
    (family, draw), (rng, signal, components) = DRAWS[name], planted(N)
    sizes = sizes_over_a_decade(rng, N) if nuisance in ("sizes", "auto and missing") else None
    counts = draw(rng, signal if sizes is None else signal * sizes[:, None])
    counts = with_gaps(rng, counts) if "missing" in nuisance else counts
    model, info = epca.fit(counts, family, 2, size_factors="auto" if "auto" in nuisance else sizes)
    np.testing.assert_allclose(model.variances, VARIANCES, rtol=0.1)
    assert info.dispersion == pytest.approx(1, abs=0.05)
    cosines = ((np.asarray(model.components) @ components.T) ** 2).sum(1)
    np.testing.assert_allclose(info.squared_cosines, cosines, atol=0.04)
    np.testing.assert_allclose(info.explained, VARIANCES / VARIANCES.sum(), atol=0.15)


def test_eigenvalues_come_back_when_whitening_reverses_their_order():
    """The larger component lies on bright features, and so is the smaller spike."""
    rng = np.random.default_rng(0)
    components = np.kron(np.eye(2), rng.choice([-1, 1], 150)) / np.sqrt(150)
    factors = rng.uniform(-1, 1, (N, 2)) * np.sqrt(3 * np.array([45, 20]))
    model, _ = epca.fit(rng.poisson(np.repeat([20, 1], 150) + factors @ components), POISSON, 2)
    assert np.abs(model.directions[0, 150:]).sum() > np.abs(model.directions[0, :150]).sum()
    np.testing.assert_allclose(model.variances, [45, 20], rtol=0.1)


def test_denoise_imputes_missing_entries():
    rng, signal, _ = planted(N)
    counts = with_gaps(rng, rng.poisson(signal))
    model, _ = epca.fit(counts, POISSON, 2)
    errors = (np.asarray(epca.denoise(model, counts)) - signal)[np.isnan(counts)]
    assert np.mean(errors**2) < 0.35 * signal.var(0).mean()


def test_fitted_and_new_samples_share_one_scale():
    rng = np.random.default_rng(0)
    groups = np.resize([-1, 1], 400)
    counts = rng.poisson(5 + 0.16 * np.outer(groups, rng.choice([-1, 1], 1500)))
    model, _ = epca.fit(counts[:200], POISSON, 1)

    def separation(part, **options):
        return abs(
            float(groups[part] @ np.array(epca.scores(model, counts[part], **options))[:, 0])
        )

    new = separation(np.s_[200:])
    assert separation(np.s_[:200], in_sample=True) == pytest.approx(new, rel=0.1)
    assert separation(np.s_[:200]) > 1.6 * new


@pytest.mark.parametrize("variances", [[], [49, 25], [60, 50, 40, 30, 20]], ids=len)
def test_automatic_rank_counts_clear_spikes(variances):
    rng, signal, _ = planted(1000, variances=variances)
    counts = rng.poisson(signal.clip(0))
    model, info = epca.fit(counts, POISSON)
    assert (model.rank, info.rank, info.capped) == (len(variances), len(variances), False)
    assert epca.scores(model, counts).shape == (1000, len(variances))
    assert epca.denoise(model, counts).shape == counts.shape


def test_automatic_rank_is_not_fooled_by_rare_counts():
    counts = np.random.default_rng(0).poisson(np.geomspace(1e-4, 0.5, 1500), (500, 1500))
    model, info = epca.fit(counts, POISSON)
    live = np.count_nonzero(model.noise_var)
    assert info.eigenvalues[0] > (1 + np.sqrt(live / 500)) ** 2
    assert model.rank == 0
    assert_close(epca.denoise(model, counts[:2]), [counts.mean(0)] * 2, 1e-6)


def test_reaching_the_cap_is_reported():
    rng, signal, _ = planted(1000)
    with pytest.warns(UserWarning, match="max_rank"):
        model, info = epca.fit(rng.poisson(signal), POISSON, max_rank=1)
    assert (model.rank, info.capped) == (1, True)


@dataclasses.dataclass(frozen=True)
class Amplified:
    """A user's family: Poisson counts times a gain."""

    gain: float
    bounds = 0, np.inf

    def variance(self, mean):
        return self.gain * mean

    def sample(self, key, mean):
        return self.gain * jax.random.poisson(key, mean / self.gain)


@pytest.mark.slow
@pytest.mark.parametrize("rank", [31, 32, 40])
def test_the_search_for_the_rank_widens_as_far_as_it_must(rank):
    rng, signal, _ = planted(N, variances=np.geomspace(30, 10, rank))
    _, info = epca.fit(rng.normal(signal, np.sqrt(3)), families.Gaussian(3))
    assert (info.rank, info.converged, info.capped) == (rank, True, False)


def test_a_users_own_family():
    rng, signal, _ = planted(400)
    counts = rng.poisson(signal)
    model, _ = epca.fit(2.5 * counts, Amplified(2.5), tol=1e-3)
    assert model.family == Amplified(2.5)
    plain, _ = epca.fit(counts, POISSON, 2, tol=1e-3)
    assert_close(model.variances, 2.5**2 * plain.variances, 1e-4)
    assert jax.jit(epca.denoise)(model, 2.5 * counts).min() >= 0
    with pytest.raises(ValueError, match="Amplified data cannot be negative"):
        epca.fit(-counts, Amplified(2.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rng, x: rng.poisson(rng.gamma(4, x / 4)), "overdispersed"),
        (lambda rng, x: np.log1p(rng.poisson(x)), "log-normalized|not whole numbers"),
        (lambda rng, x: rng.binomial(12, x / 12), "rescaled"),
    ],
    ids=["negative binomial", "logarithms", "binomial"],
)
def test_a_wrong_noise_model_gets_a_warning(change, message):
    rng, signal, _ = planted(N)
    with pytest.warns(UserWarning, match=f"does not fit.*({message})"):
        epca.fit(change(rng, signal), POISSON, 2)


@pytest.mark.parametrize("nuisance", [False, True])
def test_estimate_theta(nuisance):
    rng, signal, _ = planted(N)
    sizes = sizes_over_a_decade(rng, N) if nuisance else np.ones(N)
    counts = DRAWS["negative binomial"][1](rng, signal * sizes[:, None])
    counts = with_gaps(rng, counts) if nuisance else counts
    assert epca.estimate_theta(counts, 2, size_factors=sizes) == pytest.approx(8, rel=0.05)
    assert epca.estimate_theta(rng.poisson(signal), 2) > 300


def dumbbells(n, center=(11.5, 11.5), seed=0):
    """Return noisy and clean images of a two-lobed pattern at random angles."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((24, 24)) - np.reshape(center, (2, 1, 1))
    radius, angle = np.hypot(rows, columns), np.arctan2(rows, columns)
    lobes = np.exp(-((radius - 5) ** 2) / 6) * np.cos(
        2 * (angle - rng.uniform(0, np.pi, (n, 1, 1)))
    )
    clean = 0.3 + np.exp(-(radius**2) / 60) + 0.6 * lobes
    return rng.poisson(clean), clean


@pytest.mark.parametrize("center", [None, (10, 12.3)])
def test_steerable_fit_finds_the_pair_and_needs_few_images(center):
    counts, clean = dumbbells(100, center or (11.5, 11.5))
    model, info = epca.fit_steerable(counts, POISSON, center=center)
    assert model.rank == 2
    np.testing.assert_allclose(model.variances, clean.var(0).sum() / 2, rtol=0.15)
    assert info.dispersion == pytest.approx(1, abs=0.05)
    errors = [
        np.mean((epca.denoise(m, counts) - clean) ** 2)
        for m in (model, epca.fit(counts, POISSON, 2)[0])
    ]
    assert errors[0] < 0.4 * errors[1]


def test_steerable_fit_commutes_with_a_quarter_turn_and_takes_a_beam_stop():
    counts, clean = dumbbells(100)
    mask = ndimage.distance_transform_edt(np.pad(np.zeros((2, 2)), 11, constant_values=1)) > 1
    counts = counts * np.where(mask, 1, -1e9)
    holed = with_gaps(np.random.default_rng(0), counts)
    model, info = epca.fit_steerable(holed, POISSON, 2, mask=mask)
    assert_finite((model, info))
    np.testing.assert_allclose(model.variances, clean.var(0).sum() / 2, rtol=0.15)
    model, _ = epca.fit_steerable(counts, POISSON, 2, mask=mask)
    turned = epca.denoise(model, np.rot90(counts, axes=(1, 2)))
    assert_close(turned, np.rot90(epca.denoise(model, counts), axes=(1, 2)), 1e-3)


def test_steerable_fit_needs_images():
    with pytest.raises(ValueError, match=r"needs \(n, rows, columns\)"):
        epca.fit_steerable(np.ones((5, 9)), families.Poisson())
