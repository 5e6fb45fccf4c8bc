"""NeXus's default signal, axes and pixel masks. Plain HDF5 is the case that has none of them."""

import re
from collections.abc import Mapping
from dataclasses import replace

import h5py
import numpy as np

from ._dense import LazyArray, joined
from ._detectors import fits, masked_source, spread
from ._hdf5_arrays import lazy, text_of
from ._source import FileAdvice, Options, Source

_MASK = re.compile(r"(.*?)/?(detectorSpecific/)?\bpixel_mask(_\d+)?")
_NEXUS_BAD_BITS = 0xFFFF  # the upper bits only describe a pixel
_NO_READING = 2**32 - 1  # what an Eiger writes in gaps and faulty pixels


def signals(file: h5py.File, links: Mapping[str, h5py.Dataset | str]) -> list[str]:
    """Return the matrices that the file marks as signals: only the default one, if it has one."""
    found = []
    for name, item in links.items():
        group, _, own = name.rpartition("/")
        marked = own in text_of(file[group or "/"], "signal")
        if isinstance(item, str):
            found += [name] * marked
        elif item.ndim > 1 and (marked or text_of(item, "signal") == ["1"]):
            found.append(name)
    path = ""
    while (step := text_of(file[path or "/"], "default")) and path.count("/") < 32:
        if not isinstance(file.get(path + step[0]), h5py.Group):
            break
        path += step[0] + "/"
    return [name for name in found if name.startswith(path)] or found


def source(
    file: h5py.File, names: list[str], arrays: dict[str, h5py.Dataset], options: Options
) -> Source:
    """Return an array, or the parts of a run one after another, with their detector's masks."""
    warnings: list[str] = []
    data, group = arrays[names[0]], names[0].rpartition("/")[0]
    parts = [lazy(arrays[name], warnings) for name in names]
    if len(parts) > 1 and group.startswith("MDF/"):  # EMAN2 stores each image on its own
        parts = [part.alone() for part in parts]
    frames = joined(parts) if len(parts) > 1 else parts[0]

    axes = ":".join(text_of(file[group or "/"], "axes") or text_of(data, "axes")).split(":")
    if len(axes) == len(frames.shape):
        scales = (arrays.get(f"{group}/{axis}".lstrip("/")) for axis in axes)
        sized = zip(scales, frames.shape, strict=True)
        places = tuple(s if s is not None and s.shape == (n,) else None for s, n in sized)
        frames = replace(frames, places=places)

    masks = _masks(names[0], frames.shape, arrays, warnings) if len(frames.shape) > 2 else []
    flags = [spread(lazy(mask, warnings), frames.shape) for mask in masks]
    result = masked_source(frames, flags, _NEXUS_BAD_BITS, options)
    return result.warned(*warnings, *_unmasked_gaps(frames, result))


def _unmasked_gaps(frames: LazyArray, source: Source) -> list[str]:
    if frames.dtype != np.uint32 or len(frames.shape) != 3 or 0 in frames.shape:
        return []
    mask = source.annotations.mask
    first = source.rows(0, 1) if mask is None else source.rows(0, 1)[:, mask]
    if not (gaps := np.count_nonzero(first == _NO_READING)):
        return []
    cause = (
        f"{gaps:,} values of its first sample are {_NO_READING}, a detector's sign of no reading"
    )
    return [FileAdvice(cause, "read the master file, with its mask", "give the fit a {mask}")]


def _masks(
    name: str, shape: tuple[int, ...], arrays: dict[str, h5py.Dataset], warnings: list[str]
) -> list[h5py.Dataset]:
    """Return the masks of the detector that holds the data, or else of its entry's only one."""
    detectors: dict[str, list[h5py.Dataset]] = {}
    for place, array in arrays.items():
        if (match := _MASK.fullmatch(place)) and array != arrays[name]:
            detectors.setdefault(match[1], []).append(array)
    holders = {place.rpartition("/")[0] for place, array in arrays.items() if array == arrays[name]}
    in_entry = [place for place in detectors if place.partition("/")[0] == name.partition("/")[0]]
    own = [place for place in detectors if place in holders] or in_entry
    fitting = {
        frozenset(found)
        for d in own
        if (found := [m for m in detectors[d] if fits(m.shape, shape)])
    }
    if own and len(fitting) != 1:
        cause = "no one pixel_mask is known to fit these frames, so none is applied"
        warnings.append(FileAdvice(cause, "give the fit a {mask}"))
    return list(fitting.pop()) if len(fitting) == 1 else []
