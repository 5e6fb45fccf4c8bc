"""Image files: a TIFF stack or a picture, or a folder of either."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import imageio.v3 as imageio
import netpbmfile
import numpy as np
from PIL import Image

from . import _scanimage, _series, _tiff
from ._dense import Index, LazyArray, stack_source, stacked
from ._formats import PICTURES, TIFFS, files_in
from ._source import Options, Refusal, Source, require

_PNG_CHANNELS = {b"\x10\x02": 3, b"\x10\x04": 2, b"\x10\x06": 4}  # by bit depth and colour type


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a file's images, or a folder's, with 2 before 10."""
    options.allow("images", "pixels_as_samples")
    files = files_in(path, PICTURES + TIFFS) if path.is_dir() else [path]
    if not files:
        raise Refusal(
            f"it holds no 10x matrix and no images ({' '.join(PICTURES + TIFFS)}); "
            "name the file or the folder with the data"
        )
    with ExitStack() as stack:
        if files[0].suffix.lower() not in TIFFS:
            yield _one_a_file(files, options)
            return
        with _series.naming(files[0]) if path.is_dir() else nullcontext():
            tiff = stack.enter_context(_tiff.open_tiff(files[0]))
        if tiff.pages.first.is_scanimage and _series.is_numbered(files):
            yield stack.enter_context(_scanimage.open_files(files, options))
        elif path.is_file():
            own = [series for series in tiff.series if path.resolve() in _tiff.files_of(series)]
            yield _tiff.series_source(tiff, own or tiff.series, options)
        elif files[1:] and set(map(Path.resolve, files)) == _tiff.files_of(*tiff.series):
            source = _tiff.series_source(tiff, tiff.series, options)  # one OME-TIFF set
            yield source.annotated(sample_names=_tiff.file_of_each_sample(tiff, source.shape[0]))
        elif _series.is_numbered(files) and (_tiff.holds_frames(tiff) or _differ_in_length(files)):
            yield stack.enter_context(_series.open_files(files, options))
        else:
            yield _one_a_file(files, options)


def _differ_in_length(files: list[Path]) -> bool:
    """Tell stacks that call their frames planes, as ImageJ does, from volumes of one size."""
    first, last = (_picture(file, False).shape for file in (files[0], files[-1]))
    return len(first) > 2 and first != last and last[-2:] == first[-2:]


def _one_a_file(files: list[Path], options: Options) -> Source:
    """Each file is one sample, or with `pixels_as_samples` one feature, and gives it its name."""
    palettes = set(map(_palette, files)) - {b""}
    as_indices = bool(palettes) and all(map(_is_ramp, palettes))
    first, *_ = pictures = [_picture(file, as_indices) for file in files]
    _series.check_sizes(files, [picture.shape for picture in pictures])
    for file, picture in zip(files, pictures, strict=True):
        if picture.dtype.name != first.dtype.name:
            raise Refusal(
                f"its images differ in depth: {files[0].name} is {first.dtype.name} and "
                f"{file.name} is {picture.dtype.name}; save them on one scale"
            )

    def pixels(number: int) -> np.ndarray:
        with _series.naming(files[number]):
            return pictures[number].whole()

    images = stacked(pixels, (len(files), *first.shape), first.dtype)
    images = replace(images, axes=(None, *first.axes), warnings=first.warnings)
    if palettes:
        images = images.warned(
            "its images have a palette, and are read as "
            f"{'the numbers behind it' if as_indices else 'its colours'}; "
            "if that is wrong, save them as grey or as RGB images"
        )
    names = "feature_names" if options.pixels_as_samples else "sample_names"
    return stack_source(images, options).annotated(**{names: tuple(file.name for file in files)})


def _palette(file: Path) -> bytes:
    if file.suffix.lower() not in (".png", ".bmp"):
        return b""
    with _series.naming(file), Image.open(file) as image:
        return bytes(image.getpalette() or ()) if image.mode == "P" else b""


def _is_ramp(palette: bytes) -> bool:
    """Tell a viewer's false colours, which change smoothly, from a photograph's own."""
    colours = np.frombuffer(palette, np.uint8).reshape(-1, 3).astype(int)
    many = len(np.unique(colours, axis=0)) > 128
    return many and bool(np.median(abs(np.diff(colours, axis=0)).max(axis=1)) <= 4)


def _picture(file: Path, as_indices: bool) -> LazyArray:
    """Read a file's header. The file is not left open."""
    with _series.naming(file), file.open("rb") as stream:
        if file.suffix.lower() in TIFFS:
            return _tiff_picture(file)
        header = stream.read(26)
        read: Callable[[Path], np.ndarray]
        if file.suffix.lower() == ".pgm":  # Pillow would stretch the values to 8 or 16 bits
            with netpbmfile.NetpbmFile(file) as pgm:
                shape, dtype, read = pgm.shape, pgm.dtype, netpbmfile.imread
        else:
            about = imageio.improps(file, plugin="pillow")
            shape, dtype, read = about.shape, about.dtype, partial(imageio.imread, plugin="pillow")
        if as_indices and _palette(file):
            shape, read = shape[:2], partial(imageio.imread, plugin="pillow", mode="P")
        if header[1:4] == b"PNG" and header[24:] in _PNG_CHANNELS:  # Pillow would keep 8 bits
            read = _read_deep_png
            shape, dtype = (*shape[:2], _PNG_CHANNELS[header[24:]]), np.dtype(np.uint16)
    axes = ("y", "x", "channel") if len(shape) > 2 and shape[-1] <= 4 else ("y", "x")
    return LazyArray(shape, dtype, lambda index: read(file)[index], (None, *axes)[-len(shape) :])


def _read_deep_png(file: Path) -> np.ndarray:
    return require("imagecodecs", "imagecodecs").png_decode(file.read_bytes())


def _tiff_picture(file: Path) -> LazyArray:
    def take(index: Index) -> np.ndarray:
        with _tiff.open_tiff(file) as tiff:
            return _tiff.array_of(tiff.series[0]).take(index)

    with _tiff.open_tiff(file) as tiff:
        series = tiff.series[0]  # a smaller one after it is a thumbnail
        if (count := sum(other.size >= series.size for other in tiff.series)) > 1:
            raise Refusal(f"it holds {count} separate images; read it as a stack of its own")
        if series.is_multifile:
            raise Refusal("it is part of a set that is not the whole folder; name that file")
        return replace(_tiff.array_of(series), take=take)
