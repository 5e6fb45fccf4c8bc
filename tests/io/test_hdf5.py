"""Plain HDF5, virtual datasets, CXI and EMAN2."""

import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from jcomp import io
from tests.io.helpers import (
    COUNTS,
    IMAGES,
    assert_reads_and_streams,
    assert_refused,
    warns,
    write_part,
)

DETECTOR = "entry_1/instrument_1/detector_1"


def write_cxi(path, frames, flags, hard_link=False, axes=None, mask="mask"):
    with h5py.File(path, "w") as file:
        file[f"{DETECTOR}/data"], file[f"{DETECTOR}/{mask}"] = frames, flags
        if axes is not None:
            file[f"{DETECTOR}/data"].attrs["axes"] = axes
        link = file[f"{DETECTOR}/data"] if hard_link else h5py.SoftLink(f"/{DETECTOR}/data")
        file["entry_1/data_1/data"] = link
        file["entry_1/data_1/translation"] = np.ones((7, 3))
    return path


def test_links_to_one_array_are_one_candidate(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/frames"], file["run/time"] = IMAGES, np.arange(7)
        file["alias"], file["run/root"] = h5py.SoftLink("/run/frames"), h5py.SoftLink("/")
        file["broken"] = h5py.SoftLink("/nowhere")
    assert_reads_and_streams(tmp_path / "a.h5", IMAGES)


def test_several_arrays_need_a_choice(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/frames"], file["counts"] = IMAGES, COUNTS
    assert_refused(tmp_path / "a.h5", "set `dataset` to one of 'counts', 'run/frames'")
    assert_reads_and_streams(tmp_path / "a.h5", IMAGES, dataset="/run/frames")
    assert_reads_and_streams(tmp_path / "a.h5", COUNTS.T, dataset="counts", transpose=True)


def test_a_missing_compression_plugin_is_named_as_the_cause(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (4, 4), "i4", compression=65000, allow_unknown_filter=True)
    assert_refused(tmp_path / "a.h5", "HDF5 plugin")


@pytest.mark.parametrize("hard_link", [False, True])
def test_cxi_mask_rules_out_faulty_pixels_only(tmp_path, hard_link):
    flags = np.zeros((6, 5), np.uint32)
    flags[0, :3] = 0x1, 0x8, 0x1000
    data = assert_reads_and_streams(write_cxi(tmp_path / "a.cxi", IMAGES, flags, hard_link), IMAGES)
    assert np.argwhere(~data.mask).tolist() == [[0, 0], [0, 1]]


def test_cxi_masks_of_single_frames_become_missing_values(tmp_path):
    flags, expected = np.zeros(IMAGES.shape, np.uint8), IMAGES.astype(float)
    flags[4, 2, 1], expected[4, 2, 1] = 0x2, np.nan
    data = assert_reads_and_streams(write_cxi(tmp_path / "a.cxi", IMAGES, flags), expected)
    assert data.mask is None


def test_cxi_with_one_image_has_one_sample(tmp_path):
    path = write_cxi(tmp_path / "a.cxi", IMAGES[0], np.zeros((6, 5), int))
    assert assert_reads_and_streams(path, IMAGES[:1]).mask.all()


def test_cxi_mask_of_another_shape_is_refused(tmp_path):
    assert_refused(write_cxi(tmp_path / "a.cxi", IMAGES, np.zeros((5, 6), int)), "its mask has")


@pytest.mark.parametrize("mask", ["mask", "mask_shared"])
def test_cxi_noisy_pixels_are_out_and_unknown_bits_are_named(tmp_path, mask):
    flags = np.zeros((6, 5), np.uint16)
    flags[1, :2] = 0x400, 0x800
    with warns("bits 0x800, which CXI does not define"):
        data = io.read(write_cxi(tmp_path / "a.cxi", IMAGES, flags, mask=mask))
    assert np.argwhere(~data.mask).tolist() == [[1, 0]]


MODULES = np.stack([IMAGES, IMAGES[::-1]], axis=1)


@pytest.mark.parametrize(
    ("axes", "saved", "expected"),
    [
        ("experiment_identifier:module_identifier:y:x", MODULES, MODULES),
        ("module_identifier:experiment_identifier:y:x", MODULES.swapaxes(0, 1), MODULES),
        ([b"module_identifier:y:x"], MODULES[0], MODULES[:1]),
    ],
)
def test_cxi_modules_stay_within_a_frame(tmp_path, axes, saved, expected):
    flags = np.eye(6, 5, dtype=np.uint8)
    path = write_cxi(tmp_path / "a.cxi", saved, flags, axes=axes)
    data = assert_reads_and_streams(path, expected)
    assert data.axes == ("module", "y", "x")
    np.testing.assert_array_equal(data.mask, [flags == 0] * 2)


def test_every_bit_is_a_fault_at_the_european_xfel(tmp_path):
    flags, expected = np.zeros(MODULES.shape, np.uint32), MODULES.astype(float)
    flags[3, 1, 0, 2], expected[3, 1, 0, 2] = 1 << 12, np.nan
    with h5py.File(write_cxi(tmp_path / "a.cxi", MODULES, flags), "r+") as file:
        file["entry_1/trainId"] = np.arange(7)
    assert_reads_and_streams(tmp_path / "a.cxi", expected)


@pytest.fixture
def virtual(tmp_path):
    layout = h5py.VirtualLayout(IMAGES.shape, IMAGES.dtype)
    for name, frames in ("p.h5", slice(0, 4)), ("q.h5", slice(4, 7)):
        write_part(tmp_path / name, IMAGES[frames], **hdf5plugin.Bitshuffle())
        layout[frames] = h5py.VirtualSource(name, "x", IMAGES[frames].shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    return tmp_path / "a.h5"


def test_a_virtual_dataset_needs_all_its_sources(virtual, tmp_path):
    assert not assert_reads_and_streams(virtual, IMAGES).warnings
    write_part(tmp_path / "q.h5", IMAGES[:2])
    assert_refused(virtual, "x in q.h5, which is cut short")
    write_part(tmp_path / "q.h5", IMAGES[4:], name="y")
    assert_refused(virtual, "x in q.h5, which is missing")
    (tmp_path / "q.h5").unlink()
    assert_refused(virtual, "x in q.h5, which is missing", io.stream)


def test_a_virtual_dataset_s_gaps_are_missing_and_its_unmapped_frames_left_out(tmp_path):
    expected = np.insert(IMAGES.astype(float), 3, np.nan, axis=1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = h5py.VirtualLayout((9, 7, 5), IMAGES.dtype)
        modules = h5py.VirtualSource(file.create_dataset("x", data=IMAGES))
        layout[:7, :3], layout[:7, 4:] = modules[:, :3], modules[:, 3:]
        file.create_virtual_dataset("padded", layout)
    with warns("2 of its 9 frames were never written"), warns("are missing values"):
        assert_reads_and_streams(tmp_path / "a.h5", expected, dataset="padded")


def test_a_virtual_dataset_whose_writers_took_turns_and_stopped_early(tmp_path):
    layout = h5py.VirtualLayout((12, 6, 5), IMAGES.dtype)
    for turn in 0, 1:
        with h5py.File(tmp_path / f"{turn}.h5", "w") as file:
            part = file.create_dataset("x", (6, 6, 5), "u1", chunks=(1, 6, 5))
            part[: 4 - turn] = IMAGES[turn::2]
            layout[turn::2] = h5py.VirtualSource(part)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
    with warns("5 of its 12 frames were never written"):
        assert_reads_and_streams(tmp_path / "a.h5", IMAGES)


@pytest.mark.parametrize("chunks", [(1, 6, 5), (5, 6, 5), (3, 4, 2)])
@pytest.mark.parametrize("fill", [0, 255])
def test_frames_after_an_early_stop_are_not_samples(tmp_path, chunks, fill):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (20, 6, 5), "u1", chunks=chunks, fillvalue=fill)[:7] = IMAGES
        last = file.create_dataset("y", (6, 5, 20), "u1", chunks=(*chunks[1:], chunks[0]))
        last[..., :7] = np.moveaxis(IMAGES, 0, -1)
    for options in {"dataset": "x"}, {"dataset": "y", "transpose": True}:
        with warns("13 of its 20 frames were never written"):
            data = assert_reads_and_streams(tmp_path / "a.h5", IMAGES, **options)
        assert data.values.dtype == np.uint8


def test_a_dropped_frame_goes_with_its_mask_and_a_dark_one_stays(tmp_path):
    frames, flags = IMAGES * (np.arange(7) != 1)[:, None, None], np.zeros(IMAGES.shape, "u1")
    expected = frames.astype(float)
    flags[5, 0, 0], expected[5, 0, 0] = 1, np.nan
    with h5py.File(tmp_path / "a.cxi", "w") as file:
        data = file.create_dataset("entry_1/data_1/data", IMAGES.shape, "u1", chunks=(1, 6, 5))
        data[:2], data[3:], file["entry_1/data_1/mask"] = frames[:2], frames[3:], flags
    with warns("1 of its 7 frames"):
        assert_reads_and_streams(tmp_path / "a.cxi", np.delete(expected, 2, axis=0))


def test_a_scan_that_stopped_within_a_row_keeps_its_grid(tmp_path):
    expected = IMAGES[:3].astype(float)
    expected[2, 4:] = np.nan
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("x", IMAGES.shape, "u1", chunks=(1, 1, 5))
        data[:2], data[2, :4] = IMAGES[:2], IMAGES[2, :4]
    with warns("never written"):
        data = assert_reads_and_streams(
            tmp_path / "a.h5", expected.reshape(18, 5), pixels_as_samples=True
        )
    assert data.grid == (3, 6)


def test_a_contiguous_dataset_cannot_say_where_it_stopped(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (9, 6, 5), "u1")
    assert_refused(tmp_path / "a.h5", "holds no frames")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["x"][:7] = IMAGES
    with warns("its last frame is blank"):
        assert io.read(tmp_path / "a.h5").shape == (9, 6, 5)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
@pytest.mark.parametrize("link", ["external", "virtual", "both"])
def test_a_run_of_more_files_than_may_be_open(tmp_path, link):
    layout = h5py.VirtualLayout((300, 2, 2), "u2")
    with h5py.File(tmp_path / "master.h5", "w") as file:
        for number in range(1, 301):
            write_part(tmp_path / f"{number}.h5", np.full((1, 2, 2), number, "u2"))
            name = f"entry/data/data_{number:06}"
            if link != "virtual":
                file[name] = h5py.ExternalLink(f"{number}.h5", "x")
            place = (f"{number}.h5", "x") if link == "virtual" else (".", name)
            layout[number - 1] = h5py.VirtualSource(*place, (1, 2, 2))
        if link != "external":
            file.create_virtual_dataset("entry/data/data", layout).parent.attrs["signal"] = "data"
    script = """
import resource, numpy as np
from jcomp import io
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
for values in io.read("master.h5").values, np.concatenate(list(io.stream("master.h5")())):
    assert values[:, 1, 1].tolist() == list(range(1, 301))
"""
    script = script.replace('"master.h5"', repr(str(tmp_path / "master.h5")))
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("parts", [[*IMAGES, *IMAGES], [np.tile(IMAGES, (2, 1, 1))]])
def test_eman2_images_or_its_one_volume(tmp_path, parts):
    with h5py.File(tmp_path / "a.hdf", "w") as file:
        file.update({f"MDF/images/{number}/image": part for number, part in enumerate(parts)})
    assert_reads_and_streams(tmp_path / "a.hdf", [*IMAGES, *IMAGES])
