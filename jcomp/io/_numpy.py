"""NumPy's `.npy` files, and `.npz` archives of named arrays or of one SciPy sparse matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from scipy import sparse

from ._dense import ARRAY_OPTIONS, LazyArray, array_source, choose_array, mapped
from ._source import Options, Refusal, Source
from ._sparse import whole_source

_PICKLED = "it holds pickled objects, which are never loaded; save a numeric array"


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a `.npy` or `.npz` file."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            yield _archive_source(path, NpzFile(file, allow_pickle=False), options)
            return
        options.allow("a .npy file", *ARRAY_OPTIONS)
        shape, fortran, dtype = _header(file)
        if dtype.hasobject:
            raise Refusal(_PICKLED)
        yield array_source(
            mapped(path, file.tell(), shape, dtype, "F" if fortran else "C"), options
        )


def _archive_source(path: Path, archive: NpzFile, options: Options) -> Source:
    arrays = {name: _member(archive, name) for name in archive.files}
    if {"format", "shape", "data"} <= arrays.keys():
        options.allow("a sparse .npz file", "transpose")
        shape, entries = tuple(archive["shape"]), int(np.prod(arrays["data"].shape))
        return whole_source(lambda: sparse.load_npz(path), shape, entries, options.transpose)
    options.allow("a .npz file", "dataset", *ARRAY_OPTIONS)
    pickled = {name for name, array in arrays.items() if array.dtype.hasobject}
    shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biuf"}
    if options.dataset in pickled or (pickled and not shapes):
        raise Refusal(_PICKLED)
    source = array_source(arrays[choose_array(shapes, options.dataset)], options)
    return replace(source, convert_to=".npy or HDF5")


def _member(archive: NpzFile, name: str) -> LazyArray:
    assert archive.zip is not None
    with archive.zip.open(f"{name}.npy") as file:
        shape, _, dtype = _header(file)
    return LazyArray(shape, dtype, lambda index: archive[name][index])


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return an array's shape, whether it is in Fortran order, and its type."""
    major, _ = npy.read_magic(file)
    return npy.read_array_header_1_0(file) if major == 1 else npy.read_array_header_2_0(file)
