"""The rank and the clusters are chosen, and a start may have another form."""

import jax
import numpy as np
import pytest

from jcomp import tca, transforms
from tests.tca.cases import filmed, found_offsets, scene, share_right

pytestmark = pytest.mark.slow

N, SIZE = 150, 14
SHIFTS = transforms.shifts((SIZE, SIZE), 1)
OFFSETS = np.random.default_rng(1).integers(-1, 2, (N, 2))
FIELDS = np.stack([scene((20, 20), seed, 1) for seed in range(16)])


def planted(rank, clusters=1):
    factors = np.random.default_rng(rank).normal(0, 0.3, (N, rank))
    latents = FIELDS[-1 - np.arange(N) % clusters] + np.tensordot(factors, FIELDS[:rank], 1)
    return filmed(latents, OFFSETS, SIZE, 0.3, rank)


@pytest.mark.parametrize("rank", [0, 3, 10])
def test_the_rank_is_chosen(rank):
    model, info = tca.fit(planted(rank), SHIFTS)
    tried = info.candidates
    assert model.rank == tried.chosen_rank == rank
    assert tried.ranks.tolist() == list(range(17 if rank > 8 else 9))
    assert (np.diff(tried.by_rank)[:rank] > 1).all()
    assert not info.warnings


@pytest.mark.long
def test_under_jit_the_spare_components_are_0():
    model, info = jax.jit(lambda x: tca.fit(x, SHIFTS, restarts=1))(planted(3))
    assert info.candidates.chosen_rank == 3
    assert (abs(model.loadings).max((1, 2)) > 0).tolist() == [True] * 3 + [False] * 5


@pytest.mark.parametrize(("rank", "clusters", "given"), [(0, 1, 0), (0, 5, 0), (1, 3, None)])
@pytest.mark.long
def test_the_clusters_are_chosen_though_they_come_in_turn(rank, clusters, given):
    images = planted(rank, clusters)
    mixture, info = tca.fit(images, SHIFTS, given, clusters="auto")
    assert (
        (len(mixture), mixture.rank) == (info.candidates.chosen_clusters, rank) == (clusters, rank)
    )
    labels = np.asarray(tca.predict(mixture, images)).reshape(-1, clusters)
    assert (labels == labels[0]).all()


@pytest.mark.long
def test_a_start_may_have_another_rank_and_other_poses():
    images = planted(3)
    best = float(tca.fit(images, SHIFTS, 3)[1].log_likelihood[-1])
    wide, _ = tca.fit(images, transforms.shifts((SIZE, SIZE), 2), 1)
    for start in wide, tca.fit(images, SHIFTS, 8)[0]:
        model, info = tca.fit(images, SHIFTS, 3, start=start)
        assert share_right(found_offsets(model, images), OFFSETS) == 1
        assert info.log_likelihood[-1] == pytest.approx(best, abs=0.1)
