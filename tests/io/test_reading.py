"""What holds for every format: bad files, size limits, options, streams and imports."""

import gzip
import subprocess
import sys
from pathlib import Path

import anndata
import bed_reader
import h5py
import mrcfile
import numpy as np
import pytest
import scipy.io
import tifffile
from scipy import sparse

from jcomp import io
from tests.io.helpers import COUNTS, assert_refused


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["x"] = values


def save_gzipped_table(path, values):
    with gzip.open(path, "wt") as file:
        np.savetxt(file, values, "%d", ",")


WRITERS = {
    "a.npy": np.save,
    "a.npz": np.savez,
    "a.mat": lambda path, values: scipy.io.savemat(path, {"x": values}),
    "a.csv.gz": save_gzipped_table,
    "a.h5": save_hdf5,
    "a.mtx": lambda path, values: scipy.io.mmwrite(path, sparse.coo_array(values)),
    "a.h5ad": lambda path, values: anndata.AnnData(sparse.csr_array(values)).write_h5ad(path),
    "a.bed": lambda path, values: bed_reader.to_bed(path, np.minimum(values, 2).astype("i1")),
    "a.mrcs": lambda path, values: mrcfile.write(path, values.astype("f4")[:, None]),
    "a.tif": lambda path, values: tifffile.imwrite(path, values[:, None], photometric="minisblack"),
}


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    WRITERS[request.param](tmp_path / request.param, COUNTS)
    return tmp_path / request.param


@pytest.mark.parametrize(
    ("kept", "message"), [(0, "empty"), (0.2, "truncated"), (0.8, "truncated")]
)
def test_empty_and_truncated_files(path, kept, message):
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert_refused(path, message)


def test_size_limit(path):
    assert io.read(path, max_bytes=1000).shape[0] == 7
    assert_refused(path, "over the limit of 100;.*`stream`.*`max_bytes`", max_bytes=100)


def test_an_option_of_another_format_is_an_error(path):
    option = {"layer": "counts"} if path.name == "a.csv.gz" else {"header": False}
    assert_refused(path, f"`{next(iter(option))}` does not apply", **option)


def test_the_default_limit_needs_only_the_header(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = h5py.VirtualLayout((10**4, 1000, 1000), "u1")
        frames = file.create_dataset("x", data=np.ones((10, 1000, 1000), "u1"), compression="gzip")
        for start in range(0, 10**4, 10):
            layout[start : start + 10] = h5py.VirtualSource(frames)
        file.create_virtual_dataset("data", layout)
        file.attrs["signal"] = "data"
    assert_refused(tmp_path / "a.h5", "10,000,000,000 bytes, over the limit of 4,294,967,296")
    assert_refused(tmp_path / "a.h5", "lower `batch_size`", io.stream, batch_size=10**4)
    assert next(io.stream(tmp_path / "a.h5", batch_size=2)()).shape == (2, 1000, 1000)


def test_missing_file_and_unknown_extension(tmp_path):
    with pytest.raises(FileNotFoundError, match="a.npy: no such file"):
        io.read(tmp_path / "a.npy")
    (tmp_path / "a.pkl").write_text("data")
    assert_refused(tmp_path / "a.pkl", "save it as one of .npy")


@pytest.mark.parametrize(
    ("name", "module", "extra", "package"),
    [
        ("a.h5ad", "anndata.io", "anndata", "anndata"),
        ("a.bed", "bed_reader", "plink", "bed-reader"),
        ("a.mrcs", "mrcfile", "mrc", "mrcfile"),
    ],
)
def test_a_missing_extra_gives_its_command(tmp_path, monkeypatch, name, module, extra, package):
    WRITERS[name](tmp_path / name, COUNTS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"{name}: .*jcomp\[{extra}\].*`pip install {package}`"):
        io.read(tmp_path / name)


def test_passes_are_independent_and_notice_a_changed_file(tmp_path):
    np.save(tmp_path / "a.npy", COUNTS)
    batches = io.stream(tmp_path / "a.npy", batch_size=4)
    first, second = batches(), batches()
    next(first)
    np.testing.assert_array_equal(next(second), COUNTS[:4])
    np.testing.assert_array_equal(next(first), COUNTS[4:])
    np.save(tmp_path / "a.npy", COUNTS[:2])
    with pytest.raises(ValueError, match="shape has changed"):
        next(batches())
    with pytest.raises(ValueError, match="`batch_size` must be at least 1"):
        io.stream(tmp_path / "a.npy", batch_size=0)


def peak_resident_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.h5ad", "a.bed", "a.mrcs", "a.tif"])
def test_a_pass_holds_a_batch_in_memory_and_not_the_file(tmp_path, name):
    values = np.ones((1024, 2**14), np.float32)
    WRITERS[name](tmp_path / name, values)
    batches = io.stream(tmp_path / name, batch_size=32)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_resident_bytes()
    assert sum(float(batch.sum()) for batch in batches()) == values.size
    assert peak_resident_bytes() - before < values.nbytes / 2


def test_importing_loads_neither_jax_nor_a_format_library():
    script = "import sys, jcomp.io; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jax", "h5py", "pandas", "anndata", "tifffile", "imageio", "scipy.io"} & set(loaded)
