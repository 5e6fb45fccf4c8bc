"""`register` finds motions that are known, and `resample` and the FRC agree with their formulas."""

import warnings

import jax
import numpy as np
import pytest
from scipy import ndimage

from jcomp import tca, transforms
from tests.tca.movies import (
    COLUMNS,
    HEIGHTS,
    ROWS,
    SHAPE,
    SIDE,
    N,
    blinking,
    errors,
    filmed,
    movie,
    peak_places,
    spectra,
    spots,
    texture,
)


def quietly(*args, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return tca.register(*args, **options)


def codes(found):
    return [each.code for each in found.warnings]


def _rays(frames, rng):
    frames[np.arange(N), rng.integers(36, size=N), rng.integers(44, size=N)] = 1e5
    return frames


def _bleached(frames, rng):
    return rng.poisson((500 + 100 * frames) * np.geomspace(1, 0.3, N)[:, None, None])


def _bands(frames, rng):
    return frames + np.sin(0.5 * ROWS + 0.2 * COLUMNS + np.arange(N)[:, None, None])


FAULTS = {
    "none": lambda x, rng: x,
    "tiny units": lambda x, rng: 1e-15 * (x + 50),
    "bleaching": _bleached,
    "cosmic rays": _rays,
    "a hot pixel": lambda x, rng: np.where((ROWS == 9) & (COLUMNS == 30), 3000, x),
    "pixels' offsets": lambda x, rng: x + 2 * rng.normal(size=SHAPE),
    "stripes": lambda x, rng: x + 2 * rng.normal(size=SHAPE[1]),
    "dust": lambda x, rng: x + 1.5 * texture(rng)[:36, :44],
    "bands that scroll": _bands,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_shifts_are_found_whatever_the_camera_adds(fault):
    frames, drift, rng = movie(1)
    found = quietly(FAULTS[fault](frames, rng).astype(np.float32))
    assert codes(found) == ["scrolling_bands"] * (fault == "bands that scroll")
    assert errors(found.match.offsets, drift).std() < 0.06
    assert found.after.mean(6) > max(found.before.mean(6), 0.8)


@pytest.mark.parametrize(
    "drift",
    [
        np.linspace([-11, 13], [11, -13], N),
        np.where(np.arange(N)[:, None] < N - 3, 0, [0, 12.5]),
        np.zeros((N, 2)),
    ],
    ids=["far", "a jump", "still"],
)
def test_the_range_of_the_shifts_is_found(drift):
    rng = np.random.default_rng(2)
    found = tca.register(filmed(texture(rng), drift) + rng.normal(0, 0.2, (N, *SHAPE)))
    assert abs(errors(found.match.offsets, drift)).max() < 0.1
    members = np.asarray(found.model.transforms.offsets)[found.match.index]
    np.testing.assert_array_equal(members, found.match.offsets.round())
    assert found.model.rank == 0


@pytest.mark.parametrize("path", ["jitter", "line"])
def test_small_shifts_are_not_held_still_by_the_sensors_pattern(path):
    rng = np.random.default_rng(3)
    drift = rng.uniform(-0.5, 0.5, (N, 2)) if path == "jitter" else np.linspace([-2, 1], [2, -1], N)
    pattern = rng.normal(0, 0.5, SHAPE)
    found = tca.register(filmed(texture(rng), drift) + pattern + rng.normal(0, 0.2, (N, *SHAPE)))
    assert errors(found.match.offsets, drift).std() < 0.06
    assert np.corrcoef(np.ravel(found.model.background), pattern.ravel())[0, 1] > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("path", "n"), [("jitter", 12), ("line", 12), ("line", N)])
def test_a_smooth_pattern_stronger_than_the_scene_does_not_hold_it_still(path, n, seed):
    rng = np.random.default_rng([17, seed])
    drift = rng.uniform(-3, 3, (n, 2)) if path == "jitter" else np.linspace([-3, 2], [3, -2], n)
    frames = filmed(texture(rng), drift) + 4 * texture(rng)[:36, :44]
    found = quietly(frames + rng.normal(0, 0.2, frames.shape))
    assert errors(found.match.offsets, drift).std() < 0.08
    assert np.std(found.match.gain) < 0.08


@pytest.mark.parametrize("seed", range(4))
def test_a_still_scene_is_not_taken_for_the_sensors_pattern(seed):
    frames, drift, _ = movie([19, seed], reach=0)
    assert abs(errors(tca.register(frames).match.offsets, drift)).max() < 0.1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("brightness", [12, 40])
def test_bright_cells_that_overlap_and_blink_are_components_and_set_no_shift(brightness, seed):
    frames, drift, rng = movie([18, seed], reach=2)
    cells = np.pad(spots(rng, 6), [(0, 0), (30, 30), (26, 26)])
    activity = brightness * (rng.random((N, 6)) < 0.3)
    for cell, amounts in zip(cells, activity.T, strict=True):
        frames += amounts[:, None, None] * filmed(cell, drift)
    found = quietly(frames)
    assert errors(found.match.offsets, drift).std() < 0.08
    assert np.std(found.match.gain) < 0.2
    design = np.c_[found.match.factors, np.ones(N)]
    assert (design @ np.linalg.lstsq(design, activity)[0] - activity).std() < activity.std() / 8


@pytest.mark.parametrize(("cells", "width"), [(1, 5), (3, 4), (6, 3)])
def test_one_faint_spot_holds_a_field_of_cells_that_blink(cells, width):
    for seed in range(4):
        frames, drift = blinking([21, seed], cells, width)
        assert errors(quietly(frames).match.offsets, drift).std() < 0.25


@pytest.mark.parametrize(("cells", "width"), [(3, 6), (6, 5)])
def test_broad_cells_that_blink_across_the_edges_pull_no_frame(cells, width):
    # The median, since cells that overlap are taken for one another in a few fields.
    fields = [blinking([22, seed], cells, width) for seed in range(7)]
    found = [errors(quietly(frames).match.offsets, drift).std() for frames, drift in fields]
    assert np.median(found) < 0.1


@pytest.mark.parametrize("photons", [0.7, 10])
def test_beads_in_the_dark_get_the_least_error_that_their_photons_allow(photons):
    rng = np.random.default_rng(20)
    drift, places = rng.uniform(-3, 3, (N, 2)), rng.uniform(8, 28, (5, 2))

    def rates(moves):
        rows, columns = np.moveaxis(places[:, None] + moves, -1, 0)[..., None, None]
        beads = np.exp(-((ROWS - rows) ** 2 + (COLUMNS - columns) ** 2) / 4.5)
        return photons * (0.005 + beads.sum(0))

    slopes = [(rates(drift + step) - rates(drift)) / 1e-4 for step in 1e-4 * np.eye(2)]
    cramer_rao = (np.square(slopes) / rates(drift)).sum((2, 3)).mean() ** -0.5
    match = quietly(rng.poisson(rates(drift))).match
    assert errors(match.offsets, drift).std() < 1.4 * cramer_rao
    assert 0.7 < (errors(match.offsets, drift) / match.stderr).std() < 1.4


@pytest.mark.parametrize("cells", [1, 3])
def test_cells_that_blink_are_components_and_not_motion(cells):
    frames, drift, rng = movie(4, reach=0.1)
    activity = 6.0 * (rng.random((N, cells)) < 0.3)
    found = tca.register(frames + np.tensordot(activity, spots(rng, cells), 1))
    assert errors(found.match.offsets, drift).std() < 0.1
    assert found.model.rank == found.candidates.chosen_rank == cells
    design = np.c_[found.match.factors, np.ones(N)]
    assert (design @ np.linalg.lstsq(design, activity)[0] - activity).std() < activity.std() / 8


def test_a_lattice_does_not_slip_by_its_period():
    rng, (y, x) = np.random.default_rng(5), np.indices((SIDE, SIDE))
    lattice = (1 + np.cos(np.pi * y / 3)) * (1 + np.cos(np.pi * x / 3))
    lattice *= 1 - sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / 10) for a, b in [(42, 42), (54, 60)])
    drift = np.linspace([-5, 4], [5, -4], N)
    found = tca.register(rng.poisson(20 + 25 * filmed(lattice, drift)))
    assert abs(errors(found.match.offsets, drift)).max() < 0.1


