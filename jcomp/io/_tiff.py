"""TIFF stacks, with the meaning of their axes. An OME-TIFF can go on in other files."""

import importlib.util
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from ._dense import LazyArray, joined, mapped, stack_source, stacked
from ._source import FileAdvice, Options, Refusal, Source

_AXIS_LETTERS = {"X": "x", "Y": "y", "Z": "z", "T": "time"} | dict.fromkeys("CSE", "channel")
_BUILT_IN = {1, 8, 32773, 32946, 34925}  # the compressions that tifffile decodes by itself


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a TIFF file's images."""
    options.allow("a TIFF file", "pixels_as_samples")
    with TiffFile(path) as file:
        if not _is_complete(file):
            raise Refusal("it is truncated: some of its pages are missing; copy or export it again")
        own = [series for series in file.series if Path(file.filehandle.path) in files_of(series)]
        yield series_source(file, own or file.series, options)


def series_source(file: TiffFile, found: list[TiffPageSeries], options: Options) -> Source:
    """Return some series of a file, one after another."""
    check_codec(file)
    if any(page is None for series in found for page in _linked(series)):
        raise Refusal(
            "some of its images are in files that are missing; put the whole set together"
        )
    if options.pixels_as_samples and found[0].axes.endswith("S"):
        cause = "{pixels_as_samples} needs a stack of grey images, and these have colour"
        raise Refusal(FileAdvice(cause))
    warnings: list[str] = []
    if len(found) == 1:
        images = _only_series(found[0], options, warnings)
    elif any(
        len(series.shape) > 3 or "C" in series.axes or series.is_multifile for series in found
    ):
        images = joined([_stack(series, _sample_axis(series, warnings)) for series in found])
    else:
        images = _page_by_page(file)
    return stack_source(images, options).warned(*dict.fromkeys(warnings))


def check_codec(file: TiffFile) -> None:
    """Name the library that a file's pixels need, before any is read."""
    page = file.pages.first
    plain = (
        page.compression in _BUILT_IN
        and page.predictor < 3
        and page.bitspersample in (1, 8, 16, 32, 64)
    )
    if not plain and importlib.util.find_spec("imagecodecs") is None:
        raise ImportError("its compression needs imagecodecs; run `pip install imagecodecs`")


def meanings(axes: str) -> tuple[str | None, ...]:
    """Return the words for tifffile's letters."""
    return tuple(map(_AXIS_LETTERS.get, axes))


def holds_frames(file: TiffFile) -> bool:
    """Tell a file with several images that it does not call planes or channels of one."""
    first = file.series[0]
    several = sum(series.size >= first.size for series in file.series) > 1
    return not first.is_multifile and (several or any(letter in "TIQ" for letter in first.axes))


def files_of(series: TiffPageSeries) -> set[Path]:
    """Return the files that hold a series' pages."""
    holders = [page.parent for page in _linked(series) if page] or [series.keyframe.parent]
    return {Path(holder.filehandle.path) for holder in holders}


def file_of_each_sample(found: list[TiffPageSeries], samples: int) -> tuple[str, ...] | None:
    """Return the files' names in the order of their pages, if there is one for each sample."""
    names = {page.parent.filename: None for series in found for page in _linked(series) if page}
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


def _only_series(series: TiffPageSeries, options: Options, warnings: list[str]) -> LazyArray:
    """The channels or planes of a lone image are a stack, unless they are its colours."""
    if series.axes == "SYX" and series.keyframe.photometric == PHOTOMETRIC.RGB:
        by_chance = series.kind == "shaped"  # tifffile saves any three or four images in this way
        colours = not (options.pixels_as_samples or (by_chance and series.dtype != np.uint8))
        if by_chance and not options.pixels_as_samples:
            reading = "one colour image" if colours else "a stack"
            warnings.append(
                f"its {series.shape[0]} planes could be colours or a stack, and are read as "
                f"{reading}; save a stack as photometric='minisblack', and colours last"
            )
        if colours:
            return _stack(series, None).moved(1, 3)
    axis = _sample_axis(series, warnings)
    return _stack(series, 0 if axis is None and series.axes[0] != "Y" else axis)


def _sample_axis(series: TiffPageSeries, warnings: list[str]) -> int | None:
    """Return time, or else the outermost axis that is neither channels nor the image's own."""
    free = [axis for axis, letter in enumerate(series.axes[:-2]) if letter not in "CSEY"]
    axis = series.axes.index("T") if "T" in series.axes else free[0] if free else None
    if axis:
        along = series.axes[axis]
        warnings.append(
            f"its axes are {series.axes}, and its samples lie on {along}, not the first"
        )
    return axis


def _stack(series: TiffPageSeries, axis: int | None) -> LazyArray:
    """Return a series with this axis first; or with none, as one sample."""
    shape, dtype, file = series.shape, series.dtype, series.keyframe.parent
    if not series.is_multifile and series.dataoffset is not None:
        path = Path(file.filehandle.path)
        array = mapped(path, series.dataoffset, shape, dtype.newbyteorder(file.byteorder))
    elif axis is None or len(series) % math.prod(shape[: axis + 1]):  # samples share a page
        array = LazyArray(shape, dtype, lambda index: series.asarray()[index])
    else:
        numbers, sample = (
            np.arange(len(series)).reshape(*shape[: axis + 1], -1),
            shape[:axis] + shape[axis + 1 :],
        )

        def frame(number: int) -> np.ndarray:
            pages = numbers.take(number, axis).ravel().tolist()
            return np.stack([_pixels(series[page]) for page in pages]).reshape(sample)

        array = stacked(frame, (shape[axis], *sample), dtype).moved(0, axis)
    array = replace(array, axes=meanings(series.axes))
    return array.alone() if axis is None else array.moved(axis, 0)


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
    return replace(images, axes=(None, *meanings(first.axes)))
