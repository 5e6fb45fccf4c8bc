"""What real detectors and cohorts do to counts. The truth is planted, so it is the oracle."""

import re

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCSR

from jcomp import epca, families
from tests.common import assert_close, assert_finite, assert_matches_differences
from tests.epca.cases import POISSON

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N, P = 600, 320  # one shape for most, so that they share their programs
FORMS = {"dense": np.asarray, "sparse": scipy.sparse.csr_array}
GENOTYPES = families.Binomial(2)


def spectra(seed, n=N, p=P):
    """Return a generator, rates of rank 2, and their counts."""
    rng = np.random.default_rng(seed)
    patterns = np.cos(np.outer([2, 3], np.linspace(0, 7, p)))
    rates = np.geomspace(0.3, 8, p) * (1 + rng.uniform(-0.35, 0.35, (n, 2)) @ patterns)
    return rng, rates, rng.poisson(rates).astype(float)


def with_rays(rng, counts, number, height, width=1):
    """Return the counts with cosmic rays in distinct samples, and where they are."""
    (n, p), struck = counts.shape, counts.copy()
    rows, first = rng.choice(n, number, replace=False), rng.choice(p - width, number)
    rows, columns = np.repeat(rows, width), (first[:, None] + np.arange(width)).ravel()
    struck[rows, columns] += np.round(height * rng.uniform(0.5, 1, len(rows)))
    return struck, set(zip(rows.tolist(), columns.tolist(), strict=True))


def people(seed, populations, n=240, p=2400):
    """Return a generator, each person's allele frequencies, and their genotypes."""
    rng = np.random.default_rng(seed)
    common = rng.uniform(0.15, 0.85, p)
    drift = rng.normal(0, 0.12, (populations, p)) * np.sqrt(common * (1 - common))
    frequencies = np.clip(common + drift, 0.01, 0.99)[np.arange(n) % populations]
    return rng, frequencies, rng.binomial(2, frequencies).astype(float)


def error(model, counts, rates, where=slice(None), **options):
    return np.mean((np.asarray(epca.denoise(model, counts, **options)) - rates)[:, where] ** 2)


def said(info, pattern):
    return [str(warning) for warning in info.warnings if re.search(pattern, str(warning))]


@pytest.mark.parametrize("kind", ["flat", "bright", "half lit"])
@pytest.mark.parametrize("rank", [2, None])
def test_one_spoiled_frame_is_no_component(kind, rank):
    rng, rates, counts = spectra(0, 400, 100)
    frames = {
        "flat": 10,
        "bright": 5 * rates[17],
        "half lit": rates[17] + 20 * (np.arange(100) < 50),
    }
    spoiled = counts.copy()
    spoiled[17] = rng.poisson(frames[kind], 100)
    clean, model = (epca.fit(each, POISSON, rank)[0] for each in (counts, spoiled))
    assert model.rank == 2
    assert error(model, counts, rates) < 1.05 * error(clean, counts, rates)


def test_a_component_that_is_the_total_is_reported():
    rng, rates, counts = spectra(0)
    fading = rng.poisson(np.geomspace(1, 0.3, N)[:, None] * rates).astype(float)
    assert said(epca.fit(fading, POISSON, 2)[1], "Component 1.*total.*size_factors='auto'")
    assert not epca.fit(fading, POISSON, 2, size_factors="auto")[1].warnings
    assert not epca.fit(counts, POISSON, 2)[1].warnings


@pytest.mark.parametrize("seed", [1, 2])
def test_counts_that_follow_the_family_get_the_published_estimate(seed):
    counts = spectra(seed)[2]
    model, info = epca.fit(counts, POISSON)
    shrunk = epca.shrink(epca.homogenize(epca.debias(epca.sample_covariance(counts, POISSON))), 2)
    assert_close(epca.covariance(model), epca.scale(epca.heterogenize(shrunk)).matrix, 1e-3)
    assert not info.noise.equalized
    assert not info.bright.any()
    assert info.warnings == []


@pytest.mark.parametrize("sizes", [None, "auto"])
@pytest.mark.parametrize("kind", ["stuck", "hot", "flickering", "dominant", "peak"])
def test_a_bright_feature_leaves_the_others_alone(kind, sizes):
    rng, rates, counts = spectra(3)
    bright = np.isin(np.arange(P), range(40, 45) if kind == "peak" else [40])
    plain = error(epca.fit(counts, POISSON, size_factors=sizes)[0], counts, rates, ~bright)
    counts[:, bright] = {
        "stuck": 4095,
        "hot": rng.poisson(3e6, (N, 1)),
        "flickering": 60000 * (rng.random((N, 1)) < 0.2),
        "dominant": rng.poisson(2e4 * rates[:, [200]]),
        "peak": rng.poisson([2e3, 5e4, 4e5, 5e4, 2e3], (N, 5)),
    }[kind]
    model, info = epca.fit(counts, POISSON, size_factors=sizes)
    # Channels that do not follow the sizes vary together, once divided by them.
    assert model.rank == 2 + (kind == "peak" and sizes == "auto")
    assert error(model, counts, rates, ~bright) < 1.2 * plain
    np.testing.assert_array_equal(info.bright, bright)
    assert bool(said(info, r"such as \[40\].*far noisier")) or kind != "flickering"


