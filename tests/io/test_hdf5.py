"""Plain HDF5, virtual datasets, NeXus and CXI."""

import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from jcomp import io
from tests.io.helpers import COUNTS, IMAGES, assert_reads_and_streams, assert_refused, warns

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


def write_part(path, frames, name="x", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=frames, **options)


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


def test_an_eiger_run_is_its_files_in_order_with_the_master_s_mask(tmp_path):
    frames, flags = IMAGES.astype(np.uint32), np.zeros((6, 5), np.uint32)
    frames[:, 2], flags[2], flags[0, 0] = 2**32 - 1, 1, 1 << 31  # a gap, and a virtual pixel
    with h5py.File(master := tmp_path / "master.h5", "w") as file:
        file["entry/instrument/detector/detectorSpecific/pixel_mask"] = flags
        file["entry/instrument/detector/detectorSpecific/flatfield"] = np.ones((6, 5))
        module = file.create_group("entry/instrument/detector/detectorSpecific/detectorModule_000")
        module.update(pixel_mask=flags[:2], countrate_correction_count_cutoff=1000)
        for number, part in enumerate(np.split(frames, [2, 6]), 1):
            write_part(tmp_path / f"{number}.h5", part)
            file[f"entry/data/data_{number:06}"] = h5py.ExternalLink(f"{number}.h5", "x")
    expected = np.where(flags == 1, np.nan, frames)
    np.testing.assert_array_equal(assert_reads_and_streams(master, expected).mask, flags != 1)
    with warns("is one of 3 parts of a run"):
        assert io.read(master, dataset="entry/data/data_000001").shape == (2, 6, 5)
    assert_reads_and_streams(tmp_path / "2.h5", expected[2:6])
    write_part(tmp_path / "camera.h5", frames.astype("u2"))
    with warns("its first frame holds 65535"):
        assert_reads_and_streams(tmp_path / "camera.h5", frames.astype("u2"))
    (tmp_path / "2.h5").unlink()
    assert_refused(master, "link to 2.h5, which is missing")


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "i4"])
def test_an_eiger_s_codes_are_missing_even_without_its_master(tmp_path, dtype):
    frames, expected = (IMAGES // 2).astype(dtype), (IMAGES // 2).astype(float)
    frames[3, 1, :2], expected[3, 1, :2] = np.array([-1, -2]).astype(dtype), np.nan
    write_part(tmp_path / "run_data_000002.h5", frames, "entry/data/data")
    with warns("read the master file"):
        assert_reads_and_streams(tmp_path / "run_data_000002.h5", expected)


@pytest.mark.parametrize(
    ("fields", "lowest", "highest"),
    [
        ({"saturation_value": 200, "underload_value": [33]}, 33, 200),
        ({"detectorSpecific/countrate_correction_count_cutoff": 120}, 0, 120),
        ({"saturation_value": 10**6, "bit_depth_image": 7}, 0, 125),
    ],
)
def test_values_beyond_a_detector_s_limits_are_missing(tmp_path, fields, lowest, highest):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        file["entry/data/data"] = IMAGES.astype("u4")
        file.create_group("entry/instrument/detector").update(fields)
    expected = np.where((lowest <= IMAGES) & (highest >= IMAGES), IMAGES, np.nan)
    assert assert_reads_and_streams(tmp_path / "a.nxs", expected).values.dtype == np.float32


def test_the_limits_of_another_detector_do_not_apply(tmp_path):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        file["e/i/camera/data"], file["e/i/eiger/saturation_value"] = IMAGES, 5
        file["e/i/camera"].attrs["NX_class"] = "NXdetector"
    assert not assert_reads_and_streams(tmp_path / "a.nxs", IMAGES).warnings


@pytest.mark.parametrize("prefix", ["counts_", ""])
@pytest.mark.parametrize("shape", [(), (1,), (6, 5), (7,), (7, 1), (7, 6, 5)])
def test_nexus_offset_comes_before_its_scaling_factor(tmp_path, prefix, shape):
    pedestal = np.random.default_rng(3).integers(300, 500, shape)
    aligned = pedestal.reshape(7, 1, 1) if shape in ((7,), (7, 1)) else pedestal
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="counts")
        group["counts"] = (10 * IMAGES.astype(int) + aligned).astype("u2")
        group[f"{prefix}offset"], group[f"{prefix}scaling_factor"] = -pedestal, 0.1
    assert_reads_and_streams(tmp_path / "a.nxs", IMAGES)


