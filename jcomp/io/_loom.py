"""Loom files, which hold genes by cells. The cells become the samples."""

import html
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from ._datasets import Names
from ._dense import array_source
from ._hdf5_arrays import lazy, open_hdf5
from ._source import Options, Source, choose


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open the main matrix, or a layer."""
    options.allow("a Loom file", "layer")
    with open_hdf5(path) as file:
        layers = {"X": "matrix"} if "matrix" in file else {}
        layers |= {name: f"layers/{name}" for name in file.get("layers", ())}
        matrix = lazy(file, layers[choose(layers, options.layer or "X", "layer", "matrix")])
        symbols = _names(file, "row_attrs", "Gene", "var_names")
        yield array_source(matrix, Options(transpose=True)).annotated(
            single_cell=True,
            sample_names=_names(file, "col_attrs", "CellID", "obs_names"),
            feature_names=_names(file, "row_attrs", "Accession", "gene_ids") or symbols,
            feature_labels=symbols,
        )


def _names(file: h5py.File, group: str, *usual: str) -> Names | None:
    """Return the first of these attributes that is there. Loom escapes all but ASCII as in XML."""
    for name in usual:
        if (cells := file.get(f"{group}/{name}")) is not None:
            texts = cells.asstr("utf-8")[:] if h5py.check_string_dtype(cells.dtype) else cells[:]
            return tuple(html.unescape(str(text)) for text in texts)
    return None
