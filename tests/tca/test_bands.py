"""Interference bands that scroll over a movie are not its motion."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest

from jcomp import tca, transforms
from jcomp._registration.wave import Wave
from tests.tca.cases import filmed, scene, share_right
from tests.tca.movies import errors

N, SIZE = 50, 30
SHIFTS = transforms.shifts((SIZE, SIZE), 3)
FRAMES, ROWS, COLUMNS = np.indices((N, SIZE, SIZE))
BANDS = {
    "that add": lambda x: x + 4 * np.sin(0.9 * ROWS + 0.2 * COLUMNS + 0.7 * FRAMES),
    "that multiply": lambda x: (x + 4) * (1 + 0.5 * np.sin(0.7 * ROWS + 0.7 * FRAMES)),
    "wider than a frame": lambda x: x + 2 * np.sin(0.17 * ROWS + 1.1 * FRAMES),
}


def jittered(seed, image=None):
    offsets = np.random.default_rng(seed).integers(-2, 3, (N, 2))
    image = scene((48, 48), seed, 1.8) if image is None else image
    return filmed(image, offsets, SIZE, 0.2), offsets


def fitted(movie, rank):
    with warnings.catch_warnings(action="ignore"):
        return tca.fit(movie, SHIFTS, rank)[1]


@pytest.mark.parametrize("slope", [0, 0.25])
def test_the_wave_is_the_one_that_was_planted(slope):
    rng = np.random.default_rng(0)
    still = rng.normal(size=(SIZE, SIZE))
    wave = 2 * np.sin(0.73 * ROWS - 0.31 * COLUMNS + rng.uniform(0, 2 * np.pi, (N, 1, 1)))
    movie = jnp.asarray(still + wave * (1 + slope * still) + rng.normal(0, 0.1, wave.shape))
    found = Wave.of(movie - movie.mean(0, keepdims=True), movie.mean(0), N)
    assert abs(np.exp(1j * found.frequency).real - np.cos([0.73, 0.31])).max() < 0.005
    assert float(found.deviation) == pytest.approx(2**0.5, rel=0.05)
    assert float(found.slope) == pytest.approx(slope, abs=0.02)
    gaps = jnp.where(rng.random((1, SIZE, SIZE)) < 0.2, jnp.nan, movie[:1])
    assert np.nanstd(np.asarray(found.evened(gaps)) - (still + wave[0])) < 0.16


def test_noise_has_no_wave():
    noise = jnp.asarray(np.random.default_rng(0).normal(size=(N, SIZE, SIZE)))
    assert Wave.of(noise, noise.mean(0), N).deviation == 0


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize("bands", BANDS)
def test_a_fit_gives_bands_two_components_and_the_scene_its_shifts(bands):
    for seed in range(2):
        movie, offsets = jittered(seed)
        info = fitted(BANDS[bands](movie), 2)
        assert share_right(np.asarray(info.survey.match.offsets), offsets) == 1


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(3))
def test_shallow_bands_are_not_taken_for_motion_and_deep_ones_are_named(seed):
    movie, offsets = jittered(seed)
    wave = np.sin(0.7 * ROWS + 0.15 * COLUMNS + 0.7 * FRAMES)
    shallow, deep = (fitted((2 + movie) * (1 + x * wave), 2) for x in (0.1, 0.6))
    assert share_right(np.asarray(shallow.survey.match.offsets), offsets) == 1
    assert (shallow.warnings, deep.warnings[0].code) == ([], "scrolling_bands")


@pytest.mark.long
@pytest.mark.slow
def test_spare_components_do_not_make_the_start_that_follows_the_bands_win():
    for seed in range(3):
        movie, offsets = jittered(seed)
        info = fitted(BANDS["that add"](movie)[:24], 8)
        assert share_right(np.asarray(info.survey.match.offsets), offsets[:24]) == 1


@pytest.mark.slow
@pytest.mark.heavy
def test_a_grating_is_registered_as_a_scene():
    rows, columns = np.indices((48, 48))
    movie, offsets = jittered(0, np.sin(0.8 * rows) + 0.3 * np.sin(0.8 * columns))
    assert share_right(np.asarray(fitted(movie, 2).survey.match.offsets), offsets) == 1


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("depth", "codes"), [(0, []), (0.7, ["scrolling_bands"]), (4, ["scrolling_bands"])]
)
def test_a_fit_with_no_components_names_the_bands(depth, codes):
    movie = jittered(0)[0] + depth * np.sin(0.9 * ROWS + 0.2 * COLUMNS + 0.7 * FRAMES)
    assert [warning.code for warning in fitted(movie, 0).warnings] == codes


@pytest.mark.slow
def test_bands_that_multiply_cost_register_no_more_than_those_that_add():
    def error(seed, slope):
        movie, offsets = jittered(seed)
        with warnings.catch_warnings(action="ignore"):
            found = tca.register(movie + 2 * np.sin(0.5 * ROWS + FRAMES) * (1 + slope * movie))
        return errors(found.match.offsets, offsets).std()

    added, multiplied = (np.mean([error(seed, x) for seed in range(3)]) for x in (0, 0.25))
    assert multiplied < 1.5 * added < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["a lattice", "a large cell that blinks"])
def test_register_takes_no_other_wave_for_bands(kind):
    rows, columns = np.indices((48, 48))
    for seed in range(3):
        if kind == "a lattice":
            image = (1 + np.cos(0.9 * rows)) * (2 + np.cos(0.7 * columns)) * 2
        else:
            on = np.random.default_rng(seed).random((N, 1, 1)) < 0.3
            cell = np.exp(-((rows - 26) ** 2 + (columns - 22) ** 2) / 50)
            image = scene((48, 48), seed, 1.8) + 12 * on * cell
        movie, offsets = jittered(seed, image)
        with warnings.catch_warnings(action="ignore"):
            found = tca.register(movie, radius=3)
        assert errors(found.match.offsets, offsets).std() < 0.09
        assert np.std(found.match.gain) < 0.12
