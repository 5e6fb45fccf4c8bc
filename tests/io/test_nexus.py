"""NeXus files and Eiger runs, and what they say of their own numbers."""

import h5py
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
