"""CXI files: frames whose `axes` attribute says what each axis is, and the detector's masks."""

import re
from collections.abc import Iterable
from dataclasses import replace

import h5py
import numpy as np

from ._dense import LazyArray
from ._detectors import fits, masked_source, spread
from ._hdf5_arrays import lazy, text_of
from ._source import FileAdvice, Options, Refusal, Source

_OF_THE_DETECTOR = {"module_identifier": "module", "y": "y", "x": "x"}
# Invalid, saturated, hot, dead, shadowed, bad, missing or noisy; and Cheetah's two for pixels to
# be ignored. The standard's other bits say that a pixel has signal, or lies in the support.
_CXI_BAD_BITS, _HARMLESS, _EVERY_BIT = 0x6FF, 0x11000, 0xFFFFFFFF


def frames_among(names: Iterable[str]) -> list[str]:
    """Return the places where the standard keeps the main data."""
    return [name for name in names if re.fullmatch(r"entry_\d+/data_\d+/data", name)]


def source(
    file: h5py.File, data: h5py.Dataset, arrays: dict[str, h5py.Dataset], options: Options
) -> Source:
    """Return the frames, with the masks that lie beside any link to them."""
    warnings: list[str] = []
    frames = lazy(data, warnings)
    axes = ":".join(text_of(data, "axes")).split(":")
    if len(axes) != data.ndim:  # they are implicit, unless the caller knows better
        implicit = ["", ""] if options.transpose and data.ndim > 2 else ["y", "x"]
        axes = [*[""] * data.ndim, *implicit][-data.ndim :]
    frames = replace(frames, axes=tuple(map(_OF_THE_DETECTOR.get, axes)))

    def arranged(array: LazyArray) -> LazyArray:
        """Put the first scanned axis first. Without one, the file holds a single frame."""
        if data.ndim > 2 and (options.transpose or options.pixels_as_samples):
            return array
        return array.moved(frames.axes.index(None), 0) if None in frames.axes else array.alone()

    groups = [name.rpartition("/")[0] for name, array in arrays.items() if array == data]
    beside = (f"{group}/{mask}".lstrip("/") for group in groups for mask in ("mask", "mask_shared"))
    stack, masks = arranged(frames), []
    for flags in dict.fromkeys(arrays[name] for name in beside if arrays.get(name, data) != data):
        if flags.ndim == data.ndim and fits(flags.shape, data.shape):
            masks.append(arranged(lazy(flags, warnings)))
        elif options.transpose and flags.shape == stack.shape[:-1]:
            masks.append(lazy(flags, warnings).alone().moved(0, flags.ndim))
        elif fits(flags.shape, stack.shape) or flags.shape == stack.shape[1:]:
            masks.append(spread(lazy(flags, warnings), stack.shape))
        else:
            cause = f"its mask has shape {flags.shape} and a sample {stack.shape[1:]}"
            raise Refusal(FileAdvice(cause, "check {dataset}"))
    return masked_source(stack, masks, _bits(file, masks, warnings), options).warned(*warnings)


def _bits(file: h5py.File, masks: list[LazyArray], warnings: list[str]) -> int:
    """Return the bits that rule a pixel out. The European XFEL has its own, and all are faults."""
    if "entry_1/trainId" in file:
        return _EVERY_BIT
    found = 0
    for flags in masks:
        first = flags.take((slice(0, 1), *[slice(None)] * (len(flags.shape) - 1)))
        found |= int(np.bitwise_or.reduce(first.astype(np.uint32), axis=None))
    detector = file.get("entry_1/instrument_1/detector_1")
    if (
        any(len(flags.shape) == 4 and flags.shape[0] > 1 for flags in masks)
        and file.get("entry_1/data_1") == detector
        and "cheetah" not in file
    ):
        if found & ~_CXI_BAD_BITS:
            warnings.append(
                "it has the European XFEL's layout, so every bit of its mask is a fault"
            )
        return _EVERY_BIT
    if unknown := found & ~(_CXI_BAD_BITS | _HARMLESS):
        cause = (
            f"its mask has the bits {unknown:#x}, which CXI does not define; those pixels are kept"
        )
        warnings.append(FileAdvice(cause, "if they are faults, give the fit your own {mask}"))
    return _CXI_BAD_BITS
