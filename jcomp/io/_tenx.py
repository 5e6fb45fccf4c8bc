"""Cell Ranger's HDF5 files. Their columns, the cells, become the samples."""

import h5py

from ._datasets import Names
from ._features import GENES, of_type
from ._source import Options, Refusal, Source, choose
from ._sparse import compressed_rows_source


def matrices_in(file: h5py.File) -> list[str]:
    """Return the groups that hold a matrix: one for each genome before Cell Ranger 3."""
    return [
        name
        for name, item in file.items()
        if isinstance(item, h5py.Group) and {"barcodes", "indptr", "shape"} <= set(item)
    ]


def hdf5_source(file: h5py.File, options: Options) -> Source:
    """Return the matrix of an HDF5 file. CSC of genes by cells is CSR of cells by genes."""
    options.allow("10x data", "dataset", "layer")
    group = file[choose(matrices_in(file), options.dataset, "dataset", "matrix")]

    def names(key: str) -> Names:
        return tuple(group[key].asstr("utf-8")[:])

    if "features" in group:
        identifiers, symbols = names("features/id"), names("features/name")
        types = names("features/feature_type")
    else:
        identifiers, symbols = names("genes"), names("gene_names")
        types = (GENES,) * len(identifiers)
    barcodes, (p, n) = names("barcodes"), map(int, group["shape"])
    if (n, p) != (len(barcodes), len(identifiers)):
        raise misfit((n, p), len(barcodes), len(identifiers))
    source = compressed_rows_source(group, (n, p)).annotated(
        sample_names=barcodes, feature_names=identifiers, feature_labels=symbols, single_cell=True
    )
    return of_type(source, types, options.layer)


def misfit(shape: tuple[int, ...], cells: int, features: int) -> Refusal:
    """Return the refusal of a matrix whose names are too many or too few."""
    return Refusal(
        f"its matrix has {shape[0]} cells and {shape[1]} features, but it names "
        f"{cells} and {features}; use the files of one run, without headers"
    )