@pytest.mark.slow
@pytest.mark.parametrize("populations", [1, 3])
@pytest.mark.parametrize("kind", ["gaps in half", "gaps of any share", "pseudo-haploid", "X"])
def test_samples_whose_noise_differs_make_no_components(kind, populations):
    rng, frequencies, calls = people(4, populations)
    odd = (rng.random(len(calls)) < 0.5)[:, None]
    if kind.startswith("gaps"):
        lost = 0.7 * odd if kind == "gaps in half" else rng.uniform(0, 0.85, odd.shape)
        calls[rng.random(calls.shape) < lost] = np.nan
    else:
        haploid = odd & (np.arange(calls.shape[1]) < (400 if kind == "X" else np.inf))
        calls = np.where(haploid, 2 * rng.binomial(1, frequencies), calls)
    model, info = epca.fit(calls, GENOTYPES)
    assert model.rank == populations - 1
    if kind == "pseudo-haploid":
        noise = np.asarray(info.noise.samples)[:, None]
        assert noise[odd].mean() / noise[~odd].mean() == pytest.approx(2, rel=0.05)
    for scores in np.asarray(epca.scores(model, calls, in_sample=True)).T:
        assert abs(np.corrcoef(scores, odd[:, 0])[0, 1]) < 0.2


SIZED = {
    "negative binomial": (families.NegativeBinomial(3), lambda r, x: r.poisson(r.gamma(3, x / 3))),
    "gamma": (families.Gamma(6), lambda r, x: r.gamma(6, x / 6)),
    "gaussian": (families.Gaussian(2), lambda r, x: r.normal(x, np.sqrt(2))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZED)
def test_size_factors_follow_the_familys_own_law(name):
    (family, draw), (rng, rates, _) = SIZED[name], spectra(5)
    sizes = 10 ** (1.7 * rng.random(N))
    sizes /= sizes.mean()
    noise = draw(rng, sizes[:, None] * rates.mean(0))
    assert epca.fit(noise, family, size_factors=sizes)[0].rank == 0
    assert epca.fit(noise, family, 2, size_factors=sizes)[1].rank == 0

    counts = draw(rng, sizes[:, None] * rates)
    model, _ = epca.fit(counts, family, size_factors=sizes)
    assert model.rank == 2
    by_mean = np.mean((np.asarray(model.mean) - rates) ** 2)
    assert error(model, counts, rates, size_factors=sizes, normalize=True) < 0.5 * by_mean


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("theta", [1.5, 8])
def test_undeclared_overdispersion_is_named_and_not_taken_for_signal(theta, form):
    rng, rates, _ = spectra(6)
    for mean, rank in (np.broadcast_to(rates.mean(0), rates.shape), 0), (rates, 2):
        counts = rng.poisson(rng.gamma(theta, mean / theta)).astype(float)
        model, info = epca.fit(FORMS[form](counts), POISSON)
        assert model.rank == rank
        (warning,) = said(info, "overdispersed")
        named = float(re.search(r"NegativeBinomial\(([\d.]+)\)", warning)[1])
        assert named == pytest.approx(theta, rel=0.25)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("number", "height", "width"), [(1, 1e6, 1), (7, 400, 1), (12, 5000, 3), (150, 800, 1)]
)
def test_cosmic_rays_are_set_aside_and_listed(number, height, width, form):
    rng, rates, counts = spectra(7)
    clean, _ = epca.fit(counts, POISSON)
    struck, places = with_rays(rng, counts, number, height, width)
    model, info = epca.fit(FORMS[form](struck), POISSON)
    assert model.rank == 2
    assert np.abs(np.sum(model.components * clean.components, 1)).min() > 0.99
    assert error(model, FORMS[form](struck), rates) < 1.1 * error(clean, counts, rates)

    assert info.noise.outliers == len(places)
    listed = [tuple(row) for row in np.asarray(info.noise.outlier_places).tolist() if row[0] >= 0]
    assert len(listed) == min(number, 10)
    assert set(listed) <= places
    (warning,) = said(info, f"The fit treated {len(places)} outlying entr")
    assert str(list(listed[0])) in warning


