"""ScanImage's pages, in the order in which the microscope records them."""

import numpy as np
import pytest
import tifffile

from jcomp import io
from tests.io.helpers import assert_reads_and_streams, assert_refused, warns

MOVIE = np.random.default_rng(0).integers(-99, 900, (8, 3, 2, 4, 5), dtype=np.int16)  # TZCYX
FLYBACK = np.zeros((8, 1, 2, 4, 5), np.int16)
CHANNELS = {"hChannels.channelSave": "[1;3]"}
VOLUMES = CHANNELS | {"hStackManager.numSlices": 3, "hStackManager.framesPerSlice": 1}
NEW = VOLUMES | {
    "hStackManager.enable": "true",
    "hStackManager.numFramesPerVolume": 3,
    "hStackManager.numFramesPerVolumeWithFlyback": 4,
}
OLD = VOLUMES | {"hFastZ.enable": "true", "hFastZ.numDiscardFlybackFrames": 1}


def write(path, pages, settings, first=1):
    software = "".join(f"SI.{name} = {value}\n" for name, value in settings.items())
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for number, page in enumerate(pages.reshape(-1, 4, 5)):
            note = f"frameNumberAcquisition = {first + number // 2}\n"
            file.write(page, software=software, description=note, metadata=None)
    return path


@pytest.mark.parametrize("planned", [8, 1000, "Inf"])
def test_channels_whatever_was_planned(tmp_path, planned):
    settings = VOLUMES | {"hStackManager.framesPerSlice": planned, "hStackManager.enable": "false"}
    data = assert_reads_and_streams(write(tmp_path / "a.tif", MOVIE[:, 0], settings), MOVIE[:, 0])
    assert (data.axes, data.warnings) == (("channel", "y", "x"), ())


@pytest.mark.parametrize("settings", [NEW, OLD])
def test_volumes_lose_their_flyback_frames(tmp_path, settings):
    path = write(tmp_path / "a.tif", np.hstack([MOVIE, FLYBACK]), settings)
    data = assert_reads_and_streams(path, MOVIE)
    assert (data.axes, data.warnings) == (("z", "channel", "y", "x"), ())


def test_a_slow_stack_takes_each_plane_s_averaged_frames_in_turn(tmp_path):
    settings = VOLUMES | {"hStackManager.framesPerSlice": 32, "hScan2D.logAverageFactor": 4}
    assert_reads_and_streams(write(tmp_path / "a.tif", MOVIE.swapaxes(0, 1), settings), MOVIE)


def test_a_lone_volume_is_a_stack_of_its_planes(tmp_path):
    data = assert_reads_and_streams(write(tmp_path / "a.tif", MOVIE[0], VOLUMES), MOVIE[0])
    assert data.axes == ("channel", "y", "x")


def test_volumes_run_on_from_file_to_file(tmp_path):
    frames = np.hstack([MOVIE, FLYBACK]).reshape(32, 2, 4, 5)
    for number, start in enumerate(range(0, 32, 10), 1):
        write(tmp_path / f"a_00001_{number:05}.tif", frames[start : start + 10], NEW, start + 1)
    assert not assert_reads_and_streams(tmp_path, MOVIE).warnings
    with warns("2 pages of unfinished volumes are left out"):
        assert_reads_and_streams(tmp_path / "a_00001_00002.tif", MOVIE[3:5])
    assert_refused(tmp_path / "a_00001_00004.tif", "no whole volume")


def test_each_acquisition_starts_a_volume(tmp_path):
    write(tmp_path / "a_00001.tif", MOVIE.reshape(24, 2, 4, 5)[:14], VOLUMES)
    write(tmp_path / "a_00002.tif", MOVIE[4:], VOLUMES)
    with warns("4 pages of unfinished volumes"):
        assert_reads_and_streams(tmp_path, MOVIE)
    write(tmp_path / "a_00003.tif", MOVIE, CHANNELS)
    assert_refused(tmp_path, "a_00003.tif has other channels, planes or sizes", io.stream)


@pytest.mark.parametrize(
    "header",
    [
        "state.configPath=''\rstate.acq.numberOfChannelsSave=2\rstate.acq.numberOfZSlices=1\r",
        "scanimage.SI4.channelsSave = [1;2]\nscanimage.SI4.stackNumSlices = 1\n",
        "scanimage.SI.hChannels.channelSave = [1 2]\n",
    ],
    ids=["3.8", "4", "2015"],
)
def test_early_versions(tmp_path, header):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in MOVIE[:, 0].reshape(-1, 4, 5):
            file.write(page, description=header, metadata=None)
    assert_reads_and_streams(tmp_path / "a.tif", MOVIE[:, 0])
