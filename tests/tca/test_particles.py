"""Mixtures under every turn and shift: unequal classes, junk, and what the search leaves out."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from examples import particles
from jcomp import tca, transforms
from tests.common import assert_close
from tests.tca.cases import random_model

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

SIZE = 28  # just large enough for the search to leave out fine detail
SHAPE = SIZE, SIZE
POSES = transforms.product(
    transforms.rotations(SHAPE, range(0, 360, 15)), transforms.shifts(SHAPE, 4)
)


def molecule():
    volume = np.zeros((SIZE,) * 3)
    volume[*np.random.default_rng(0).integers(7, 21, (3, 14))] = 1
    return ndimage.gaussian_filter(volume, 1.3)


@pytest.fixture(scope="module")
def made():
    return particles.simulate(molecule(), 0, 0.5, 320, SIZE, (0.55, 0.22, 0.08))


@pytest.fixture(scope="module")
def fitted(made):
    mixture, info = tca.fit(made.images, POSES, 0, clusters=3, refine=True)
    return mixture, info, tca.match(mixture, made.images)


def test_unequal_classes_are_sorted_and_junk_takes_none(made, fitted):
    _, info, match = fitted
    figures = particles.judge(match.cluster, match.angles, made)
    assert info.backend == "bank"
    assert figures["sorted, %"] == 100
    assert figures["angle error"] < 1.5  # the members alone would give 3.75
    np.testing.assert_array_equal(match.outlier > 0.5, made.views < 0)


def test_the_search_finds_what_the_exact_table_finds_and_says_what_it_drops(made, fitted):
    mixture, info, match = fitted
    table = mixture.replace(refine=False, transforms=POSES.replace(layout="table"))
    real = made.views >= 0
    exact = np.asarray(tca.posterior(table, made.images).responsibilities)
    own = exact[np.arange(len(real)), match.cluster]
    turns = (np.asarray(POSES.angles)[None] - np.asarray(match.angles)[:, None] + 180) % 360 - 180
    moves = np.asarray(POSES.offsets)[None] - np.asarray(match.offsets)[:, None]
    near = (abs(turns) < 15) & (abs(moves).max(2) < 1.5)
    assert (own * near).sum(1)[real].min() > 0.99
    assert info.survey.dropped < 0.01


def test_a_stream_gives_the_statistics_of_the_array(made, fitted):
    mixture = fitted[0].replace(refine=False)
    streamed = tca.e_step(mixture, lambda: np.array_split(made.images, 2))
    for found, expected in zip(
        *map(jax.tree.leaves, (streamed, tca.e_step(mixture, made.images))), strict=True
    ):
        assert_close(found, expected, 1e-4)


@pytest.mark.long
def test_a_symmetric_object_has_its_dropped_poses_counted():
    rng, bar = np.random.default_rng(0), np.zeros((12, 12))
    bar[5:7, 2:10] = 1
    bar = ndimage.gaussian_filter(bar, 0.7)
    images = np.stack([np.rot90(bar, k) for k in rng.integers(4, size=30)])
    images += rng.normal(0, 0.1, images.shape)
    images = np.concatenate([images, images[:, ::-1, ::-1]])  # so that their mean is symmetric too
    turns = transforms.rotations((12, 12), [0, 90, 180, 270])
    start = random_model(turns, np.float32, 0, scalar_noise=True).replace(
        mean=bar.astype("f4"), latent_var=np.ones_like(bar), log_prior=np.zeros(4)
    )
    with pytest.warns(UserWarning, match="poses are ambiguous"):
        _, info = tca.fit(images, turns, 0, refine=True, start=start, steps=1, tol=0)
    assert info.survey.dropped == pytest.approx(0.5, abs=0.05)
