"""Each device of the annealing schedule is needed: without it, a fit that was right goes wrong."""

import warnings

import numpy as np
import pytest
from scipy import ndimage

from jcomp import tca, transforms
from jcomp.tca.schedule import PLAIN, Schedule
from jcomp_experiments.pyramid.recovery import positions
from jcomp_experiments.pyramid.scene import Scenes
from tests.tca.cases import filmed, scene, share_right

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

N, SIZE = 50, 30
SHIFTS = transforms.shifts((SIZE, SIZE), 3)


def registered(latents, noise, seed, low=-2, high=2):
    offsets = np.random.default_rng(seed).integers(low, high + 1, (N, 2))
    with warnings.catch_warnings(action="ignore"):
        info = tca.fit(filmed(latents, offsets, SIZE, noise, seed), SHIFTS, 0)[1]
    return share_right(np.asarray(info.survey.match.offsets), offsets)


def bright_star(seed):
    stars = np.zeros((48, 48))
    stars[*np.random.default_rng(seed).integers(15, 33, (2, 6))] = [60] * 5 + [600]
    return registered(stars, 1, seed)


def wide_blinks(seed):
    places = np.random.default_rng(seed).integers(14, 34, (2, 2, N, 1, 1))
    rows, columns = np.indices((48, 48))
    blinks = np.exp(-((rows - places[0]) ** 2 + (columns - places[1]) ** 2) / 2).sum(0)
    return registered(scene((48, 48), seed, 2.5) + 22 * blinks, 0.75, seed)


def heavy_noise(seed):
    return registered(scene((48, 48), seed, 1.8), 4, seed)


def whole_range(seed):
    return registered(scene((48, 48), seed, 1.8), 0.4, seed, -3, 3)


def pyramid(seed):
    scenes = Scenes.draw(144, 0.02, np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):
        model, _ = tca.fit(scenes.images, transforms.shifts((9, 9), None, "wrap"), 3)
    return positions(model, scenes)[0]


@pytest.mark.parametrize(
    ("device", "case", "least", "loss"),
    [
        ("heavy_tails", bright_star, 0.99, 0.3),
        ("even", wide_blinks, 0.97, 0.03),
        ("lead", heavy_noise, 0.5, 0.02),
        ("recenter", whole_range, 0.99, 0.01),
        ("pooling", pyramid, 0.95, 0.3),
    ],
)
@pytest.mark.long
def test_fewer_poses_are_right_with_plain_steps(device, case, least, loss, monkeypatch):
    default, of = np.mean([case(seed) for seed in range(8)]), Schedule.of

    def without(*arguments):
        schedule = of(*arguments)
        plain = np.full_like(schedule.rows.lead, getattr(PLAIN, device))
        return schedule.replace(rows=schedule.rows.replace(**{device: plain}))

    monkeypatch.setattr(Schedule, "of", without)
    reduced = np.mean([case(seed) for seed in range(8)])
    assert default >= least
    assert reduced < default - loss


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_crystal_that_drifts_by_more_than_its_period_does_not_slip(seed):
    rows, columns = np.indices((72, 72))
    crystal = (1 + np.cos(rows)) * (1 + np.cos(columns)) / 4
    for row, column in 2 * np.pi * np.array([(4, 5), (7, 7), (6, 3)]):
        crystal *= 1 - np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 10)
    drift = np.round(np.linspace(-1, 1, 36)[:, None] * [-4, 4])
    movie = np.random.default_rng(seed).poisson(30 + 120 * filmed(crystal, drift, 48, 0).clip(0))
    with warnings.catch_warnings(action="ignore"):
        info = tca.fit(movie, transforms.shifts((48, 48), 5), 2)[1]
    assert share_right(np.asarray(info.survey.match.offsets), drift) == 1


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_the_learned_prior_does_not_stifle_faint_components(seed):
    rng = np.random.default_rng(seed)
    modes, factors = rng.normal(size=(2, 48, 48)), rng.normal(size=(2, N, 2))
    latents = 2 * scene((48, 48), seed) + 0.17 * np.tensordot(factors, modes, 1)
    old, new = (filmed(latents[k], rng.integers(-2, 3, (N, 2)), SIZE, 1, k) for k in (0, 1))
    with warnings.catch_warnings(action="ignore"):
        scores = tca.scores(tca.fit(old, SHIFTS, 2)[0], new)
    unexplained = np.linalg.lstsq(np.asarray(scores), factors[1])[1] / (factors[1] ** 2).sum(0)
    assert unexplained.max() < 0.3


@pytest.mark.long
def test_bands_pull_the_poses_if_the_components_come_one_at_a_time(monkeypatch):
    def cells(seed):
        rng, latent = np.random.default_rng(seed), np.zeros((64, 64))
        latent[*rng.integers(0, 64, (2, 28))] = rng.uniform(0.5, 1.5, 28)
        latent = ndimage.gaussian_filter(latent, 2)
        offsets, (frames, rows, columns) = rng.integers(-3, 4, (24, 2)), np.indices((24, 40, 40))
        wave = 1 + 0.2 * np.sin(0.45 * rows + 0.18 * columns + 0.5 * frames)
        movie = rng.poisson(wave * filmed(100 + 400 * latent / latent.max(), offsets, 40, 0))
        with warnings.catch_warnings(action="ignore"):
            info = tca.fit(movie, transforms.shifts((40, 40), 5), 2)[1]
        return share_right(np.asarray(info.survey.match.offsets), offsets)

    default = np.mean([cells(seed) for seed in range(12)])
    monkeypatch.setattr(Schedule, "admitted", lambda s, k: np.arange(k) < k * s.stage.components)
    monkeypatch.setattr("jcomp._base.compiling._programs", {})
    assert default > 0.85
    assert np.mean([cells(seed) for seed in range(12)]) < default - 0.05


@pytest.mark.long
@pytest.mark.parametrize("contrast", [0.06, 0.1, 0.3])
def test_fitted_scores_are_on_the_scale_of_new_ones_from_faint_to_strong_signal(contrast):
    def ratios(seed):
        rng = np.random.default_rng(seed)
        modes, factors = [scene((48, 48), seed + k) for k in (10, 20)], rng.normal(size=(2, N, 2))
        latents = 2 * scene((48, 48), seed) + contrast * np.tensordot(factors, modes, 1)
        old, new = (filmed(latents[k], rng.integers(-2, 3, (N, 2)), SIZE, 1, k) for k in (0, 1))
        with warnings.catch_warnings(action="ignore"):
            model, _ = tca.fit(old, SHIFTS, 2)
        spread = tca.scores(model, new).std()
        return [tca.scores(model, old, in_sample=flag).std() / spread for flag in (True, False)]

    corrected, raw = np.mean([ratios(seed) for seed in range(6)], 0)
    assert corrected == pytest.approx(1, abs=0.25)
    assert abs(corrected - 1) < raw - 1