@pytest.mark.parametrize("noise", ["weak", "strong", "coloured", "photons"])
def test_standard_errors_are_calibrated(noise):
    scores = []
    for seed in range(4):
        frames, drift, rng = movie(10 + seed, noise={"weak": 0.1, "strong": 3}.get(noise, 0))
        if noise == "coloured":
            frames += ndimage.gaussian_filter(rng.normal(size=frames.shape), (0, 0.7, 0.7))
        if noise == "photons":
            frames = rng.poisson(np.exp(frames))
        match = quietly(frames).match
        scores.append(errors(match.offsets, drift) / match.stderr)
    assert 0.8 < np.std(scores) < 1.3


@pytest.mark.parametrize("width", [0, 1.5])
def test_noise_of_any_colour_is_called_faint_and_gains_no_correlation(width):
    noise = np.random.default_rng(6).normal(size=(N, *SHAPE))
    with pytest.warns(UserWarning, match="too little signal"):
        found = tca.register(ndimage.gaussian_filter(noise, (0, width, width)))
    assert found.after.correlations.max() <= 0
    assert found.after.resolution == np.inf


@pytest.mark.parametrize("seed", range(3))
def test_cells_whose_activity_changes_slowly_are_not_called_faint(seed):
    frames, drift, rng = movie([22, seed], noise=0.5)
    cells = np.pad(spots(rng, 8), [(0, 0), (30, 30), (26, 26)])
    activity = 25 * np.exp(-(((np.arange(N) - rng.uniform(0, N, (8, 1))) / 6) ** 2))
    for cell, amounts in zip(cells, activity, strict=True):
        frames += amounts[:, None, None] * filmed(cell, drift)
    found = tca.register(frames)
    assert codes(found) == []
    assert errors(found.match.offsets, drift).std() < 0.15


