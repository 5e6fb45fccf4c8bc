"""Tables that a spreadsheet can safely open, and stacks written one batch at a time."""

import csv
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from ._progress import counted
from ._spectra import Place

_FORMULA = re.compile(r"'*\s*[-+=@]")  # the reader takes one apostrophe off


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Samples to be written, which are made a batch at a time."""

    shape: tuple[int, ...]
    batches: Callable[[], Iterator[Float[np.ndarray, "rows ..."]]]
    sample_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] | None = None
    grid: tuple[int, ...] | None = None
    pixel_size: float | None = None


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV or TSV file with the byte-order mark by which spreadsheets know UTF-8."""
    delimiter = "\t" if path.suffix == ".tsv" else ","
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_cell, row) for row in chain([header] * bool(header), rows))


def named(names: Sequence[str] | None, count: int) -> Sequence[str]:
    """Return the names, or else numbers from 1. As text they are quoted, and read as names."""
    return list(map(str, range(1, count + 1))) if names is None else names


def write_stack(path: Path, stack: Stack, **layout: Any) -> None:
    """Write float32 samples in the format of the path's extension, and in that writer's layout."""
    write: Any = {".npy": _npy, ".csv": _csv, ".tsv": _csv, ".tif": _tif}.get(path.suffix, _mrc)
    write(path, stack, counted(stack.batches(), stack.shape[0], path.name), **layout)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Place):
        return f"'{value}" if _FORMULA.match(value) else value
    return value


def _npy(path: Path, stack: Stack, batches: Iterator[np.ndarray], transpose: bool = False) -> None:
    parts = stack.grid or stack.shape[:1], stack.shape[1:]
    header = {"descr": np.dtype(np.float32).str, "fortran_order": transpose}
    with path.open("wb") as file:
        shape = (*parts[transpose], *parts[not transpose])
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
        for batch in batches:
            file.write(np.moveaxis(batch, 0, -1).tobytes("F") if transpose else batch.tobytes())


def _csv(
    path: Path,
    stack: Stack,
    batches: Iterator[np.ndarray],
    transpose: bool = False,
    invent_names: bool = True,
) -> None:
    rows: Any = (row.ravel() for row in chain.from_iterable(batches))
    samples: Any = stack.sample_names
    features: Any = stack.feature_names
    if invent_names:
        samples = named(samples, stack.shape[0])
        features = features or [f"feature_{k}" for k in named(None, math.prod(stack.shape[1:]))]
    if transpose:
        rows, samples, features = np.array(list(rows)).T, features, samples
    header = [] if features is None else list(features)
    if samples is not None:
        rows = ([name, *row] for name, row in zip(samples, rows, strict=True))
        header = header and ["feature" if transpose else "sample", *header]
    write_table(path, header, rows)


def _tif(
    path: Path, stack: Stack, batches: Iterator[np.ndarray], axis: int = 0, **options: Any
) -> None:
    """Write the samples along `axis` of the file, with tifffile's options."""
    import tifffile

    n, *shape = stack.shape
    coloured = len(shape) == 3 and shape[2] in (3, 4)
    options = {"photometric": "rgb" if coloured else "minisblack"} | options
    whole = (*shape[:axis], n, *shape[axis:])
    large = 4 * math.prod(whole) > 2**31
    options |= {"truncate": large} if options.get("imagej") else {"bigtiff": large}
    place = tifffile.imwrite(path, shape=whole, dtype=np.float32, returnoffset=True, **options)
    assert place is not None
    with path.open("r+b") as file:  # NumPy's own writing does not say why it failed
        for number, sample in enumerate(chain.from_iterable(batches)):
            for outer, block in enumerate(sample.reshape(math.prod(shape[:axis]), -1)):
                file.seek(place[0] + (outer * n + number) * block.nbytes)
                file.write(block.tobytes())


def _mrc(
    path: Path,
    stack: Stack,
    batches: Iterator[np.ndarray],
    header: Any = None,
    voxel_size: tuple[float, ...] | None = None,
) -> None:
    """Write a stack of images, or what the input's `header` describes."""
    import mrcfile

    with mrcfile.new_mmap(path, stack.shape, mrc_mode=2) as file:
        if len(stack.shape) == 3 and (header is None or header.ispg == 0):
            file.set_image_stack()
        file.reset_header_stats()
        file.voxel_size = voxel_size or stack.pixel_size or 0
        if header is not None:
            for name in "origin", "nxstart", "nystart", "nzstart", "nlabl", "label":
                file.header[name] = header[name]
    with path.open("r+b") as plain:  # on a full disk, writing to the map would kill the process
        plain.seek(-4 * math.prod(stack.shape), os.SEEK_END)
        plain.writelines(batch.tobytes() for batch in batches)
