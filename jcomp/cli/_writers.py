"""Tables that a spreadsheet can safely open, and stacks written one batch at a time."""

import csv
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ._progress import counted
from ._result import Stack
from ._spectra import Place

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write a CSV or TSV file with the byte-order mark by which spreadsheets know UTF-8."""
    delimiter = "\t" if path.suffix == ".tsv" else ","
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_cell, row) for row in chain([header] * bool(header), rows))


def named(names: Sequence[str] | None, count: int) -> Sequence[str] | range:
    """Return the names, or else numbers from 1."""
    return range(1, count + 1) if names is None else names


def write_stack(path: Path, stack: Stack, **layout: Any) -> None:
    """Write float32 samples in the format of the path's extension, and in that writer's layout."""
    write: Any = {".npy": _npy, ".csv": _csv, ".tsv": _csv, ".tif": _tif}.get(path.suffix, _mrc)
    write(path, stack, counted(stack.batches(), stack.shape[0], path.name), **layout)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Place):
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value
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


def _mrc(path: Path, stack: Stack, batches: Iterator[np.ndarray], like: Any = None) -> None:
    """Write a stack of images, or what the open MRC file `like` is, with its calibration."""
    import mrcfile

    with mrcfile.new_mmap(path, stack.shape, mrc_mode=2) as file:
        if len(stack.shape) == 3 and (like is None or like.header.ispg == 0):
            file.set_image_stack()
        file.reset_header_stats()
        file.voxel_size = stack.pixel_size or 0
        if like is not None:
            with np.errstate(all="ignore"):  # a header may have no grid
                file.voxel_size = tuple(np.nan_to_num(like.voxel_size.item(), posinf=0))
            for name in "origin", "nxstart", "nystart", "nzstart", "nlabl", "label":
                file.header[name] = like.header[name]
    with path.open("r+b") as plain:  # on a full disk, writing to the map would kill the process
        plain.seek(-4 * math.prod(stack.shape), os.SEEK_END)
        plain.writelines(batch.tobytes() for batch in batches)
