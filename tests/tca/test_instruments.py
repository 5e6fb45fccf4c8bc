"""What real cameras do to a movie: the default fit is right, or says what is amiss."""

import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jcomp
from jcomp import tca, transforms
from jcomp.tca.model import stack
from tests.common import assert_close
from tests.tca.cases import filmed, found_offsets, scene, share_right

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

N, SIZE = 70, 26
SHIFTS = transforms.shifts((SIZE, SIZE), 3)
SCENE = scene((48, 48), 5, 1.8)
OFFSETS = np.random.default_rng(5).integers(-2, 3, (N, 2))
MOVIE = filmed(SCENE, OFFSETS, SIZE, 0.4)
ROWS, COLUMNS = np.indices((SIZE, SIZE))


@pytest.mark.long
@pytest.mark.parametrize("count", [N, 9])
@pytest.mark.parametrize("seed", range(3))
def test_components_do_not_spoil_the_alignment(count, seed):
    movie, weights = (
        filmed(scene((48, 48), seed, 2), OFFSETS, SIZE, 0.3, seed),
        np.arange(N) < count,
    )
    model, _ = tca.fit(movie, SHIFTS, 2, key=seed, restarts=1, weights=weights)
    assert share_right(found_offsets(model, movie)[:count], OFFSETS[:count]) == 1


def test_the_mean_is_the_aligned_images_and_the_scores_center():
    gains = np.linspace(0.5, 1.5, N)[:, None, None]
    movie = filmed(gains * (SCENE + 3), OFFSETS, SIZE, 0.01)
    model, _ = tca.fit(movie, SHIFTS, 2)
    assert abs(np.mean(tca.scores(model, movie), 0)).max() < 0.05
    assert_close(model.mean[3:-3, 3:-3], tca.align(model, movie, crop=True).mean(0), 5e-3)


def quiet_fit(movie, rank=2, **options):
    """Return the model and the info, and the share of the shifts that are right."""
    with warnings.catch_warnings(action="ignore"):
        model, info = tca.fit(movie.astype("f4"), SHIFTS, rank, **options)
    real = ~np.asarray(info.survey.spoiled)
    return model, info, share_right(np.asarray(info.survey.match.offsets)[real], OFFSETS[real])


def codes(info):
    return [warning.code for warning in info.warnings]


@pytest.mark.parametrize("left", [0.8, 0.3])
def test_a_movie_that_bleaches_is_registered(left):
    fading = np.geomspace(1, left, N)[:, None, None]
    movie = np.random.default_rng(0).poisson(fading * (400 + 50 * filmed(SCENE, OFFSETS, SIZE, 0)))
    _, info, right = quiet_fit(movie)
    assert (right, codes(info)) == (1, [])


def damaged(where, value):
    movie = MOVIE.copy()
    movie[where] = value
    return movie


