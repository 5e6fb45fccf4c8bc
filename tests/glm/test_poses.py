"""Fits with poses find the poses, the classes and the components that were planted."""

import warnings

import numpy as np
import pytest

from jcomp import glm, transforms
from tests.common import assert_close, assert_repeated
from tests.glm.cases import POISSON, SHIFTS, N, assert_never_falls, error, frames, scene

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow
SHAPE = SHIFTS.shape


def still(poses, photons, seed=0):
    rng = np.random.default_rng(seed)
    latent = scene(rng, poses.latent_shape)
    return frames(rng, np.tile(latent, (N, 1, 1)), poses, photons)


@pytest.mark.parametrize("photons", [100, 1e5])
def test_shifts_and_fluxes_are_found(photons):
    counts, rates, members = still(SHIFTS, photons)
    model, info = glm.fit(counts, POISSON, 0, transforms=SHIFTS)
    assert_never_falls(info)
    assert np.mean(info.survey.match.index == members) > 0.98
    assert model.flux_shape == pytest.approx(10, rel=0.3)
    assert error(glm.denoise(model, counts), rates) < 0.03

    aligned, offsets = np.asarray(glm.align(model, counts, crop=True)), SHIFTS.offsets[members[0]]
    assert_close(aligned[0, 1:-1, 1:-1], np.roll(counts[0], -offsets, (0, 1))[1:-1, 1:-1], 1e-6)
    drawn = np.asarray(glm.sample(model, 4000, key=0))
    assert_close(drawn.mean(0), counts.mean(0), 0.15)
    assert drawn.sum((1, 2)).std() == pytest.approx(counts.sum((1, 2)).std(), rel=0.15)


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: transforms.shifts(SHAPE, None, "wrap"),
        lambda: transforms.product(transforms.flips(SHAPE, 1), SHIFTS),
        lambda: transforms.rotations(SHAPE, range(0, 360, 90)),
        lambda: transforms.shifts(SHAPE, 1, "zero"),
    ],
    ids=["cyclic", "flips", "turns", "zero"],
)
def test_other_sets(make):
    counts, rates, _ = still(poses := make(), 200)
    model, info = glm.fit(counts, POISSON, 0, transforms=poses)
    assert_never_falls(info)
    assert error(glm.denoise(model, counts) + 1e-3, rates + 1e-3) < 0.04


def test_hot_and_dead_pixels_do_not_hold_the_frames_in_place():
    counts, _, members = still(SHIFTS, 100)
    bright = np.unravel_index(counts.sum(0).argmax(), SHAPE)
    counts[:, 1, 8], counts[:, *bright] = np.random.default_rng(1).poisson(40, N), 0
    with pytest.warns(UserWarning, match=r"stuck, dead.*\[1, 8\]"):
        _, info = glm.fit(counts, POISSON, 0, transforms=SHIFTS)
    assert info.survey.faulty.sum() == 2
    assert np.mean(info.survey.match.index == members) > 0.97


def test_frames_without_a_scene_and_frames_beyond_the_set_are_reported():
    with pytest.warns(UserWarning, match="too little signal to register"):
        glm.fit(np.random.default_rng(0).poisson(1, (N, *SHAPE)), POISSON, 0, transforms=SHIFTS)
    counts, _, _ = still(transforms.shifts(SHAPE, 3), 100)
    with pytest.warns(UserWarning, match="pile up|overdispersed") as caught:
        glm.fit(counts, POISSON, 0, transforms=SHIFTS)
    assert any("pile up" in str(each.message) for each in caught)


@slow
@pytest.mark.parametrize("seed", range(3))
def test_unequal_classes_are_sorted(seed):
    rng, kinds = np.random.default_rng(seed), np.repeat([0, 1, 2], [130, 50, 20])
    latents = np.array([scene(rng, SHIFTS.latent_shape) for _ in range(3)])
    counts, rates, _ = frames(rng, latents[kinds], SHIFTS, 150)
    model, info = glm.fit(counts, POISSON, 0, transforms=SHIFTS, clusters=3)
    assert_never_falls(info)
    assert len(set(zip(np.asarray(glm.predict(model, counts)), kinds, strict=True))) == 3
    assert_close(np.sort(np.exp(model.log_weights)), [0.1, 0.25, 0.65], 0.02)
    assert error(glm.denoise(model, counts), rates) < 0.05


@slow
def test_clusters_need_no_poses():
    rng, kinds = np.random.default_rng(0), np.arange(N) % 3
    counts = rng.poisson(rng.lognormal(0, 1, (3, 40))[kinds])
    model, _ = glm.fit(counts, POISSON, 0, clusters=3)
    assert len(set(zip(np.asarray(glm.predict(model, counts)), kinds, strict=True))) == 3


@slow
@pytest.mark.long
@pytest.mark.parametrize("photons", [300, 30_000])
def test_a_blinking_spot_is_the_one_component_beside_a_covariate(photons):
    rng, pixels = np.random.default_rng(0), np.indices(SHIFTS.latent_shape)
    blinks, dose = rng.normal(size=(2, N, 1, 1))
    logs = 0.8 * blinks * np.exp(-((pixels - 5) ** 2).sum(0) / 6) + 0.05 * dose * (pixels[0] - 6)
    counts, rates, members = frames(rng, scene(rng, logs.shape[1:]) * np.exp(logs), SHIFTS, photons)
    model, info = glm.fit(counts, POISSON, transforms=SHIFTS, covariates=dose[:, 0])
    assert_never_falls(info)
    assert model.rank == 1
    assert np.mean(info.survey.match.index == members) > 0.98
    assert abs(np.corrcoef(info.survey.match.factors[:, 0], blinks.ravel())[0, 1]) > 0.9
    assert error(glm.denoise(model, counts, covariates=dose[:, 0]), rates) < 0.06


