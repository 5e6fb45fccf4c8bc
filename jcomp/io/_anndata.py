"""AnnData, as `.h5ad` or as Zarr. Only the chosen matrix and the names are read."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from .._base.advice import literal
from ._datasets import Dataset, Names
from ._dense import LazyArray, array_source
from ._features import GENES, of_type
from ._hdf5_arrays import lazy, open_hdf5
from ._source import FileAdvice, Options, Refusal, Source, choose, listed, require
from ._sparse import compressed_rows_source, whole_source


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a `.h5ad` file or a Zarr folder."""
    with _open(path) as root:
        yield group_source(root, options)


def group_source(root: Any, options: Options) -> Source:
    """Return `X`, `raw.X` or a layer, with the names of its cells and genes."""
    options.allow("an AnnData file", "layer")
    cells = _observations(root)
    places = {"X": "X", "raw": "raw/X"} | {key: f"layers/{key}" for key in root.get("layers", ())}
    layers = [name for name, place in places.items() if place in root and _is_matrix(root[place])]
    layer, _, feature_type = (options.layer or "X").partition("/")
    genes = _read(root["raw/var" if places.get(layer) == "raw/X" and layer in layers else "var"])
    types = _feature_types(genes)
    if layer not in layers and not feature_type and layer in types:
        layer, feature_type = "X", layer

    # scanpy indexes genes by symbol and keeps the identifiers in `gene_ids`; CELLxGENE indexes
    # them by identifier and keeps the symbols in `feature_name`.
    identifiers = genes.get("gene_ids", genes.index)
    source = _matrix_source(root[places[choose(layers, layer, "layer", "matrix")]]).annotated(
        single_cell=True,
        sample_names=_names(_read(cells[cells.attrs["_index"]])),
        feature_names=_names(identifiers if identifiers.is_unique else genes.index),
        feature_labels=_names(genes.get("feature_name", genes.index)),
    )
    has_raw = options.layer is None and "raw" in layers
    if has_raw and not _holds_counts(root["X"]) and _holds_counts(root[places["raw"]]):
        cause = "its X has been normalized, and its raw holds counts"
        source = source.warned(FileAdvice(cause, "to fit counts, set {layer} to 'raw'"))
    if feature_type:
        return of_type(source, types, feature_type)
    if len(found := dict.fromkeys(types)) > 1:
        choice = "" if layer == "X" else f"{layer}/"
        choice += GENES if GENES in found else types[0]
        cause = f"it mixes the feature types {literal(listed(found))}, whose counts are not alike"
        return source.warned(FileAdvice(cause, f"set {{layer}} to one, as {literal(repr(choice))}"))
    return source


def read_column(path: Path, column: str) -> Dataset:
    """Return a column of `obs`."""
    with _open(path) as root:
        table = _read(_observations(root))
    if column not in table:
        raise Refusal(f"its obs has no column named {column!r}, only {listed(table.columns, 20)}")
    cells = table[column]
    if pd.api.types.is_any_real_numeric_dtype(cells.dtype):
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        values = np.where(cells.isna(), "", np.array([str(cell) for cell in cells]))
    return Dataset(values=values, sample_names=tuple(map(str, table.index)))


def _open(path: Path) -> AbstractContextManager[Any]:
    if not path.is_dir():
        return open_hdf5(path)
    root = require("zarr", "anndata").open(str(path), mode="r")
    if not hasattr(root, "get") or "obs" not in root:
        raise Refusal("it is a Zarr folder, and not AnnData's; save the array as .npy or HDF5")
    return nullcontext(root)


def _read(element: Any) -> Any:
    return require("anndata.io", "anndata").read_elem(element)


def _observations(root: Any) -> Any:
    if "obs" not in root or hasattr(root["obs"], "shape"):
        raise Refusal("it is not in the layout of AnnData 0.7 or later; save it again with anndata")
    return root["obs"]


def _is_matrix(element: Any) -> bool:
    return element.attrs.get("encoding-type") != "null"


def _holds_counts(matrix: Any) -> bool:
    first = matrix[:100] if hasattr(matrix, "shape") else matrix["data"][:100_000]
    return not ((first < 0) | (first % 1 > 0)).any()


def _names(values: Iterable) -> Names:
    return tuple(map(str, values))


def _feature_types(genes: pd.DataFrame) -> Names:
    """Return each feature's type. CELLxGENE's `feature_type` tells only biotypes apart."""
    types = _names(genes.get("feature_type", ()))
    return _names(genes.get("feature_types", types if GENES in types else ()))


def _matrix_source(matrix: Any) -> Source:
    if isinstance(stored := matrix if hasattr(matrix, "shape") else matrix["data"], h5py.Dataset):
        lazy(stored.file, stored.name)  # refuses a dataset that HDF5 cannot read
    if hasattr(matrix, "shape"):
        return array_source(LazyArray(matrix.shape, matrix.dtype, matrix.__getitem__), Options())
    n, p = map(int, matrix.attrs["shape"])
    if matrix.attrs["encoding-type"] == "csr_matrix":
        return compressed_rows_source(matrix, (n, p))
    return whole_source(lambda: _read(matrix), (n, p), matrix["data"].shape[0], False)
