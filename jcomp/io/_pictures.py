"""Folders of images, one a file; or a single picture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import imageio.v3 as imageio
import netpbmfile
import numpy as np
import tifffile
from PIL import Image

from . import _series, _tiff
from ._dense import stack_source, stacked
from ._formats import PICTURES, TIFFS, files_in
from ._source import Options, Refusal, Source


class Picture(NamedTuple):
    """What a file's header says, and how to read its pixels."""

    shape: tuple[int, ...]
    dtype: np.dtype
    letters: str  # of its axes, as tifffile writes them
    read: Callable[[], np.ndarray]


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open the images of a folder, with 2 before 10, each named by its file."""
    options.allow("images", "pixels_as_samples")
    files = files_in(path, PICTURES + TIFFS) if path.is_dir() else [path]
    if not files:
        raise Refusal(
            f"it holds no 10x matrix and no images ({' '.join(PICTURES + TIFFS)}); "
            "name the file or the folder with the data"
        )
    if files[0].suffix.lower() in TIFFS:
        with _naming(files[0]):
            tiff = tifffile.TiffFile(files[0])
        with tiff:
            holders = [_tiff.files_of(series) for series in tiff.series]
            if len(files) > 1 and {file.resolve() for file in files} == set().union(
                *holders
            ):  # one OME-TIFF set
                source = _tiff.series_source(tiff, tiff.series, options)
                in_order = _tiff.file_of_each_sample(tiff.series, source.shape[0])
                yield source.annotated(sample_names=in_order)
                return
            frames = _tiff.holds_frames(tiff)
        if _series.is_numbered(files) and (frames or _differ_in_length(files)):
            with _series.joined(files, options) as source:
                yield source
            return
    source, names = _stack_of(files, options), tuple(file.name for file in files)
    yield source.annotated(
        **{"feature_names" if options.pixels_as_samples else "sample_names": names}
    )


def _differ_in_length(files: list[Path]) -> bool:
    """Tell stacks that call their frames planes, as ImageJ does, from volumes of one size."""
    first, last = (_picture(file, False).shape for file in (files[0], files[-1]))
    return len(first) > 2 and first != last and last[-2:] == first[-2:]


def _stack_of(files: list[Path], options: Options) -> Source:
    palettes = set(map(_palette, files)) - {b""}
    as_indices = bool(palettes) and all(map(_is_ramp, palettes))
    first, *_ = pictures = [_picture(file, as_indices) for file in files]
    for file, picture in zip(files, pictures, strict=True):
        if picture.shape != first.shape:
            raise Refusal(
                f"its images differ in size: {files[0].name} is {first.shape} and {file.name} is "
                f"{picture.shape}; crop them to one size"
            )
        if picture.dtype != first.dtype:
            raise Refusal(
                f"its images differ in depth: {files[0].name} is {first.dtype} and {file.name} is "
                f"{picture.dtype}; save them on one scale"
            )

    def pixels(number: int) -> np.ndarray:
        with _naming(files[number]):
            return pictures[number].read()

    images = stacked(pixels, (len(files), *first.shape), first.dtype)
    source = stack_source(replace(images, axes=(None, *_tiff.meanings(first.letters))), options)
    if not palettes:
        return source
    reading = "the numbers behind it" if as_indices else "its colours"
    return source.warned(
        f"its images have a palette, and are read as {reading}; "
        "if that is wrong, save them as grey or as RGB images"
    )


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    """Say which of the folder's files is at fault."""
    try:
        yield
    except Refusal as error:
        raise Refusal(f"{file.name}: {error}") from None
    except (OSError, ValueError, IndexError) as error:
        raise Refusal(f"{file.name} is truncated or not an image; replace or remove it") from error


def _palette(file: Path) -> bytes:
    if file.suffix.lower() not in (".png", ".bmp"):
        return b""
    with _naming(file), Image.open(file) as image:
        return bytes(image.getpalette() or ()) if image.mode == "P" else b""


def _is_ramp(palette: bytes) -> bool:
    """Tell a viewer's false colours, which change smoothly, from a photograph's own."""
    colours = np.frombuffer(palette, np.uint8).reshape(-1, 3).astype(int)
    many = len(np.unique(colours, axis=0)) > 128
    return many and bool(np.median(abs(np.diff(colours, axis=0)).max(axis=1)) <= 4)


def _picture(file: Path, as_indices: bool) -> Picture:
    with _naming(file):
        if file.suffix.lower() in TIFFS:
            return _tiff_picture(file)
        if file.suffix.lower() == ".pgm":  # Pillow would stretch the values to 8 or 16 bits
            with netpbmfile.NetpbmFile(file) as pgm:
                shape, dtype, read = pgm.shape, pgm.dtype, partial(netpbmfile.imread, file)
        else:
            about = imageio.improps(file, plugin="pillow")
            shape, dtype = about.shape, about.dtype
            read = partial(imageio.imread, file, plugin="pillow")
            if as_indices and _palette(file):
                shape, read = shape[:2], partial(_indices, file)
    letters = {2: "YX", 3: "YXS" if shape[-1] <= 4 else "QYX"}.get(len(shape), "QYXS")
    return Picture(shape, dtype, letters, read)


def _indices(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return np.asarray(image)


def _tiff_picture(file: Path) -> Picture:
    with tifffile.TiffFile(file) as tiff:
        _tiff.check_codec(tiff)
        series = tiff.series[0]  # a smaller one after it is a thumbnail
        if (count := sum(other.size >= series.size for other in tiff.series)) > 1:
            raise Refusal(f"it holds {count} separate images; read it as a stack of its own")
        if series.is_multifile:
            raise Refusal(
                "it is part of a set of files that is not the whole folder; name that file"
            )
        return Picture(series.shape, series.dtype, series.axes, partial(tifffile.imread, file))
