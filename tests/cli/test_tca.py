"""`jcomp tca` recovers poses that are known."""

import mrcfile
import numpy as np
import pandas as pd
import pytest

import jcomp
from tests.cli.samples import FRAMES, GROUP, IMAGES, NOISE, PATTERN, QUICK, SHIFTS, saved

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("frames"), IMAGES)


@pytest.fixture(scope="module")
def aligned(command, frames):
    return command("tca", frames, *QUICK, "--aligned", "--denoised")


def test_shifts_are_found_and_undone(aligned):
    np.testing.assert_array_equal(aligned.table()[["shift_1", "shift_2"]], SHIFTS)
    assert np.abs(np.load(aligned.out / "aligned.npy") - np.pad(PATTERN, 1)).max() < 0.25
    assert (np.load(aligned.out / "denoised.npy") - FRAMES).std() < NOISE.std() / 2
    assert aligned.summary["components"] == ["mean", "component_1"]
    assert np.abs(np.load(aligned.out / "components.npy")[0] - np.pad(PATTERN, 1)).max() < 0.1
    assert aligned.table()["outlier"].max() < 0.01


@pytest.mark.parametrize("extension", ["tif", "mrcs", "csv"])
def test_apply_repeats_the_fit_s_results_in_any_format(command, aligned, frames, extension):
    flags = ("--aligned", "--format", extension, "--batch-size", 25)
    run = command("apply", aligned.out / "model.npz", frames, *flags)
    pd.testing.assert_frame_equal(run.table(), aligned.table(), rtol=1e-4, atol=1e-3)
    path = run.out / f"aligned.{extension}"
    written = run.table(path.name).to_numpy() if extension == "csv" else jcomp.io.read(path).values
    expected = np.load(aligned.out / "aligned.npy")
    np.testing.assert_allclose(written.reshape(expected.shape), expected, atol=1e-4)
    assert extension != "mrcs" or mrcfile.validate(path)


def test_a_stream_of_flat_rows_gives_the_same_fit(command, aligned, tmp_path):
    path = saved(tmp_path, IMAGES.reshape(60, 64))
    run = command("tca", path, *QUICK, "--shape", 8, 8, "--batch-size", 25)
    pd.testing.assert_frame_equal(run.table(), aligned.table(), atol=1e-2)


def test_named_pixels_are_matched_by_name(command, aligned, tmp_path):
    table = pd.DataFrame(IMAGES.reshape(60, 64)).add_prefix("pixel")
    for name, columns in {"a": table, "b": table.iloc[:, ::-1], "c": table.iloc[:, 1:]}.items():
        columns.to_csv(tmp_path / f"{name}.csv")
    model = command("tca", tmp_path / "a.csv", *QUICK, "--shape", 8, 8).out / "model.npz"
    for flags in ((), ("--shape", 8, 8)):
        run = command("apply", model, tmp_path / "b.csv", *flags)
        np.testing.assert_allclose(run.table(), aligned.table(), atol=1e-3)
    assert "lacks 1 of" in command("apply", model, tmp_path / "c.csv", status=1).stderr


def test_turns_and_flips_are_found(command, tmp_path):
    turns, flipped = np.arange(60) // 2 % 4, GROUP
    frames = [
        np.rot90(PATTERN[:, ::-1] if f else PATTERN, k) for k, f in zip(turns, flipped, strict=True)
    ]
    flags = ("--shifts", 0, "--rotations", 4, "--flips", "--rank", 0, "--steps", 8, "--aligned")
    run = command("tca", saved(tmp_path, frames + NOISE), *flags)
    assert np.load(run.out / "aligned.npy").std(axis=0).max() < 0.1
    assert set(run.table().value_counts(["angle", "flipped"])) == {7, 8}


@pytest.mark.long
def test_clusters_are_found_under_every_shift(command, tmp_path):
    offsets = np.random.default_rng(1).integers(0, 8, (60, 2))
    patterns = [PATTERN, np.eye(8)]
    frames = [np.roll(patterns[k], at, (0, 1)) for k, at in zip(GROUP, offsets, strict=True)]
    flags = ("--shifts", "all", "--clusters", 2, "--rank", 1, "--steps", 8)
    run = command("tca", saved(tmp_path, frames + NOISE), *flags)
    assert abs(np.corrcoef(run.table()["cluster"], GROUP)[0, 1]) == pytest.approx(1)
    assert "30 in 1, 30 in 2" in run.stdout


