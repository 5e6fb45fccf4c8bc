"""HyperSpy's and EMD files, as RosettaSciIO writes them and as the EMD specification lays out."""

import sys

import h5py
import numpy as np
import pytest
from rsciio import emd, hspy

from jcomp import io
from tests.io.helpers import IMAGES, assert_reads_and_streams, assert_refused


def write(path, values, navigated):
    axes = [
        {"name": name, "size": size, "offset": 2.0, "scale": 0.5, "units": "nm"}
        | {"navigate": index < navigated, "index_in_array": index}
        for index, (name, size) in enumerate(zip(("time", "y", "x"), values.shape, strict=True))
    ]
    signal = {"data": values, "axes": axes, "attributes": {"_lazy": False}}
    signal["metadata"] = {"General": {"title": "scan"}, "Signal": {"signal_type": ""}}
    signal |= {key: {} for key in ("original_metadata", "tmp_parameters", "learning_results")}
    signal |= {"models": {}, "package_info": {"name": "hyperspy", "version": "2.0"}}
    (hspy if path.suffix == ".hspy" else emd).file_writer(str(path), signal)
    return path


@pytest.mark.parametrize("name", ["a.hspy", "a.emd"])
def test_a_stack_of_images(tmp_path, name):
    data = assert_reads_and_streams(write(tmp_path / name, IMAGES, 1), IMAGES)
    assert data.axes == ("y", "x")
    h5py.File(tmp_path / name, "w").close()  # which fails if the file was left open


def test_a_spectrum_image_s_pixels_are_the_samples(tmp_path):
    path = write(tmp_path / "a.hspy", IMAGES, 2)
    data = assert_reads_and_streams(path, IMAGES.reshape(42, 5))
    assert (data.grid, data.coordinates.tolist()) == ((7, 6), [2, 2.5, 3, 3.5, 4])
    assert_refused(path, "`transpose` does not apply", transpose=True)


def test_berkeley_emd_keeps_the_order_of_its_axes(tmp_path):
    with h5py.File(tmp_path / "a.emd", "w") as file:
        file.attrs.update(version_major=0, version_minor=2)
        group = file.create_group("data/movie")
        group.attrs["emd_group_type"], group["data"] = 1, IMAGES
        for number, name in enumerate(["time", "y", "x"], 1):
            group[f"dim{number}"] = np.arange(IMAGES.shape[number - 1])
            group[f"dim{number}"].attrs.update(name=name, units="[n_m]")
    assert assert_reads_and_streams(tmp_path / "a.emd", IMAGES).axes == ("y", "x")

    with h5py.File(tmp_path / "a.emd", "r+") as file:
        file.copy("data/movie", "data/movie_dark")
    assert_refused(tmp_path / "a.emd", "set `dataset` to one of 'movie', 'movie_dark'")
    assert_reads_and_streams(tmp_path / "a.emd", IMAGES, dataset="movie")


@pytest.mark.parametrize(
    ("group", "name", "first", "axes"),
    [
        ("4DSTEM_experiment/data/datacubes/datacube_0", "data", 1, "R_x R_y Q_x Q_y"),
        ("4DSTEM_experiment/data/datacubes/datacube_0", "datacube", 1, "R_x R_y Q_x Q_y"),
        ("root/scan", "data", 0, "Rx Ry Qx Qy"),
    ],
    ids=["py4DSTEM 0.12", "py4DSTEM 0.5", "EMD 1.0"],
)
def test_4d_stem_has_a_pattern_for_each_scan_position(tmp_path, group, name, first, axes):
    cube = np.random.default_rng(4).poisson(9, (2, 3, 4, 5))
    with h5py.File(tmp_path / "a.emd", "w") as file:
        data = file.create_group(group)
        data.attrs["emd_group_type"], data[name] = 1, cube
        file[group.split("/")[0]].attrs.update(version_major=0, version_minor=12)
        for number, (axis, size) in enumerate(zip(axes.split(), cube.shape, strict=True), first):
            data[f"dim{number}"] = np.arange(size)
            data[f"dim{number}"].attrs.update(name=axis, units="[pix]")
    for options in {}, {"pixels_as_samples": True}:
        found = assert_reads_and_streams(tmp_path / "a.emd", cube.reshape(6, 4, 5), **options)
        assert found.grid == (2, 3)


def test_a_velox_eds_map_names_its_extra(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.emd", "w") as file:
        file["Version"] = [b'{"format": "Velox", "version": "9"}']
        file.create_group("Data/SpectrumImage")
    monkeypatch.setitem(sys.modules, "sparse", None)
    with pytest.raises(ImportError, match=r"jcomp\[microscopy\].*rosettasciio\[eds-stream\]"):
        io.read(tmp_path / "a.emd")


def test_the_missing_library_is_named(tmp_path, monkeypatch):
    path = write(tmp_path / "a.hspy", IMAGES, 1)
    monkeypatch.setitem(sys.modules, "rsciio.hspy", None)
    with pytest.raises(ImportError, match="pip install rosettasciio"):
        io.read(path)
