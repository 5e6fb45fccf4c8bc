"""With no flags, `jcomp tca` registers a file and writes it back as it came."""

import mrcfile
import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage

import jcomp
from tests.cli.samples import saved
from tests.tca.movies import HEIGHTS, SHAPE, N, errors, movie, peak_places, spectra

FRAMES, DRIFT, RNG = movie(0, reach=3.5, noise=0)
COUNTS = RNG.poisson(np.exp(FRAMES)).astype(np.uint16)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plain(command, tmp_path_factory):
    return command("tca", saved(tmp_path_factory.mktemp("movie"), COUNTS))


def test_the_result_is_the_measured_frames_moved_back(plain):
    table, aligned = plain.table(), np.load(plain.out / "aligned.npy")
    shifts = table[["shift_1", "shift_2"]].to_numpy()
    assert 0.6 < (errors(shifts, DRIFT) / table[["stderr_1", "stderr_2"]].to_numpy()).std() < 1.4
    assert table["stderr_1"].max() < 0.1
    assert aligned.shape == COUNTS.shape
    assert aligned.min() >= 0
    moved = np.array([ndimage.shift(x, -s, float) for x, s in zip(COUNTS, shifts, strict=True)])
    assert (aligned - moved)[:, 5:-5, 5:-5].std() < 0.25 * (COUNTS - np.exp(FRAMES)).std()
    assert plain.summary["warnings"] == []
    assert plain.summary["frc"]["after"] > plain.summary["frc"]["before"] + 0.2
    path = plain.sections["Drift"].figures[1].collections[0].get_offsets()
    np.testing.assert_allclose(path, shifts[:, ::-1], atol=1e-5)


def test_a_series_of_imagej_files_is_one_calibrated_movie(command, plain, tmp_path):
    known = {"axes": "TYX", "unit": "um", "finterval": 0.25}
    for number, part in zip([9, 10, 11], np.split(COUNTS, [18, 36]), strict=True):
        path = tmp_path / f"run_{number}.tif"
        tifffile.imwrite(path, part, imagej=True, resolution=(4, 5), metadata=known)
    run = command("tca", tmp_path)
    with tifffile.TiffFile(run.out / "aligned.tif") as file:
        np.testing.assert_array_equal(file.asarray(), np.load(plain.out / "aligned.npy"))
        assert (file.series[0].axes, file.pages[0].resolution) == ("TYX", (4, 5))
        assert (file.imagej_metadata["unit"], file.imagej_metadata["finterval"]) == ("um", 0.25)


def test_an_ome_tiff_keeps_its_order_of_axes_and_its_channels(command, tmp_path):
    known = {"axes": "CTYX", "PhysicalSizeX": 0.2, "Channel": {"Name": ["GFP", "RFP"]}}
    channels = np.stack([COUNTS, RNG.poisson(3, COUNTS.shape).astype(np.uint16)])
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, metadata=known)
    run = command("tca", tmp_path / "a.ome.tif")
    assert errors(run.table()[["shift_2", "shift_3"]], DRIFT).std() < 0.1
    with tifffile.TiffFile(run.out / "aligned.tif") as file:
        assert (file.series[0].axes, file.series[0].shape) == ("CTYX", channels.shape)
        assert 'PhysicalSizeX="0.2"' in file.ome_metadata
        assert 'Name="RFP"' in file.ome_metadata
        first, second = file.asarray()
    assert np.corrcoef(first[0].ravel(), first[-1].ravel())[0, 1] > 0.6
    assert second.mean() == pytest.approx(3, rel=0.02)


def test_mrc_and_transposed_arrays_come_back_as_they_came(command, plain, tmp_path):
    expected = np.load(plain.out / "aligned.npy")
    mrcfile.write(tmp_path / "a.mrc", COUNTS, voxel_size=(1.5, 2, 7))
    with mrcfile.open(command("tca", tmp_path / "a.mrc").out / "aligned.mrc") as file:
        np.testing.assert_array_equal(file.data, expected)
        assert file.voxel_size.item() == (1.5, 2, 7)
    run = command("tca", saved(tmp_path, np.moveaxis(COUNTS, 0, 2)), "--transpose")
    np.testing.assert_array_equal(np.load(run.out / "aligned.npy"), np.moveaxis(expected, 0, 2))


def test_a_pattern_is_taken_away_only_on_request_and_frames_count_from_1(command, tmp_path):
    frames = 5 + FRAMES + RNG.normal(0, 0.1, FRAMES.shape) + RNG.normal(size=SHAPE)
    frames[6] = 0
    path = saved(tmp_path, frames.astype(np.float32))
    kept, removed = command("tca", path), command("tca", path, "--background", "--rank", 0)
    spreads = [np.load(run.out / "aligned.npy")[7:, 6:-6, 6:-6].std(0) for run in (kept, removed)]
    assert spreads[0].mean() > 0.6 > 0.2 > spreads[1].mean()
    assert "as junk: 7. " in kept.stdout
    assert kept.table().query("outlier > 0.5").index.tolist() == [7]


def test_noise_is_not_said_to_improve(command, tmp_path):
    path = saved(tmp_path, RNG.poisson(3, (N, *SHAPE)).astype(np.uint16))
    run = command("tca", path, "--no-aligned")
    assert run.summary["warning_codes"] == ["faint"]
    assert run.summary["frc"]["after"] <= 0
    assert not list(run.out.glob("aligned*"))


def test_spectra_in_columns_are_warped_and_keep_their_table(command, tmp_path):
    rng = np.random.default_rng(1)
    traces = spectra(rng, rng.uniform(-14, 14, (20, 6)) * (HEIGHTS > 5))
    names = ["=run", *(f"run {k}" for k in range(1, 20))]
    table = pd.DataFrame(traces.T, pd.Index(9 - np.arange(1600) / 200, name="ppm").round(3), names)
    table.to_csv(tmp_path / "a.tsv", sep="\t")
    run = command("tca", tmp_path / "a.tsv", "--transpose", "--names", "true")
    written = pd.read_csv(run.out / "aligned.tsv", sep="\t", index_col=0)
    np.testing.assert_array_equal(written.index, table.index)
    assert list(written) == ["'=run", *names[1:]]
    assert peak_places(written.to_numpy().T).std(0).max() < 1
    assert run.sections["Drift"].figures[1].get_xlim() == (9, table.index[-1])
    again = jcomp.tca.align(jcomp.load(run.out / "model.npz"), traces, crop=True)
    assert peak_places(np.asarray(again)).std(0).max() < 2