def test_signals_that_move_too_far_get_a_warning(command, tmp_path):
    offsets = np.where(GROUP, -3, 3)
    peaks = (
        np.exp(-((np.arange(16) - 8 - offsets[:, None]) ** 2) / 8) + NOISE.reshape(60, -1)[:, :16]
    )
    run = command("tca", saved(tmp_path, peaks), "--shifts", 2, "--rank", 0, "--steps", 8)
    assert "Raise --shifts" in run.stdout
    assert run.table("components.csv").shape == (20, 1)


def test_samples_that_never_move_get_a_warning(command, aligned, tmp_path):
    assert "the same pose" in command("tca", saved(tmp_path, PATTERN + NOISE), *QUICK).stdout
    assert "the same pose" not in aligned.stdout


@pytest.mark.long
def test_a_glow_is_learned_and_taken_away_with_a_chosen_rank(command, tmp_path):
    path = saved(tmp_path, IMAGES + 6 * np.sin(np.arange(64)).reshape(8, 8))
    plain = command("tca", path, *QUICK)
    np.testing.assert_array_equal(plain.table()[["shift_1", "shift_2"]], SHIFTS)
    run = command("tca", path, "--shifts", 1, "--rank", "auto", "--background", "--crop")
    np.testing.assert_array_equal(run.table()[["shift_1", "shift_2"]], SHIFTS)
    assert run.summary["rank"] == 0
    assert np.load(run.out / "aligned.npy").std(0).max() < 0.08
    assert {"Background", "The choice of size"} <= run.sections.keys()


@pytest.mark.long
def test_a_warp_is_undone_on_the_file_s_own_axis(command, tmp_path):
    rng, times = np.random.default_rng(0), np.arange(90)
    offsets = rng.uniform(-2, 2, (12, 1))
    places = times - offsets - rng.uniform(-0.04, 0.04, (12, 1)) * (times - 44.5)
    traces = sum(np.exp(-((places - at) ** 2) / 8) for at in (15, 45, 75))
    table = pd.DataFrame(traces + rng.normal(0, 0.005, traces.shape), columns=400 + times / 2)
    table.rename(index="run{}".format).to_csv(path := tmp_path / "traces.csv")
    flags = ("--shifts", 3, "--rank", 0, "--knots", 3, "--crop", "--format", "csv")
    run = command("tca", path, *flags)
    assert np.std(run.table()["shift_1"] - offsets[:, 0]) < 0.05
    assert run.table("aligned.csv").std().max() < 0.02
    np.testing.assert_array_equal(run.table("aligned.csv").columns.astype(float), table.columns)


def test_nan_is_a_missing_pixel_that_the_model_fills_in(command, tmp_path):
    images = IMAGES.copy()
    images[::3, 2:4, 5] = np.nan
    run = command("tca", saved(tmp_path, images), *QUICK, "--aligned")
    np.testing.assert_array_equal(run.table()[["shift_1", "shift_2"]], SHIFTS)
    assert np.abs(np.load(run.out / "aligned.npy") - np.pad(PATTERN, 1)).max() < 0.25


def test_colours_are_not_shifted(command, tmp_path):
    path = saved(tmp_path, IMAGES[..., None] * [1, 0.5, 0.8])
    run = command("tca", path, *QUICK, "--aligned", "--format", "tif")
    assert jcomp.io.read(run.out / "aligned.tif").shape == (60, 10, 10, 3)


def test_a_few_frames_that_move_too_far_get_a_warning(command, aligned, tmp_path):
    offsets = np.array([-6, -1, 0, 0, 1, 0])
    peaks = np.exp(-((np.arange(32) - 16 - offsets[:, None]) ** 2) / 18)
    path = saved(tmp_path, peaks + NOISE.reshape(60, -1)[:6, :32] / 5)
    run = command("tca", path, "--shifts", 2, "--rank", 0, "--steps", 8, "--restarts", 1)
    assert "better at a shift of up to 6, but the largest allowed is 2" in run.stdout
    assert "--shifts" not in aligned.stdout
