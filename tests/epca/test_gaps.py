"""Missing entries, in any pattern. The oracle is the planted truth, or the complete data."""

import numpy as np
import pytest
import scipy.sparse

from jcomp import epca
from tests.common import assert_close
from tests.epca.cases import POISSON
from tests.epca.test_instruments import N, P, spectra

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS, COLUMNS = np.linspace(0, 1, N)[:, None], np.random.default_rng(0).random((1, P))
CHANCE = np.random.default_rng(1).random((N, P))
GAPS = {
    "nested": (ROWS > 0.5) & (COLUMNS > 0.5),
    "crossed": np.where(ROWS > 0.5, COLUMNS < 0.3, COLUMNS > 0.7),
    "a small panel": (ROWS < 0.8) & (COLUMNS > 0.5),
    "by sample": CHANCE < 0.7 * ROWS,
    "by feature": CHANCE < 0.7 * COLUMNS,
}


@pytest.mark.parametrize("brightness", [3, 3000])
@pytest.mark.parametrize("pattern", GAPS)
def test_gaps_make_no_components_and_are_imputed(pattern, brightness):
    rng, rates, _ = spectra(0)
    rates, gaps = brightness * rates, GAPS[pattern]
    counts = np.where(gaps, np.nan, rng.poisson(rates))
    model, info = epca.fit(counts, POISSON)
    assert model.rank == 2
    np.testing.assert_allclose(model.variances, np.linalg.eigvalsh(np.cov(rates.T))[:-3:-1], 0.1)
    errors = (np.asarray(epca.denoise(model, counts)) - rates) ** 2 / rates
    assert errors[gaps].mean() < 0.06  # of the noise's variance
    assert info.dispersion == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("pattern", ["nested", "a small panel"])
def test_the_edge_is_the_largest_eigenvalue_of_noise_with_the_same_gaps(pattern):
    rng, seen = np.random.default_rng(2), ~GAPS[pattern]
    model, info = epca.fit(np.where(seen, rng.poisson(5, (N, P)), np.nan), POISSON)
    largest = np.linalg.norm(rng.normal(size=(8, N, P)) * seen / seen.sum(0) ** 0.5, 2, (1, 2)) ** 2
    assert model.rank == 0
    assert largest.max() < info.edge < 1.25 * largest.mean()


def test_the_mean_is_that_of_all_samples_though_one_population_lacks_some_features():
    rng = np.random.default_rng(3)
    factors = np.sign(ROWS - 0.5) + rng.uniform(-1, 1, (N, 1))
    rates = 200 * (1 + 0.2 * factors * rng.uniform(-1, 1, P))
    counts = np.where(GAPS["nested"], np.nan, rng.poisson(rates))
    model, _ = epca.fit(counts, POISSON)
    assert model.rank == 1
    assert np.std(model.mean - rates.mean(0)) < 0.1 * np.std(np.nanmean(counts, 0) - rates.mean(0))


@pytest.mark.slow
def test_sparse_counts_and_the_stages_impute_as_the_dense_fit_does(dtype):
    rng, rates, _ = spectra(4)
    sizes = rng.uniform(0.5, 1.5, N).astype(dtype)
    counts = np.where(GAPS["crossed"], np.nan, rng.poisson(sizes[:, None] * rates)).astype(dtype)
    model, info = epca.fit(counts, POISSON, 2, size_factors=sizes)
    assert info.noise.imputed
    sparse, _ = epca.fit(scipy.sparse.csr_array(counts), POISSON, 2, size_factors=sizes)
    assert_close(epca.covariance(sparse), epca.covariance(model), 1e-3)
    whitened = epca.homogenize(epca.debias(epca.equalize(counts, POISSON, 2, size_factors=sizes)))
    last = epca.scale(epca.heterogenize(epca.shrink(whitened, 2)))
    assert_close(last.matrix, epca.covariance(model), 0.01)
