"""Continuous poses, against images that SciPy has moved by known amounts."""

import jax
import numpy as np
import pytest
from scipy import ndimage

import jcomp
from jcomp import tca, transforms
from tests.common import assert_close, assert_matches_differences
from tests.tca.cases import filmed, scene

pytestmark = pytest.mark.slow

SIZE = 32
SHIFTS = transforms.shifts((SIZE, SIZE), 3)
RNG = np.random.default_rng(3)
OFFSETS, FACTORS = RNG.uniform(-2.4, 2.4, (80, 2)), RNG.normal(0, 0.3, 80)
LATENTS = scene((48, 48), 3, 1.2) + FACTORS[:, None, None] * scene((48, 48), 4)
MOVIE = filmed(LATENTS, OFFSETS, SIZE, 0.1)
OLD, NEW = np.s_[:40], np.s_[40:]


@pytest.fixture(scope="module")
def model():
    return tca.fit(MOVIE[OLD], SHIFTS, 1, refine=True)[0]


def test_new_images_get_their_offsets_and_factors_from_a_saved_model(model, tmp_path):
    jcomp.save(tmp_path / "model.npz", model)
    saved = jcomp.load(tmp_path / "model.npz")
    match = tca.match(saved, MOVIE[NEW])
    assert np.std(match.offsets - OFFSETS[NEW], axis=0).max() < 0.012
    assert abs(np.corrcoef(match.factors[:, 0], FACTORS[NEW])[0, 1]) > 0.999
    assert np.std(tca.denoise(saved, MOVIE[NEW]) - filmed(LATENTS, OFFSETS, SIZE, 0)[NEW]) < 0.04


def test_aligning_neither_blurs_nor_rings_at_the_edge(model):
    common = np.mean(OFFSETS[NEW] - tca.match(model, MOVIE[NEW]).offsets, axis=0)
    truth = filmed(LATENTS[NEW], np.tile(common, (40, 1)), SIZE, 0)
    aligned = np.asarray(tca.align(model, filmed(LATENTS, OFFSETS, SIZE, 0)[NEW], crop=True))
    assert np.diff(aligned).std() == pytest.approx(np.diff(truth).std(), rel=0.01)
    assert abs(aligned - truth).max() < 0.35


@pytest.mark.long
@pytest.mark.parametrize("how", ["stream", "jit"])
def test_streams_and_jit_agree(model, how):
    if how == "stream":
        other, _ = tca.fit(MOVIE[OLD], SHIFTS, 1, refine=True, batch_size=20)
    else:
        other = jax.jit(lambda x: tca.fit(x, SHIFTS, 1, refine=True)[0])(MOVIE[OLD])
    assert_close(tca.match(other, MOVIE[NEW]).offsets, tca.match(model, MOVIE[NEW]).offsets, 1e-3)


@pytest.mark.long
def test_gradients_flow_through_refined_poses(x64):
    offsets = np.array([[-0.3], [0.8], [0.1], [-1.2], [0.35], [1.3]])
    signals = filmed(scene((40,), 0, 2), offsets, 24, 0.05).astype(float)
    start = tca.init(signals, transforms.shifts((24,), 2), 0)

    def loss(point):
        options = {"refine": True, "start": start, "steps": 2, "tol": 0}
        fitted, _ = tca.fit(point["fitted"], start.transforms, 0, **options)
        return (tca.match(fitted, point["new"]).offsets ** 2).sum()

    assert_matches_differences(loss, {"fitted": signals, "new": signals[::-1]}, step=1e-6, tol=1e-4)


@pytest.mark.long
def test_angles_are_found_between_the_members():
    rng, image = np.random.default_rng(0), scene((64, 64), 1, 2)
    angles, offsets = rng.uniform(-14, 14, 30), rng.uniform(-1.4, 1.4, (30, 2))
    turned = np.stack([ndimage.rotate(image, angle, reshape=False, order=5) for angle in angles])
    images = filmed(turned, offsets, SIZE, 0.1)
    turns = transforms.rotations((SIZE, SIZE), range(-20, 21, 10))
    poses = transforms.product(turns, transforms.shifts((SIZE, SIZE), 2))
    match = tca.match(tca.fit(images, poses, 0, refine=True)[0], images)
    assert np.std(match.angles - angles) < 0.1
    # The latent image has a place of its own, which turns with it.
    cos, sin = np.cos(np.radians(angles)), np.sin(np.radians(angles))
    design = np.stack([np.c_[cos, -sin], np.c_[sin, cos]], 1).reshape(-1, 2)
    errors = np.ravel(match.offsets - offsets)
    assert np.std(errors - design @ np.linalg.lstsq(design, errors)[0]) < 0.02


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("shape", "knots"), [((200,), 6), ((36, 36), (3, 4)), ((12, 12, 12), 2)], ids=["1", "2", "3"]
)
@pytest.mark.long
def test_a_smooth_warp_is_undone(shape, knots):
    rng, d = np.random.default_rng(0), len(shape)
    image, grid = scene(np.add(shape, 16), 0, 2), np.indices(shape)
    along = grid / np.reshape(shape, (d, *[1] * d)) - 0.5
    terms = np.concatenate([along, along**2]) if d < 3 else along
    places = grid + 8 + np.tensordot(rng.normal(0, 1.5, (12, d, len(terms))), terms, 1)
    images = np.stack([ndimage.map_coordinates(image, each, mode="grid-wrap") for each in places])
    images = (images + rng.normal(0, 0.02, images.shape)).astype("f4")
    model, _ = tca.fit(images, transforms.shifts(shape, 1), 0, knots=knots, restarts=1)
    aligned = np.asarray(tca.align(model, images, crop=True))
    assert images.std(0).mean() > 0.09
    assert aligned.std(0).mean() < 0.035
    assert aligned.std() == pytest.approx(images.std(), rel=0.1)


@pytest.mark.realdata
@pytest.mark.heavy
@pytest.mark.long
def test_five_real_frames_converge_and_their_scores_center(data_dir):
    frames = jcomp.io.read(data_dir / "imaging/pc12-unreg.tif").values
    model, info = tca.fit(frames, transforms.shifts(frames.shape[1:], 12), 1, refine=True)
    assert not info.warnings
    assert abs(tca.scores(model, frames).mean()) < 0.1
    assert tca.align(model, frames, crop=True).std(0).mean() < 0.7 * frames.std(0).mean()


def test_a_small_jitter_is_not_taken_for_a_pattern_and_a_larger_one():
    jitter = np.random.default_rng(1).normal(0, 0.15, (40, 2))
    model, info = tca.fit(filmed(scene((48, 48), 2, 2), jitter, SIZE, 0.03), SHIFTS, 1, refine=True)
    assert np.std(info.survey.match.offsets - jitter, axis=0).max() < 0.015
    assert model.background.std() < 0.03


@pytest.mark.long
def test_a_background_and_a_mask_go_with_refined_poses():
    mask = np.ones((SIZE, SIZE), bool)
    mask[5:9, 20:26] = False
    movie = np.where(mask, MOVIE + 8 * scene((SIZE, SIZE), 9, 4), np.nan).astype("f4")
    model, _ = tca.fit(movie, SHIFTS, 1, refine=True, background=True, mask=mask)
    assert np.std(tca.match(model, movie).offsets - OFFSETS, axis=0).max() < 0.03
