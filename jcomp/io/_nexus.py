"""NeXus: the default signal, and what its NXdata and NXdetector groups say of it.

Plain HDF5 is the case in which they say nothing.
"""

import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace

import h5py
import numpy as np

from ._dense import LazyArray, array_source, elementwise, joined, missing_unless
from ._detectors import detector_source, fits
from ._hdf5_arrays import Field, lazy, text_of, written
from ._source import FileAdvice, Options, Refusal, Source

_LIMITS = ["underload_value", "saturation_value", "countrate_correction_count_cutoff"]
_LIMITS += ["bit_depth_image", "bit_depth_readout"]
_OF_A_DETECTOR = re.compile(
    rf"(.*?)/?(?:detectorSpecific/)?\b(pixel_mask(?:_\d+)?|image_key|{'|'.join(_LIMITS)})"
)
_EIGER_LINK = re.compile(r"(?<=data/data)_\d{6}$")
_TERMS = {"offset": "offset", "scale_factor": "factor", "scaling_factor": "factor"}
_BAD_BITS = 0xFFFF  # of a pixel_mask; the upper bits only describe a pixel


def signals(file: h5py.File, links: Mapping[str, Field | str]) -> list[str]:
    """Return the matrices that the file marks as signals: only the default one, if it has one."""
    found = []
    for name, item in links.items():
        group, own = posixpath.split(f"/{name}")
        if isinstance(item, str):
            found += [name] * (own in text_of(file[group], "signal"))
        elif len(item.shape) > 1 and (
            own in text_of(file[group], "signal") or text_of(file[name], "signal") == ["1"]
        ):
            found.append(name)
    path = ""
    while (step := text_of(file[path or "/"], "default")) and path.count("/") < 32:
        if not isinstance(file.get(path + step[0]), h5py.Group):
            break
        path += step[0] + "/"
    return [name for name in found if name.startswith(path)] or found


def source(file: h5py.File, names: list[str], fields: dict[str, Field], options: Options) -> Source:
    """Return a dataset, or the parts of a run one after another."""
    if len(names) > 1 and names[0].startswith("MDF/"):  # EMAN2 stores each image on its own
        return array_source(joined([lazy(file, name).alone() for name in names]), options)
    links = [name for name, field in fields.items() if field == fields[names[0]]]
    detector, warnings = _detector(file, links, fields)
    ndim = len(fields[names[0]].shape)
    axis = ndim - 1 if options.transpose and len(names) == 1 and "image_key" not in detector else 0
    frames, kept = written(file, names, axis)
    frames = _scaled(file, links, _in_range(file, names[0], detector, frames.warned(*warnings)))

    if "image_key" in detector:
        if len(keys := np.ravel(file[detector["image_key"]])) < len(kept):
            raise Refusal(
                f"its image_key is for {len(keys)} of {len(kept)} frames; export it again"
            )
        if others := np.count_nonzero(keys[: len(kept)][kept]):
            frames = frames.warned(f"its {others:,} dark, flat and invalid frames are left out")
        kept = kept & (keys[: len(kept)] == 0)

    group = posixpath.dirname(names[0])
    axes = ":".join(text_of(file[f"/{group}"], "axes") or text_of(file[names[0]], "axes"))
    if len(scales := [posixpath.join(group, name) for name in axes.split(":")]) == ndim:
        places = tuple(
            _scaled(file, [name], lazy(file, name)).whole()
            if name in fields and fields[name].shape == (size,)
            else None
            for name, size in zip(scales, frames.shape, strict=True)
        )
        frames = replace(frames, places=places)
    masks = [lazy(file, path) for name, path in detector.items() if name.startswith("pixel_mask")]
    return detector_source(frames, options, masks, _BAD_BITS, kept, axis)


def _detector(
    file: h5py.File, links: list[str], fields: dict[str, Field]
) -> tuple[dict[str, str], list[str]]:
    """Return where the fields of the signal's detector are, and any warning.

    That is the detector that links to the signal, or else the only one in its entry that fits it.
    """
    shape, holders = fields[links[0]].shape, set(map(posixpath.dirname, links))
    detectors: dict[str, dict[str, str]] = {}
    for path in sorted(fields, key=lambda path: path.count("/")):
        if (match := _OF_A_DETECTOR.fullmatch(path)) and path not in links:
            # The groups of its modules and thresholds only add what a detector's own lacks.
            owner = next((at for at in detectors if path.startswith(f"{at}/")), match[1])
            detectors.setdefault(owner, {}).setdefault(match[2], path)
    linked = {name: path for h in holders for name, path in detectors.get(h, {}).items()}
    is_detector = any(text_of(file[f"/{h}"], "NX_class") == ["NXdetector"] for h in holders)
    if linked or is_detector or len(shape) < 3:
        candidates = [linked]
    else:
        entries = {link.partition("/")[0] for link in links}
        candidates = [own for at, own in detectors.items() if at.partition("/")[0] in entries]
        candidates = [own for own in candidates if "pixel_mask" in own] or candidates

    def misfits(own: dict[str, str]) -> list[str]:
        masks = (name for name in own if name.startswith("pixel_mask"))
        return [
            name for name in masks if len(shape) < 3 or not fits(fields[own[name]].shape, shape)
        ]

    fitting = {
        frozenset(map(fields.get, own.values())): own for own in candidates if not misfits(own)
    }
    if len(fitting) == 1 or not candidates:
        return next(iter(fitting.values()), {}), []
    cause = "no one detector's pixel_mask and limits are known to fit these frames"
    rest = {name: path for name, path in linked.items() if name not in misfits(linked)}
    return rest, [FileAdvice(cause, "give the fit a {mask}")]


