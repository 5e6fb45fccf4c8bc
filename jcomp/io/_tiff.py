"""TIFF stacks, with the meaning of their axes. An OME-TIFF can go on in other files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from ._dense import LazyArray, elementwise, joined, mapped, stack_source, stacked
from ._source import FileAdvice, Options, Refusal, Source, require

_AXIS_LETTERS = {"X": "x", "Y": "y", "Z": "z", "T": "time"} | dict.fromkeys("CSE", "channel")
_BUILT_IN = {1, 8, 32773, 32946, 34925}  # the compressions that tifffile decodes by itself
_STRAIGHT_LINE, _UNCALIBRATED = 0, 20  # ImageJ's calibration functions


@contextmanager
def open_tiff(path: Path) -> Iterator[TiffFile]:
    """Open a file, unless it is truncated or its compression needs a missing library."""
    with TiffFile(path, is_scanimage=False) as file:  # or it guesses the pages, and can lose one
        if not _is_complete(file):
            raise Refusal("it is truncated: some of its pages are missing; copy or export it again")
        page = file.pages.first
        whole_bytes = page.bitspersample in (1, 8, 16, 32, 64)
        if page.compression not in _BUILT_IN or page.predictor > 2 or not whole_bytes:
            require("imagecodecs", "imagecodecs")
        yield file


def series_source(file: TiffFile, found: list[TiffPageSeries], options: Options) -> Source:
    """Return some series of a file, one after another."""
    if any(page is None for series in found for page in _linked(series)):
        raise Refusal("some of its images are in files that are missing; put them together")
    if options.pixels_as_samples and found[0].axes.endswith("S"):
        cause = "{pixels_as_samples} needs a stack of grey images, and these have colour"
        raise Refusal(FileAdvice(cause))
    if len(found) == 1:
        return stack_source(_only_series(found[0], options), options)
    if any(len(own.shape) > 3 or "C" in own.axes or own.is_multifile for own in found):
        return stack_source(joined([_samples_first(series) for series in found]), options)
    return stack_source(_page_by_page(file), options)


def holds_frames(file: TiffFile) -> bool:
    """Tell a file with several images that it does not call planes or channels of one."""
    first = file.series[0]
    several = sum(series.size >= first.size for series in file.series) > 1
    return not first.is_multifile and (several or any(letter in "TIQ" for letter in first.axes))


def files_of(*found: TiffPageSeries) -> set[Path]:
    """Return the files that hold the pages of some series."""
    pages = (page for series in found for page in _linked(series) or [series.keyframe] if page)
    return {Path(page.parent.filehandle.path) for page in pages}


def file_of_each_sample(file: TiffFile, samples: int) -> tuple[str, ...] | None:
    """Return the files' names in the order of their pages, if there is one for each sample."""
    names = {page.parent.filename: None for own in file.series for page in _linked(own) if page}
    return tuple(names) if len(names) == samples else None


def _linked(series: TiffPageSeries) -> list[TiffPage | TiffFrame | None]:
    """Return the pages of a series whose metadata can point to other files."""
    return list(series) if series.kind in ("ome", "mmstack", "ndtiff") else []


def _is_complete(file: TiffFile) -> bool:
    """The last page must point to no other: tifffile only logs a chain that breaks off."""
    if len(file.pages) == 0 or (position := file.pages.next_page_offset) is None:
        return False
    file.filehandle.seek(position)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        return False
    return (file.imagej_metadata or {}).get("images", 1) == 1 or file.series[0].kind != "generic"


def _only_series(series: TiffPageSeries, options: Options) -> LazyArray:
    """The channels or planes of a lone image are a stack, unless they are its colours."""
    if series.axes != "SYX" or series.keyframe.photometric != PHOTOMETRIC.RGB:
        return _samples_first(series, otherwise=None if series.axes[0] == "Y" else 0)
    planes = array_of(series)
    if options.pixels_as_samples:
        return planes
    if series.kind != "shaped":
        return planes.alone().moved(1, 3)
    # By default, tifffile saves any three or four images as colours.
    colours = series.dtype == np.uint8
    return (planes.alone().moved(1, 3) if colours else planes).warned(
        f"its {series.shape[0]} planes could be colours or a stack, and are read as "
        f"{'one colour image' if colours else 'a stack'}; save a stack as "
        "photometric='minisblack', and colours last"
    )


def _samples_first(series: TiffPageSeries, otherwise: int | None = None) -> LazyArray:
    """Put time first, or else the outermost axis that is neither channels nor the image's own."""
    array, letters = array_of(series), series.axes
    free = (axis for axis, letter in enumerate(letters[:-2]) if letter not in "CSEY")
    axis = letters.index("T") if "T" in letters else next(free, otherwise)
    if not axis:
        return array.alone() if axis is None else array
    warning = f"its axes are {letters}, and its samples lie on {letters[axis]}, not the first"
    return array.moved(axis, 0).warned(warning)


def array_of(series: TiffPageSeries) -> LazyArray:
    """Return a series with its axes in the file's order."""
    shape, dtype, file = series.shape, series.dtype, series.keyframe.parent
    if not series.is_multifile and series.dataoffset is not None:
        path = Path(file.filehandle.path)
        array = mapped(path, series.dataoffset, shape, dtype.newbyteorder(file.byteorder))
    else:
        leading = max(k for k in range(len(shape)) if len(series) % math.prod(shape[:k]) == 0)
        pages = np.arange(len(series)).reshape(math.prod(shape[:leading]), -1).tolist()
        array = stacked(
            lambda n: np.stack([_pixels(series[page]) for page in pages[n]]), shape, dtype, leading
        )
    array = replace(array, axes=tuple(map(_AXIS_LETTERS.get, series.axes)))
    return _calibrated(array, file.imagej_metadata or {}) if dtype.kind == "u" else array


def _calibrated(array: LazyArray, imagej: dict[str, Any]) -> LazyArray:
    """ImageJ stores signed 16-bit values plus 32768, with a calibration that subtracts it."""
    function, offset, slope = imagej.get("cf", _UNCALIBRATED), imagej.get("c0"), imagej.get("c1")
    if function == _STRAIGHT_LINE and offset is not None and slope is not None:
        dtype = np.int16 if (offset, slope) == (-32768, 1) else np.float32
        return elementwise(lambda values: offset + float(slope) * values, dtype, array)
    warning = (
        "its ImageJ calibration is not linear, and is not applied; convert it to 32 bits there"
    )
    return array if function == _UNCALIBRATED else array.warned(warning)


def _pixels(page: TiffPage | TiffFrame | None) -> np.ndarray:
    assert page is not None  # a series with a missing page was refused
    if not page.parent.filehandle.closed:
        return page.asarray()
    page.parent.filehandle.open()  # tifffile closes the other files of a set
    with page.parent.filehandle:
        return page.asarray()


def _page_by_page(file: TiffFile) -> LazyArray:
    """A file that was written by appending has one series for each write."""
    first = file.pages.first
    for number, page in enumerate(file.pages):
        if page.shape != first.shape:
            raise Refusal(
                f"its images differ in size: page 1 is {first.shape} and page {number + 1} is "
                f"{page.shape}; crop them to one size"
            )
    dtype = np.result_type(*{series.dtype for series in file.series})
    images = stacked(
        lambda number: file.pages[number].asarray(), (len(file.pages), *first.shape), dtype
    )
    return replace(images, axes=(None, *map(_AXIS_LETTERS.get, first.axes)))