def test_junk_and_shifts_beyond_the_radius_are_named():
    frames, drift, _ = movie(7)
    frames[12] = 0
    found = quietly(frames)
    assert (codes(found), found.warnings[0].samples) == (["spoiled_images"], (12,))
    assert "junk: 12, counting from 0" in found.warnings[0]
    assert np.delete(errors(found.match.offsets, drift), 12, 0).std() < 0.03
    bounded = quietly(frames, radius=1)
    assert abs(bounded.match.offsets).max() < 1.6
    assert "shifts_at_edge" in codes(bounded)


def test_a_stream_and_float64_give_the_arrays_result():
    frames, _, _ = movie(8)
    whole = tca.register(frames, 1)
    with jax.enable_x64():
        streamed = tca.register(lambda: iter(np.split(frames, [16, 32])), 1)
    np.testing.assert_allclose(streamed.match.offsets, whole.match.offsets, atol=2e-3)
    np.testing.assert_allclose(streamed.model.mean, whole.model.mean, atol=2e-2)


@pytest.mark.slow
def test_channels_masks_and_missing_pixels():
    frames, drift, rng = movie(9, noise=0)
    frames = np.stack([frames, 50 - 8 * frames], 1) + rng.normal(0, 0.2, (N, 2, *SHAPE))
    mask = np.ones(frames.shape[1:], bool)
    mask[:, 14:18], frames[:, :, 14:18] = False, 4e9
    frames[rng.random(frames.shape) < 0.02] = np.nan
    found = tca.register(frames, axes=(1, 2), mask=mask)
    assert not found.match.offsets[:, 0].any()
    assert errors(found.match.offsets[:, 1:], drift).std() < 0.02
    np.testing.assert_allclose(found.means[1].mean((1, 2)), [0, 50], atol=2)


@pytest.mark.slow
def test_its_model_matches_new_frames_with_calibrated_errors():
    rng = np.random.default_rng(14)
    drift = rng.uniform(-3, 3, (4 * N, 2))
    gains = rng.uniform(0.7, 1.3, (4 * N, 1, 1))
    frames = gains * (9 + filmed(texture(rng), drift)) + rng.normal(0, 0.7, (4 * N, *SHAPE))
    found = tca.register(frames[:N])
    np.testing.assert_allclose(found.match.gain, gains[:N, 0, 0] / gains[:N].mean(), atol=0.08)
    match = tca.match(found.model, frames[N:])
    assert 0.8 < (errors(match.offsets, drift[N:]) / match.stderr).std() < 1.3


