"""CXI files: frames whose `axes` attribute says what each axis is, and the detector's masks."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace

import h5py
import numpy as np

from ._dense import LazyArray
from ._detectors import detector_source, fits
from ._hdf5_arrays import Field, lazy, text_of, written
from ._source import FileAdvice, Options, Refusal, Source

_OF_THE_DETECTOR = {"module_identifier": "module", "y": "y", "x": "x"}
# Invalid, saturated, hot, dead, shadowed, bad, missing or noisy; and Cheetah's two for pixels to
# be ignored. The standard's other bits say that a pixel has signal, or lies in the support.
_CXI_BAD_BITS, _HARMLESS, _EVERY_BIT = 0x6FF, 0x11000, 0xFFFFFFFF


def frames_among(names: Iterable[str]) -> list[str]:
    """Return the places where the standard keeps the main data."""
    return [name for name in names if re.fullmatch(r"entry_\d+/data_\d+/data", name)]


def source(file: h5py.File, name: str, fields: dict[str, Field], options: Options) -> Source:
    """Return the frames, with the masks that lie beside any link to them."""
    data = fields[name]
    ndim, axes = len(data.shape), ":".join(text_of(file[name], "axes")).split(":")
    if len(axes) != ndim:  # they are implicit, unless the caller knows better
        implicit = ["", ""] if options.transpose and ndim > 2 else ["y", "x"]
        axes = [*[""] * ndim, *implicit][-ndim:]
    meanings = tuple(map(_OF_THE_DETECTOR.get, axes))
    as_stored = ndim > 2 and (options.transpose or options.pixels_as_samples)

    def arranged(array: LazyArray) -> LazyArray:
        """Put the first scanned axis first. Without one, the file holds a single frame."""
        if as_stored:
            return array
        return array.moved(meanings.index(None), 0) if None in meanings else array.alone()

    axis = ndim - 1 if as_stored and options.transpose else 0
    frames, kept = lazy(file, name), np.ones(1, bool)
    if None in meanings:
        frames, kept = written(file, [name], axis if as_stored else meanings.index(None))
    stack, masks = arranged(replace(frames, axes=meanings)), []

    groups = [posixpath.dirname(link) for link, field in fields.items() if field == data]
    beside = (posixpath.join(group, mask) for group in groups for mask in ("mask", "mask_shared"))
    for path in {fields[path]: path for path in beside if fields.get(path, data) != data}.values():
        flags = lazy(file, path)
        if len(flags.shape) == ndim and fits(flags.shape, data.shape):
            masks.append(arranged(flags))
        elif options.transpose and flags.shape == stack.shape[:-1]:
            masks.append(flags.alone().moved(0, len(flags.shape)))
        elif fits(flags.shape, stack.shape) or flags.shape == stack.shape[1:]:
            masks.append(flags if len(flags.shape) == len(stack.shape) else flags.alone())
        elif flags.shape:
            cause = f"its mask has shape {flags.shape} and a sample {stack.shape[1:]}"
            raise Refusal(FileAdvice(cause, "check {dataset}"))
    bits, warnings = _bits(file, masks)
    return detector_source(stack.warned(*warnings), options, masks, bits, kept, axis)


def _bits(file: h5py.File, masks: list[LazyArray]) -> tuple[int, list[str]]:
    """Return the bits that flag a bad pixel, and any warning. At the European XFEL, all do."""
    if "entry_1/trainId" in file:
        return _EVERY_BIT, []
    found = 0
    for flags in masks:
        first = flags.take((slice(0, 1), *[slice(None)] * (len(flags.shape) - 1)))
        found |= int(np.bitwise_or.reduce(first.astype(np.uint32), axis=None))
    if (
        any(len(flags.shape) == 4 and flags.shape[0] > 1 for flags in masks)
        and file.get("entry_1/data_1") == file.get("entry_1/instrument_1/detector_1")
        and "cheetah" not in file
    ):
        warning = "it has the European XFEL's layout, so every bit of its mask flags a bad pixel"
        return _EVERY_BIT, [warning] if found & ~_CXI_BAD_BITS else []
    unknown = found & ~(_CXI_BAD_BITS | _HARMLESS)
    cause = f"its mask has the bits {unknown:#x}, which CXI does not define; those pixels are kept"
    warning = FileAdvice(cause, "if they are bad, give the fit your own {mask}")
    return _CXI_BAD_BITS, [warning] if unknown else []