def test_scaling_follows_saturation_and_belongs_to_its_own_field(tmp_path):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        file["e/detector/data"], file["e/detector/saturation_value"] = COUNTS, 2
        group = file.create_group("e/plot")
        group.attrs.update(NX_class="NXdata", signal="y", axes=["offset", "x"])
        group.update(y=file["e/detector/data"], y_scaling_factor=4, y_errors=COUNTS)
        group.update(offset=np.arange(7), x=np.arange(5), x_offset=10)
    data = assert_reads_and_streams(tmp_path / "a.nxs", np.where(COUNTS > 2, np.nan, 4 * COUNTS))
    assert data.coordinates.tolist() == [10, 11, 12, 13, 14]
    assert_reads_and_streams(tmp_path / "a.nxs", COUNTS, dataset="e/plot/y_errors")
    with h5py.File(tmp_path / "a.nxs", "r+") as file:
        file["e/plot/y_offset"] = np.ones(3)
    assert_refused(tmp_path / "a.nxs", r"its y_offset has shape \(3,\)")


@pytest.mark.parametrize("place", ["instrument/detector", "data"])
def test_nxtomo_s_samples_are_its_projections(tmp_path, place):
    with h5py.File(tmp_path / "a.nx", "w") as file:
        file["entry/instrument/detector/data"] = IMAGES
        file["entry/data/data"] = h5py.SoftLink("/entry/instrument/detector/data")
        file[f"entry/{place}/image_key"] = [2, 1, 0, 0, 3, 0, 0]
    projections = IMAGES[[2, 3, 5, 6]]
    with warns("its 3 dark, flat and invalid frames are left out"):
        assert_reads_and_streams(tmp_path / "a.nx", projections)
    with warns("its 3 dark"):
        assert_reads_and_streams(tmp_path / "a.nx", np.moveaxis(projections, 2, 0), transpose=True)


def test_nexus_default_signal_and_its_axis(tmp_path):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        for entry, counts in ("dark", 0 * COUNTS), ("scan", COUNTS):
            file[f"{entry}/plot/counts"], file[f"{entry}/plot/errors"] = counts, counts + 1
            file[f"{entry}/plot/energy"] = [2, 3, 5, 7, 11]
            file[f"{entry}/plot"].attrs.update(signal="counts", axes=[".", "energy"])
            file[entry].attrs["default"] = "plot"
        file.attrs["default"] = "scan"
    data = assert_reads_and_streams(tmp_path / "a.nxs", COUNTS)
    assert data.coordinates.tolist() == [2, 3, 5, 7, 11]
    assert_reads_and_streams(tmp_path / "a.nxs", COUNTS + 1, dataset="scan/plot/errors")


def test_nexus_masks_are_those_of_the_signal_s_own_detector(tmp_path):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        file["e/i/near/data"], file["e/i/far/pixel_mask"] = IMAGES, np.ones((6, 5), int)
        file["e/i/near/pixel_mask"] = 2 * np.eye(6, 5, dtype=int)
        file["e/i/near/pixel_mask_2"] = 256 * np.eye(6, 5, 1, dtype=int)
        file["e/plot/data"] = file["e/i/near/data"]
        file["e/plot"].attrs["signal"] = "data"
    data = assert_reads_and_streams(tmp_path / "a.nxs", IMAGES)
    np.testing.assert_array_equal(data.mask, np.eye(6, 5) + np.eye(6, 5, 1) == 0)


@pytest.mark.parametrize("parts", [[*IMAGES, *IMAGES], [np.tile(IMAGES, (2, 1, 1))]])
def test_eman2_images_or_its_one_volume(tmp_path, parts):
    with h5py.File(tmp_path / "a.hdf", "w") as file:
        file.update({f"MDF/images/{number}/image": part for number, part in enumerate(parts)})
    assert_reads_and_streams(tmp_path / "a.hdf", [*IMAGES, *IMAGES])