def _in_range(file: h5py.File, name: str, detector: dict[str, str], frames: LazyArray) -> LazyArray:
    """Make values missing if they are beyond the detector's limits, or are Dectris's codes."""
    limits = {key: np.max(file[path]).item() for key, path in detector.items() if key in _LIMITS}
    lowest = limits.get("underload_value", -math.inf)
    highest = limits.get("countrate_correction_count_cutoff", math.inf)
    highest = limits.get("saturation_value", highest)
    data = file[name]
    depth = 8 * data.dtype.itemsize
    is_part = name == "entry/data/data" and bool(re.search(r"_data_\d{6}\.h5$", file.filename))
    has_code = data.ndim == 3 and data.dtype in ("u2", "u4") and 2**depth - 1 in data[:1]
    is_eiger = is_part or "image_nr_low" in data.attrs or bool(_EIGER_LINK.search(name))
    is_eiger |= has_code and depth == 32
    if is_part and not detector:
        cause = "it is one file of an Eiger run, without the run's mask and saturation value"
        frames = frames.warned(f"{cause}; read the master file")
    if data.dtype.kind in "iu":
        if is_eiger or "bit_depth_image" in limits or limits.get("bit_depth_readout") == depth:
            # The two largest values mark gaps and bad pixels. With 32 bits, so do negative ones.
            highest = min(highest, 2 ** min(limits.get("bit_depth_image", depth), depth, 31) - 3)
            lowest = limits.get("underload_value", 0 if is_eiger else lowest)
        elif has_code and highest == math.inf:
            cause = "its first frame holds 65535, a detector's usual code for no reading"
            frames = frames.warned(FileAdvice(cause, "if it is one, give the fit a {mask}"))
    if (lowest, highest) == (-math.inf, math.inf):
        return frames
    frames = missing_unless(lambda values: (lowest <= values) & (values <= highest), frames)
    exact = data.dtype.kind in "iu" and highest <= 2**24  # in float32
    return elementwise(np.asarray, np.float32, frames) if exact else frames


def _scaled(file: h5py.File, links: list[str], array: LazyArray) -> LazyArray:
    """Return `(array + offset) * scaling_factor`, if an NXdata group gives either."""
    terms = {}
    for link in links:
        place, name = posixpath.split(_EIGER_LINK.sub("", f"/{link}"))
        if "signal" in (group := file[place]).attrs or "NX_class" in group.attrs:
            is_signal = text_of(group, "NX_class") == ["NXdata"] and len(array.shape) > 1
            for suffix, term in _TERMS.items():
                for field in (suffix,) * is_signal + (f"{name}_{suffix}",):
                    if field in group and field not in text_of(group, "axes"):
                        terms[term] = _broadcast(lazy(file, f"{place}/{field}"), array.shape, field)
    if not terms:
        return array

    def corrected(values: np.ndarray, *found: np.ndarray) -> np.ndarray:
        given = dict(zip(terms, found, strict=True))
        return (values.astype(float) + given.get("offset", 0)) * given.get("factor", 1)

    return elementwise(corrected, np.promote_types(array.dtype, np.float32), array, *terms.values())


def _broadcast(term: LazyArray, shape: tuple[int, ...], name: str) -> LazyArray:
    """A term is one number, or has one for each frame, for each pixel, or for both."""
    size = math.prod(term.shape)
    if size == 1 or (size == term.shape[0] == shape[0] and term.shape != shape[1:]):
        values = term.whole().reshape(size, *[1] * (len(shape) - 1))
        return LazyArray(values.shape, values.dtype, values.__getitem__)
    if term.shape not in (shape, shape[1:], (1, *shape[1:])):
        raise Refusal(f"its {name} has shape {term.shape} and its data {shape}; export it again")
    return term