NOISE = np.random.default_rng(0).normal(size=(SIZE, SIZE))
DAMAGE = {
    "hot": (damaged(np.s_[:, 7, 20], 3e4), {"stuck": [7 * SIZE + 20]}),
    "stuck": (damaged(np.s_[:, 7, 20], 6), {"stuck": [7 * SIZE + 20]}),
    "column": (damaged(np.s_[:, :, 3], 90), {"stuck": list(range(3, SIZE**2, SIZE))}),
    "rays": (damaged(([4, 50], [3, 9], [11, 2]), 1e5), {"rays": [4, 50]}),
    "saturated": (damaged(13, 65535), {"spoiled": [13]}),
    "blank": (damaged(np.s_[:2], 0), {"spoiled": [0, 1]}),
    "static": (damaged(30, NOISE), {"spoiled": [30]}),
    "loud": (damaged(30, 9 * NOISE), {"spoiled": [30]}),
    "gaps": (damaged(np.random.default_rng(1).random(MOVIE.shape) < 0.3, np.nan), {}),
    "halves": (damaged(np.s_[::2, :14], np.nan), {}),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_sets_neither_the_scale_nor_the_poses(name, tmp_path):
    movie, expected = DAMAGE[name]
    model, info, right = quiet_fit(movie)
    assert right == 1
    for field in "stuck", "rays", "spoiled":
        assert np.flatnonzero(getattr(info.survey, field)).tolist() == expected.get(field, [])
    named = {"stuck": "stuck_pixels", "spoiled": "spoiled_images"}
    assert codes(info) == [named[field] for field in expected if field in named]
    jcomp.save(tmp_path / "model.npz", model)
    errors = tca.denoise(jcomp.load(tmp_path / "model.npz"), movie) - filmed(
        SCENE, OFFSETS, SIZE, 0
    )
    assert np.std(errors[~info.survey.spoiled][:, ~info.survey.stuck]) < 0.1


def test_eager_jitted_and_streamed_fits_agree_on_damaged_data():
    movie = damaged(np.s_[:, 7, 20], 300)
    movie[30], movie[4, 3, 11], movie[9, :5] = 3 * NOISE, 1e4, np.nan
    options = {"restarts": 1, "steps": 22, "tol": 0}
    jitted = jax.jit(lambda x: tca.fit(x, SHIFTS, 0, **options)[0])(movie)
    eager, streamed = (quiet_fit(movie, 0, batch_size=n, **options)[0] for n in (None, 32))
    for other in jitted, streamed:
        assert_close(other.mean, eager.mean, 1e-3)
        assert_close(tca.log_prob(other, movie), tca.log_prob(eager, movie), 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_one_bright_star_among_faint_ones_is_registered_and_kept(seed):
    stars = np.zeros((48, 48))
    stars[*np.random.default_rng(seed).integers(15, 33, (2, 7))] = [20] * 6 + [400]
    model, _, right = quiet_fit(movie := filmed(stars, OFFSETS, SIZE, 1))
    assert right == 1
    assert model.mean.max() == pytest.approx(400, rel=0.01)
    assert_close(tca.align(model, movie).max((1, 2)), movie.max((1, 2)), 1e-5)


def test_blinks_neither_move_the_frames_nor_are_erased():
    movie = damaged((np.arange(N), *np.random.default_rng(2).integers(4, 22, (2, 2, N))), 25)
    model, _, right = quiet_fit(movie)
    assert right == 1
    assert (
        (abs(tca.align(model, movie) - 25) < 1e-3).sum((1, 2)) == (movie == 25).sum((1, 2))
    ).all()


def test_a_few_noisy_frames_are_not_held_in_place_by_their_own_noise():
    errors = []
    for seed in range(3):
        movie = filmed(scene((48, 48), seed), OFFSETS, SIZE, 1.5, seed)
        match = quiet_fit(movie, 0, weights=np.arange(N) < 10)[1].survey.match
        errors.append(np.std((match.offsets - OFFSETS)[:10], 0).mean())
    assert np.mean(errors) < 0.25  # as measured, they are 1.4 pixels apart


def test_fitted_and_new_images_are_scored_on_one_scale():
    factors = np.random.default_rng(0).normal(0, 0.1, (2, N, 1, 1))
    mode = np.random.default_rng(1).normal(size=(48, 48))
    old, new = (filmed(2 * SCENE + x * mode, OFFSETS, SIZE, 0.7, k) for k, x in enumerate(factors))
    model = quiet_fit(old, 1)[0]
    plain, corrected = (tca.scores(model, old, in_sample=flag) for flag in (False, True))
    slope = np.polyfit(factors[1].ravel(), tca.scores(model, new)[:, 0], 1)[0]
    ratios = [np.polyfit(factors[0].ravel(), x[:, 0], 1)[0] / slope for x in (plain, corrected)]
    assert ratios[0] > 1.4
    assert ratios[1] == pytest.approx(1, abs=0.2)


def test_the_thin_lines_of_a_still_scene_are_not_taken_for_stuck_pixels():
    lines = 8.0 * ((ROWS == 5) & (COLUMNS > 9) | (COLUMNS == 4))
    model, _ = tca.fit(filmed(lines, 0 * OFFSETS, SIZE, 0.4), SHIFTS, 2, restarts=1)
    assert_close(model.mean[3:-3, 3:-3], lines, 0.05)


def test_a_scene_of_points_is_not_taken_for_rays():
    stars = 30.0 * (np.random.default_rng(0).random((48, 48)) < 0.02)
    movie = filmed(stars, OFFSETS, SIZE, 0.4)
    model, _ = tca.fit(movie, SHIFTS, 2, restarts=1)
    assert share_right(found_offsets(model, movie), OFFSETS) == 1
    assert tca.denoise(model, movie).max() == pytest.approx(30, rel=0.05)


PATTERNS = {
    "glow": 12 * np.exp(-((ROWS - 5) ** 2 + (COLUMNS - 18) ** 2) / 120),
    "weaker glow": 7 * np.exp(-((ROWS - 12) ** 2 + (COLUMNS - 12) ** 2) / 150),
    "stripes": 6 * np.random.default_rng(1).normal(size=SIZE)[COLUMNS],
    "dust": -9.0 * (scene((SIZE, SIZE), 2) > 1.2),
    "pixels": 0.6 * NOISE,
}


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("background", [None, True])
def test_a_pattern_on_the_sensor_is_learned_and_removed_only_on_request(name, background):
    pattern = PATTERNS[name]
    model, info, right = quiet_fit(movie := MOVIE + pattern, background=background)
    assert (right, codes(info)) == (1, [])
    assert np.std(model.background - pattern) < 0.3
    assert np.std(tca.denoise(model, movie) - (pattern + filmed(SCENE, OFFSETS, SIZE, 0))) < 0.15
    down, across = 3 - np.asarray(info.survey.match.offsets[0], int)
    moved_back = tca.align(model, movie)[0, down : down + SIZE, across : across + SIZE]
    assert_close(moved_back, movie[0] - (model.background if background else 0), 1e-4)


def test_pixels_offsets_hide_no_copy_of_a_smooth_scene_that_would_stretch_the_shifts():
    for seed in range(20):
        rng = np.random.default_rng([31, seed])
        drift, pattern = rng.integers(-2, 3, (N, 2)), rng.normal(0, 1.5, (SIZE, SIZE))
        movie = filmed(scene((48, 48), 50 + seed, 2.5), drift, SIZE, 0.2) + pattern.astype("f4")
        assert share_right(found_offsets(quiet_fit(movie)[0], movie), drift) == 1


@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_pattern_thirty_times_as_strong_as_the_scene_does_not_hold_it_still(width):
    _, info, right = quiet_fit(MOVIE + 30 * scene((SIZE, SIZE), 40 + width, width))
    assert (right, codes(info)) == (1, [])


@pytest.mark.parametrize("seed", range(4))
def test_stripes_fifty_times_as_strong_hide_neither_the_motion_nor_the_noise(seed):
    model, _, right = quiet_fit(MOVIE + 50 * np.random.default_rng(seed).normal(size=SIZE)[COLUMNS])
    assert right == 1
    assert np.sqrt(np.median(model.latent_var) + model.noise_var.mean()) == pytest.approx(0.4, 0.1)


def test_without_a_pattern_none_is_learned_and_one_that_is_left_out_is_named():
    assert not quiet_fit(MOVIE)[0].background.any()
    assert "sensor_pattern" in codes(quiet_fit(MOVIE + 0.2 * NOISE, background=False)[1])


def test_a_drift_of_fractions_of_a_pixel_is_not_magnified():
    drift = np.random.default_rng(0).normal(0, 0.5, (N, 2))
    found = quiet_fit(filmed(SCENE, drift, SIZE, 0.05))[1].survey.match.offsets
    assert np.std(found - drift, 0).max() < 0.4  # rounding alone gives 0.29


def test_images_that_are_aligned_already_get_no_advice():
    varying = SCENE + np.random.default_rng(0).normal(size=(N, 1, 1)) * scene((48, 48), 6) / 2
    _, info = tca.fit(filmed(varying, 0 * OFFSETS, SIZE, 0.4), SHIFTS, 2)
    assert (info.survey.pinned, info.survey.background_gain) == (1, 0)


@pytest.mark.parametrize(
    ("movie", "options", "message"),
    [
        (MOVIE, {"steps": 1}, "not converged after 1 steps. Set steps"),
        (
            filmed(SCENE, np.random.default_rng(0).integers(-5, 6, (N, 2)), SIZE, 0.4),
            {},
            "pile up at the edge.*radius",
        ),
        (filmed(SCENE / 30, OFFSETS, SIZE, 1), {}, "too little signal"),
    ],
    ids=["steps", "edge", "faint"],
)
def test_warnings_name_what_is_amiss(movie, options, message):
    with pytest.warns(UserWarning, match=r"\w") as caught:
        _, info = tca.fit(movie, SHIFTS, 2, **{"restarts": 1} | options)
    assert [str(each.message) for each in caught] == info.warnings
    assert re.search(message, "\n".join(info.warnings))


def test_a_result_that_only_one_of_three_restarts_found_is_named():
    info = quiet_fit(MOVIE, restarts=3)[1]
    assert codes(info) == []
    assert codes(info.replace(restarts=info.restarts.at[1].add(20))) == ["restarts_disagree"]


def test_an_empty_cluster_is_named():
    model, _ = tca.fit(MOVIE, SHIFTS, 0)
    start = stack([model, model.replace(mean=model.mean + 50)], jnp.zeros(2))
    with pytest.warns(UserWarning, match="1 of the 2 clusters is empty"):
        tca.fit(MOVIE, SHIFTS, 0, clusters=2, start=start)


def test_large_images_run_by_fft_with_a_mask_and_from_a_stream():
    offsets = np.random.default_rng(0).integers(-9, 10, (12, 2))
    movie, mask = filmed(scene((128, 128)), offsets, 90, 1), np.ones((90, 90), bool)
    mask[20:35, 50:] = False
    movie[:, ~mask] = np.nan
    shifts = transforms.shifts((90, 90), 11)
    model, info = tca.fit(movie, shifts, 1, mask=mask, batch_size=4, restarts=1)
    assert (info.backend, model.transforms.table) == ("fft", None)
    assert share_right(found_offsets(model, movie), offsets) == 1
