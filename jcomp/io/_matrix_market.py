"""Matrix Market files. Where lists of cells and features lie beside one, the cells are the samples.

Cell Ranger and STARsolo store genes by cells, and kallisto and Parse cells by genes.
"""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.io import mminfo, mmread

from ._dense import LazyArray, array_source
from ._features import GENES, of_type
from ._formats import MATRICES, files_in
from ._name_lists import CELLS, FEATURES, find_list, read_list
from ._source import FileAdvice, Options, Refusal, Source, choose
from ._sparse import whole_source
from ._tenx import misfit


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a matrix, a folder that holds one, or a folder of such folders."""
    matrices = _matrices_in(path, options.dataset) if path.is_dir() else {path.name: path}
    matrix = matrices[choose(matrices, options.dataset, "dataset", "matrix")]
    cells, features = find_list(matrix, CELLS), find_list(matrix, FEATURES)
    prefix, standard, _ = matrix.name.rpartition("matrix.mtx")
    is_10x = path.is_dir() or bool(
        standard and cells and cells.name.startswith(f"{prefix}barcodes")
    )
    if is_10x and not (cells and features):
        missing = f"{prefix}{'features' if cells else 'barcodes'}.tsv"
        raise FileNotFoundError(f"{matrix}: {missing} is missing; put it in the same folder")
    options.allow("a Matrix Market file", "transpose", *["dataset", "layer"] * bool(features))
    yield _named(matrix, cells, features, options, strict=is_10x)


def _matrices_in(folder: Path, chosen: str | None) -> dict[str, Path]:
    """Unless another is asked for, `matrix.mtx` goes before the matrices derived from it."""
    every = {file.name: file for file in files_in(folder, MATRICES)}
    usual = {name: file for name, file in every.items() if "matrix.mtx" in name}
    below = {file.parent.name: file for file in sorted(folder.glob("*/matrix.mtx*"))}
    return every if chosen in every else usual or below or every


def _named(
    matrix: Path, cell_file: Path | None, feature_file: Path | None, options: Options, strict: bool
) -> Source:
    rows, columns, *_ = mminfo(matrix)
    cells = features = None
    with nullcontext() if strict else suppress(Refusal):  # a list may be of something else
        cells, features = (
            read_list(file, (rows, columns)) if file else None for file in (cell_file, feature_file)
        )

    def fits(n: int, p: int) -> bool:
        sides = (cells, n), (features, p)
        return all(side is None or len(side.names) == size for side, size in sides)

    if not (cells or features) or not (fits(rows, columns) or fits(columns, rows)):
        if strict and cells and features:
            raise misfit((columns, rows), len(cells.names), len(features.names))
        source = _source(matrix, options.transpose)
        if options.transpose or not (cell_file or feature_file or _from_cell_ranger(matrix)):
            return source
        cause = "no lists of cells and genes beside it fit it, so its rows are the samples"
        return source.warned(FileAdvice(cause, "if they are genes, set {transpose}"))

    cells_first = not fits(columns, rows) or (
        rows == columns
        and any(sign in f"{matrix.name} {cell_file}" for sign in ("cells_x_", "cell_metadata."))
    )
    source = _source(matrix, options.transpose or not cells_first)
    if cells_first and options.transpose:
        options.allow("genes as samples", "transpose", "dataset")
        cells, features = features, cells
    source = source.annotated(
        sample_names=cells and cells.names, single_cell=bool(cells or features) or None
    )
    if features is None:
        return source
    source = source.annotated(feature_names=features.names, feature_labels=features.labels)
    return of_type(source, features.types or (GENES,) * len(features.names), options.layer)


def _from_cell_ranger(matrix: Path) -> bool:
    with (gzip.open if matrix.suffix.lower() == ".gz" else open)(matrix, "rb") as file:
        return b"%metadata_json" in file.read(200)


def _source(path: Path, transpose: bool) -> Source:
    """Return the matrix: sparse, unless the file lists every entry."""
    *shape, entries, layout, _, symmetry = mminfo(path)
    if layout == "coordinate":
        entries *= 1 if symmetry == "general" else 2
        return whole_source(lambda: mmread(path, spmatrix=False), tuple(shape), entries, transpose)
    array = LazyArray(tuple(shape), np.dtype(float), lambda index: mmread(path)[index])
    return replace(array_source(array, Options(transpose=transpose)), convert_to=".npy or HDF5")