@slow
@pytest.mark.long
def test_a_start_with_clusters_resumes():
    (counts, _, _), seen = still(SHIFTS, 100), []
    options = {"transforms": SHIFTS, "clusters": 2, "steps": 2, "tol": 0, "restarts": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jcomp._base.checks.announce", lambda info: None)
        whole = glm.fit(counts, POISSON, 1, checkpoint=seen.append, **options)
        for progress in seen[10], seen[60], seen[-1]:
            resumed = glm.fit(counts, POISSON, 1, resume=progress, **options)
            assert_repeated(resumed, whole)


@slow
@pytest.mark.parametrize("kind", ["line", "volume", "matrices"])
def test_sets_on_other_axes_and_without_maps(kind):
    rng = np.random.default_rng(0)
    poses = {
        "line": lambda: transforms.shifts((40,), 3),
        "volume": lambda: transforms.shifts((5, 5, 3), (1, 1, 0)),
        "matrices": lambda: transforms.from_matrices([np.eye(30), np.eye(30)[::-1]], (30,)),
    }[kind]()
    latent = rng.lognormal(0, 0.6, poses.latent_shape)
    counts, rates, _ = frames(rng, np.array([latent] * N), poses, 500)
    model, _ = glm.fit(counts, POISSON, 0, transforms=poses)
    assert error(glm.denoise(model, counts), rates) < 0.07


@slow
@pytest.mark.long
@pytest.mark.parametrize("photons", [60, 5000])
def test_every_field_of_stars_is_registered(photons, recwarn):
    poses = transforms.shifts((16, 16), 2)
    for rng in map(np.random.default_rng, range(16)):
        stars = np.full(poses.latent_shape, 0.02)
        stars[*rng.integers(1, 19, (2, 6))] = stars[*rng.integers(4, 16, (2, 2))] = 8
        counts, _, members = frames(rng, np.array([stars] * 400), poses, photons)
        _, info = glm.fit(counts, POISSON, 0, transforms=poses)
        assert np.mean(info.survey.match.index == members) > 0.95


@pytest.mark.parametrize("rank", [0, pytest.param(1, marks=slow)])
def test_nan_is_missing(rank):
    counts, rates, members = still(SHIFTS, 300)
    gaps = np.random.default_rng(1).random(counts.shape) < 0.2
    gaps[:50, :4] = True
    model, info = glm.fit(holed := np.where(gaps, np.nan, counts), POISSON, rank, transforms=SHIFTS)
    assert_never_falls(info)
    assert np.mean(info.survey.match.index == members) > 0.98
    assert error(np.asarray(glm.denoise(model, holed))[gaps], rates[gaps]) < 0.05
    assert_close(glm.align(model, holed).mean(0), glm.align(model, counts).mean(0), 0.03)


def with_rays(counts, hit, height):
    """Add a track of three pixels to so many frames. Return the frames, and where the rays are."""
    rng, rays = np.random.default_rng(1), np.zeros(counts.shape, bool)
    for frame in rng.permutation(len(counts))[:hit]:
        row, column = rng.integers(np.subtract(SHAPE, [0, 2]))
        rays[frame, row, column : column + 3] = True
    return counts + height * rays, rays


@pytest.mark.parametrize(("hit", "height"), [(1, 60000), (N // 3, 900), (N // 8, 100)])
def test_cosmic_rays_count_as_missing(hit, height):
    clean, rates, members = still(SHIFTS, 100)
    counts, rays = with_rays(clean, hit, height)
    with pytest.warns(UserWarning, match=f"treated {rays.sum()} counts as missing"):
        model, info = glm.fit(counts, POISSON, 0, transforms=SHIFTS)
    assert_never_falls(info)
    assert info.survey.outliers == rays.sum()
    assert np.mean(info.survey.match.index == members) > 0.98
    assert error(glm.denoise(model, counts), rates) < 0.03
    assert glm.align(model, counts).max() <= clean.max()
    if hit == 1:
        gaps = np.where(rays, np.nan, counts)
        assert_close(glm.log_prob(model, counts), glm.log_prob(model, gaps), 1e-5)


def test_a_star_of_one_pixel_is_not_a_ray():
    rng = np.random.default_rng(2)
    latent = scene(rng, SHIFTS.latent_shape)
    latent[5, 5] += 5
    counts, rates, _ = frames(rng, np.tile(latent, (N, 1, 1)), SHIFTS, 1000)
    with warnings.catch_warnings(action="ignore"):
        model, info = glm.fit(counts, POISSON, 0, transforms=SHIFTS)
    assert info.survey.outliers == 0
    assert error(glm.denoise(model, counts), rates) < 0.03


@slow
def test_an_emitter_of_one_pixel_that_blinks_is_not_a_ray_nor_is_a_peak_among_gaps():
    rng = np.random.default_rng(3)
    latents = np.tile(scene(rng, SHIFTS.latent_shape), (N, 1, 1))
    latents[rng.random(N) < 0.2, 5, 6] += 30
    counts, rates, _ = frames(rng, latents, SHIFTS, 1000)
    model, info = glm.fit(counts, POISSON, 0, transforms=SHIFTS, clusters=2)
    assert info.survey.outliers == 0
    assert error(glm.denoise(model, counts), rates) < 0.05

    counts = still(SHIFTS, 1e4)[0]
    model = glm.fit(counts, POISSON, 0, transforms=SHIFTS)[0]
    gaps = np.where(counts < np.quantile(counts, 0.97, (1, 2), keepdims=True), np.nan, counts)
    assert_close(glm.log_prob(model, gaps), glm.log_prob(model.replace(ceiling=None), gaps), 1e-4)