@pytest.mark.slow
def test_a_fit_calls_coloured_noise_faint_and_gives_whole_pixels_their_spread():
    noise = ndimage.gaussian_filter(np.random.default_rng(15).normal(size=(90, 20, 20)), (0, 1, 1))
    shifts = transforms.shifts((20, 20), 3)
    with pytest.warns(UserWarning, match="too little signal"):
        model, info = tca.fit(noise, shifts, 0, restarts=1)
    shares, match = tca.posterior(model, noise).responsibilities, info.survey.match
    away = np.asarray(shifts.offsets)[None] - np.asarray(match.offsets)[:, None]
    np.testing.assert_allclose(match.stderr**2, np.einsum("nl,nld->nd", shares, away**2), atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("motion", ["alone", "together", "stretched", "rigid"])
def test_no_peak_ends_less_aligned_than_it_began(motion):
    rng, tall = np.random.default_rng(16), HEIGHTS > 5
    common = np.linspace(-14, 14, 20)[rng.permutation(20), None]
    moves = {
        "alone": rng.uniform(-14, 14, (20, 6)) * tall,
        "together": common * tall,
        "stretched": common * np.linspace(0.2, 1, 6),
        "rigid": common * np.ones(6),
    }[motion]
    traces = spectra(rng, moves)
    found = tca.register(traces)
    aligned = np.asarray(tca.resample(traces, found.displacements))
    assert peak_places(aligned).std(0).max() < 1
    assert abs(peak_places(aligned).mean(0) - moves.mean(0)).max() < 1.5
    assert (found.model.knots is None) == (motion == "rigid")
    np.testing.assert_allclose(aligned.sum(1), traces.sum(1), rtol=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"images": np.ones((1, 4, 4))}, "at least 2 frames"),
        ({"images": np.full((3, 4, 4), np.nan)}, "Every pixel is NaN"),
        ({"images": np.full((3, 4, 4), np.inf)}, "holds infinity"),
        ({"axes": [2]}, "axes must name"),
        ({"knots": 3}, "warps only traces"),
        ({"radius": -1}, "radius"),
    ],
)
def test_bad_arguments_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        tca.register(**{"images": np.ones((3, 4, 4))} | options)


def test_it_cannot_be_traced():
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.jit(tca.register)(np.ones((3, 4, 4)))


@pytest.mark.parametrize("nodes", [1, 4])
def test_resampling_is_exact_for_polynomials(nodes, dtype):
    curve, pixels = np.polynomial.Polynomial.fromroots([-0.9, -0.2, 0.1, 0.5, 0.8]), np.arange(30)
    moves = np.random.default_rng(0).uniform(-2, 2, (3, 1, nodes))
    found = tca.resample(np.tile(curve(pixels / 15 - 1), (3, 1)).astype(dtype), moves)
    places = [pixels + np.interp(pixels, np.linspace(0, 29, nodes), each[0]) for each in moves]
    assert found.dtype == dtype
    expected = curve(np.array(places) / 15 - 1)
    np.testing.assert_allclose(found[:, 6:-6], expected[:, 6:-6], atol=50 * np.finfo(dtype).eps)


def test_resampling_keeps_photons_and_their_place_and_makes_none_negative():
    rng = np.random.default_rng(1)
    counts = np.pad(rng.poisson(0.3, (5, 20, 20)), [(0, 0), (8, 8), (8, 8)]).astype(np.uint8)
    moves = rng.uniform(-3, 3, (5, 2))
    found = np.asarray(tca.resample(counts, moves))
    assert found.min() >= 0
    np.testing.assert_allclose(found.sum((1, 2)), counts.sum((1, 2)), rtol=1e-5)
    centers = [[ndimage.center_of_mass(frame) for frame in each] for each in (counts, found)]
    np.testing.assert_allclose(np.subtract(*centers), moves, atol=0.1)


def test_whole_shifts_move_pixels_and_nan_and_repeat_the_edge():
    found = tca.resample([[1, np.nan, -3, 4]], [[-1]], margins=(1,))
    np.testing.assert_array_equal(found, [[1, 1, 1, np.nan, -3, 4]])


def test_the_ring_correlation_is_the_signals_share_of_the_power():
    signal, *noise = np.random.default_rng(2).normal(size=(3, 200, 200))
    white = tca.RingCorrelation.of(signal + 2 * np.array(noise), 10)
    assert white.mean() == pytest.approx(1 / 5, abs=0.03)
    waves = np.hypot(*np.meshgrid(*[np.fft.fftfreq(200)] * 2))
    limited = np.fft.ifft2(np.fft.fft2(signal) * (waves < 1 / 8)).real
    assert tca.RingCorrelation.of(limited + noise, 10).resolution == pytest.approx(8, rel=0.1)