def test_a_model_that_met_rays_sets_them_aside_in_new_samples():
    rng, rates, counts = spectra(8)
    model, _ = epca.fit(with_rays(rng, counts, 5, 600)[0], POISSON)
    new = rng.poisson(rates).astype(float)
    assert error(model, with_rays(rng, new, 40, 900)[0], rates) < 1.05 * error(model, new, rates)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cells", "markers", "level"), [(3, 6, 150), (5, 12, 25), (10, 4, 45), (8, 25, 400)]
)
def test_a_small_population_with_its_own_markers_is_kept(cells, markers, level):
    rng, rates, _ = spectra(9)
    genes = rng.choice(P, markers, replace=False)
    rates[:cells, genes] += level
    counts = rng.poisson(rates).astype(float)
    struck = with_rays(rng, counts, 6, 3000)[0]
    truth = np.linalg.eigvalsh(np.cov(rates.T))[::-1][:3]
    for data, rays, rank in (counts, 0, None), (struck, 6, None), (struck, 6, 3):
        model, info = epca.fit(data, POISSON, rank)
        assert info.rank == 3
        assert info.noise.outliers == rays
        np.testing.assert_allclose(model.variances, truth, rtol=0.25)
        kept = np.asarray(epca.denoise(model, data))[:cells, genes]
        assert kept.mean() == pytest.approx(rates[:cells, genes].mean(), rel=0.15)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("level", [1e6, 3e7, 1e9])
def test_huge_counts_keep_a_weak_component_and_gain_none(level, form, dtype):
    rng, wave = np.random.default_rng(10), np.sin(np.outer([1, 0.37], np.arange(P)))
    strong, weak = 0.3 * level * rng.uniform(-1, 1, (N, 1)), rng.normal(size=(N, 1))
    counts = rng.poisson(level + strong * wave[0] + 0.3 * np.sqrt(level) * weak * wave[1])
    model, info = epca.fit(FORMS[form](counts.astype(dtype)), POISSON)
    assert model.rank == 2
    assert info.warnings == []
    assert model.variances[1] == pytest.approx(0.09 * level * P / 2, rel=0.25)


def test_counts_beyond_float32_get_a_warning():
    counts = np.random.default_rng(11).poisson(1e13, (N, P)).astype(float)
    assert said(epca.fit(counts, POISSON, 2)[1], "float64")


@pytest.mark.parametrize("seed", range(4))
def test_the_automatic_rank_keeps_no_component_of_zero_variance(seed):
    """A weak signal on the dimmest features is what the published scaling takes to 0."""
    rng, mean = np.random.default_rng(seed), np.geomspace(0.2, 200, P)
    rates = mean * (1 + 0.5 * rng.uniform(-1, 1, (N, 1)) * (mean < 1))
    model, _ = epca.fit(rng.poisson(rates).astype(float), POISSON)
    assert model.rank == 1
    assert model.variances[0] > 0


def faulty(seed, n, p):
    """Return counts with every fault that needs another round: rays, gaps and overdispersion."""
    rng, rates, _ = spectra(seed, n, p)
    counts = with_rays(rng, rng.poisson(rng.gamma(8, rates / 8)).astype(float), 3, 2000)[0]
    lost = (rng.random((n, p)) < 0.5) & (np.arange(n) % 2 == 0)[:, None] & (counts < 500)
    return np.where(lost, np.nan, counts)


WAYS = {
    "sparse": lambda y: epca.fit(scipy.sparse.csr_array(y), POISSON, 2),
    "stream": lambda y: epca.fit(lambda: iter(np.split(y, [250, 500])), POISSON, 2),
    "mesh": lambda y: epca.fit(y, POISSON, 2, mesh=jax.make_mesh((1,), ("samples",))),
    "jit": jax.jit(lambda y: epca.fit(y, POISSON, 2)),
    "BCSR under jit": lambda y: jax.jit(lambda y: epca.fit(y, POISSON, 2))(
        BCSR.from_scipy_sparse(scipy.sparse.csr_array(y.astype(np.float32)))
    ),
}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_fit_mends_alike(way):
    counts = faulty(12, N, P)
    (model, info), (expected, told) = WAYS[way](counts), epca.fit(counts, POISSON, 2)
    assert info.noise.equalized
    assert info.noise.imputed
    assert info.noise.outliers == 3
    np.testing.assert_array_equal(info.noise.outlier_places, told.noise.outlier_places)
    assert_close(epca.covariance(model), epca.covariance(expected), 0.01)
    assert_close(info.noise.samples, told.noise.samples, 0.01)


@pytest.mark.slow
@pytest.mark.long
def test_gradients_pass_through_the_mending(x64):
    counts = faulty(13, 300, 60)
    rng = np.random.default_rng(0)
    probe, gaps = rng.normal(size=(60, 60)), np.isnan(counts)
    assert epca.fit(counts, POISSON, 2)[1].noise.equalized

    def loss(point):
        values = jax.numpy.where(gaps, np.nan, point["counts"])
        return (epca.covariance(epca.fit(values, POISSON, 2)[0]) * probe.astype(values.dtype)).sum()

    point = {"counts": np.nan_to_num(counts) + 0.5}
    assert_matches_differences(loss, point, step=1e-6, tol=1e-4)
    with jax.enable_x64(False):
        assert_finite(jax.jit(jax.grad(loss))(jax.tree.map(np.float32, point)))


def test_the_explained_variance_of_genotypes_is_a_share_of_all_the_populations_variance():
    shares = [epca.fit(people(seed, 4)[2], GENOTYPES, 2)[1].explained.sum() for seed in range(6)]
    assert np.mean(shares) == pytest.approx(2 / 3, abs=0.1)  # four populations span three alike
