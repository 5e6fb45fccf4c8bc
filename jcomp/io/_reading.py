"""`read` and `stream`: the size limit, the checks common to all formats, and their messages."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from scipy import sparse

from ._datasets import Annotations, Dataset, Names, Stream, Values
from ._formats import open_source
from ._source import FileAdvice, Options, Refusal, Source

MAX_BYTES = 4 * 2**30


def read(
    path: str | os.PathLike[str],
    *,
    dataset: str | None = None,
    layer: str | None = None,
    transpose: bool = False,
    pixels_as_samples: bool = False,
    header: bool | None = None,
    names: bool | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    max_bytes: int = MAX_BYTES,
) -> Dataset:
    """Read a file or a folder into memory, samples first.

    The extension gives the format: NumPy, MATLAB, CSV and TSV, HDF5 with NeXus and CXI, HyperSpy,
    EMD, Matrix Market, 10x, AnnData, Loom, PLINK, MRC, STAR, TIFF, or a folder of images. Sparse
    files stay sparse, and pickles are never loaded. The result's `warnings` are also issued.

    Args:
        path: the file, or a folder of images, of 10x files or of AnnData's Zarr.
        dataset: which array, variable, HDF5 path, signal or genome, where the file holds several.
        layer: which AnnData or Loom layer (`"X"` by default; also `"raw"`), which type of
            feature, or both, as in `"counts/Gene Expression"`.
        transpose: the samples lie along the file's last axis, as the columns of a table do.
        pixels_as_samples: the file is one spectrum image, and each pixel's spectrum is a sample.
        header: whether a table's first row names the columns. `None` works it out.
        names: whether a table's first column names the rows. `None` works it out.
        decimal: a table's decimal mark, `"."` or `","`. `None` works it out.
        skip_rows: the number of lines above a table and its header. `None` works it out.
        max_bytes: the most memory that the values may take, 4 GiB by default.

    Raises:
        ValueError: the file is damaged, ambiguous or too large, or an option does not apply to it.
        FileNotFoundError: the file, or one that must go with it, is missing.
        ImportError: the format needs a library that is not installed.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = Path(folder, "counts.csv")
        ...     _ = path.write_text("cell,CD4,CD8A\\na,3,0\\nb,NA,7\\n")
        ...     data = read(path)
        >>> data.values
        array([[ 3.,  0.],
               [nan,  7.]])
        >>> data.sample_names, data.feature_names
        (('a', 'b'), ('CD4', 'CD8A'))
    """
    options = Options(
        dataset=dataset,
        layer=layer,
        transpose=transpose,
        pixels_as_samples=pixels_as_samples,
        header=header,
        names=names,
        decimal=decimal,
        skip_rows=skip_rows,
        spare_bytes=max_bytes,
    )
    with explained(Path(path)), open_source(Path(path), options) as source:
        _check_not_empty(source)
        convert = f"convert it to {source.convert_to} and " if source.convert_to else ""
        _check_size("its values", source.nbytes, max_bytes, convert + "{stream:use `stream`}")
        values = _standardized(source.rows(0, source.shape[0]))
    return Dataset(values=values, **vars(_published(source.annotations, Path(path))))


def stream(
    path: str | os.PathLike[str],
    *,
    batch_size: int = 256,
    dataset: str | None = None,
    layer: str | None = None,
    transpose: bool = False,
    pixels_as_samples: bool = False,
    header: bool | None = None,
    names: bool | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    max_bytes: int = MAX_BYTES,
) -> Stream:
    """Open a file to be read in batches of `batch_size` samples, as often as a fit needs.

    The options and errors are those of `read`, with `max_bytes` limiting one batch. A format that
    cannot be read in pieces is refused, with the name of one that can.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = Path(folder, "frames.npy")
        ...     np.save(path, np.ones((10, 8, 8)))
        ...     frames = stream(path, batch_size=4)
        ...     frames.shape, [len(batch) for batch in frames()]
        ((10, 8, 8), [4, 4, 2])
    """
    if batch_size < 1:
        raise ValueError(f"`batch_size` must be at least 1, not {batch_size}")
    options = Options(
        dataset=dataset,
        layer=layer,
        transpose=transpose,
        pixels_as_samples=pixels_as_samples,
        header=header,
        names=names,
        decimal=decimal,
        skip_rows=skip_rows,
    )
    with explained(Path(path)), open_source(Path(path), options) as source:
        _check_not_empty(source)
        if source.convert_to:
            raise Refusal(
                f"it cannot be read in batches; read it whole, or convert it to {source.convert_to}"
            )
        shape, n = source.shape, source.shape[0]
        batch_bytes = source.nbytes * min(batch_size, n) // n
        _check_size("the values of one batch", batch_bytes, max_bytes, "lower {batch_size}")
    annotations = _published(source.annotations, Path(path))
    location = Path(path).absolute()  # the working folder can change between passes
    reopen = source.reopen or partial(open_source, location, options)

    def batches() -> Iterator[Values]:
        with explained(location), reopen() as source:
            if source.shape != shape:
                raise Refusal(f"its shape has changed from {shape} to {source.shape}; start again")
            for start in range(0, n, batch_size):
                yield _standardized(source.rows(start, min(start + batch_size, n)))

    return Stream(shape=shape, batch_size=batch_size, batches=batches, **vars(annotations))


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Put a file's name on whatever goes wrong while it is read."""
    try:
        yield
    except Refusal as error:
        raise ValueError(FileAdvice.about(path, error.args[0])) from None
    except ImportError as error:
        raise ImportError(f"{path}: {error}") from error
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # each format's library has its own exceptions for a damaged file
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise ValueError(
            f"{path}: it is truncated, damaged or not what its extension says ({cause}); "
            "copy or export it again"
        ) from error


def _check_not_empty(source: Source) -> None:
    if 0 in source.shape:
        raise Refusal(f"it holds no values (shape {source.shape}); export it again")


def _check_size(what: str, nbytes: int, max_bytes: int, way_out: str) -> None:
    if nbytes > max_bytes:
        cause = f"{what} take {nbytes:,} bytes, over the limit of {max_bytes:,}"
        raise Refusal(FileAdvice(cause, way_out, "raise {max_bytes}"))


def _standardized(values: Values) -> Values:
    """Return real numbers in the byte order and the layout that JAX and SciPy expect."""
    if values.dtype.kind not in "biuf":
        raise Refusal(f"it holds {values.dtype} values; save real numbers")
    if isinstance(values, np.ndarray):
        return np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("="))
    matrix = sparse.csr_array(values)
    matrix.check_format()  # SciPy's compiled loops trust the indices
    matrix.sum_duplicates()
    return matrix


def _published(annotations: Annotations, path: Path) -> Annotations:
    """Issue the warnings under the file's name, and make the features' names distinct."""
    named = tuple(FileAdvice.about(path, each, "input_file") for each in annotations.warnings)
    for warning in named:
        warnings.warn(warning, stacklevel=3)
    annotations = replace(annotations, warnings=named)
    if annotations.feature_names is None:
        return annotations
    return replace(
        annotations,
        feature_names=_distinct(annotations.feature_names),
        feature_labels=annotations.feature_labels or annotations.feature_names,
    )


def _distinct(names: Names) -> Names:
    """Add -1, -2, ... to the repeats of a name, as AnnData does."""
    originals, seen, result = set(names), set(), []
    if len(originals) == len(names):
        return names
    suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
    for name in names:
        unique = name
        while name in seen and unique in originals:
            unique = f"{name}-{next(suffixes[name])}"
        seen.add(name)
        result.append(unique)
    return tuple(result)
