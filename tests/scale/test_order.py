"""A stream must keep its order where sizes or weights go by position, and may shuffle elsewhere."""

import itertools

import numpy as np
import pytest
from scipy import sparse

from jcomp import _data, epca, families, tca, transforms

COUNTS = np.random.default_rng(0).poisson(1.0, (40, 6)).astype(float)
COUNTS[[3, 30]], COUNTS[5, 2] = 0, np.nan
SIZES = np.linspace(1, 2, 40)
SWAPPED = COUNTS[[*range(11), 25, *range(12, 25), 11, *range(26, 40)]]


def read_twice(first, later, extras):
    """Return how many samples each pass gives. Loading itself looks at one batch."""
    passes = itertools.chain([first] * 2, itertools.repeat(later))
    samples = _data.load(lambda: iter(next(passes)), lambda block, _: block, extras)
    return [sum(rows for _, rows in samples.source()) for _ in range(2)]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_two_samples_that_change_places_are_named(form):
    first, later = ([form(part) for part in np.split(x, 4)] for x in (COUNTS, SWAPPED))
    with pytest.raises(ValueError, match="sample 25 of the first pass came as sample 11"):
        read_twice(first, later, {"weights": SIZES})
    assert read_twice(first, later, {"weights": None}) == [40, 40]


def test_other_batches_or_fresh_noise_are_no_change_of_order():
    recut = [sparse.csr_array(COUNTS[:7]), COUNTS[7:].astype(np.float32)]
    noisy = [COUNTS + np.random.default_rng(1).uniform(size=COUNTS.shape)]
    for later in recut, noisy:
        assert read_twice(np.split(COUNTS, 4), later, {"weights": SIZES}) == [40, 40]


def test_both_fits_refuse_a_shuffling_loader():
    loader, _ = shuffling(np.nan_to_num(COUNTS), 2)
    with pytest.raises(ValueError, match="size factors go by position. Turn off shuffling"):
        epca.fit(loader, families.Poisson(), 1, size_factors=SIZES)
    with pytest.raises(ValueError, match="weights go by position"):
        tca.fit(loader, transforms.shifts((6,), 1), 0, weights=SIZES)


def shuffling(data, parts):
    """Return a loader, and the orders that it has given."""
    rng, orders = np.random.default_rng(0), []

    def loader():
        orders.append(rng.permutation(len(data)))
        return iter(np.split(data[orders[-1]], parts))

    return loader, orders


def _numbered(batch):
    return batch.index, batch.values.entries


def test_followed_samples_keep_their_numbers_and_rows_equal_ones_too():
    loader, orders = shuffling(COUNTS, 4)
    samples = _data.load(loader, lambda block, _: block)
    assert samples.follow_shuffles()
    for _ in range(3):
        numbers, values = samples.collect(_numbered)
        assert numbers.tolist() == list(range(40))
        np.testing.assert_array_equal(values, COUNTS[orders[1]])
    taken = samples.take(np.array([7, 33, 0]), _numbered)[1]
    np.testing.assert_array_equal(taken, COUNTS[orders[1][[7, 33, 0]]])


@pytest.mark.slow
def test_epca_mends_the_noise_of_a_shuffling_loader():
    rng = np.random.default_rng(0)
    counts = rng.poisson(5 + 2 * rng.uniform(-1, 1, (400, 1)) * np.sin(np.arange(300))) * 1.0
    counts[:200][rng.uniform(size=(200, 300)) < 0.7] = np.nan
    counts[200:260] += rng.poisson(15, (60, 300)) - rng.integers(0, 6, (60, 300)) - 12
    counts = counts.clip(0)
    (whole, info), (model, _) = (
        epca.fit(data, families.Poisson()) for data in (counts, shuffling(counts, 4)[0])
    )
    assert info.noise.equalized
    np.testing.assert_allclose(model.variances, whole.variances, 1e-2)


@pytest.mark.slow
def test_tca_holds_out_the_same_images_of_a_shuffling_loader():
    rng = np.random.default_rng(0)
    images = rng.normal(size=(80, 1)) * rng.normal(size=30) + rng.normal(0, 0.5, (80, 30))
    loader, orders = shuffling(images, 2)
    _, info = tca.fit(loader, transforms.shifts((30,), 0))
    _, whole = tca.fit(images[orders[1]], transforms.shifts((30,), 0))
    np.testing.assert_allclose(info.candidates.by_rank, whole.candidates.by_rank, 1e-3)
