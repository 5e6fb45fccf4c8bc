"""HyperSpy's and EMD files, by RosettaSciIO. Their navigation axes hold the samples."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from . import _hdf5
from ._dense import ARRAY_OPTIONS, LazyArray, array_source, choose_array, stack_source
from ._hdf5_arrays import open_hdf5
from ._source import Options, Source, require

_AXIS_NAMES = {"x": "x", "width": "x", "y": "y", "height": "y", "z": "z", "time": "time"}
_SCAN_AXIS = re.compile(r"(r|scan)[_ ]?[xy]", re.IGNORECASE)
_KEPT_IN_ORDER = re.compile(r"(?:.*/)?([^/]+)/(?:dim0|datacube)")


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open one of a file's signals."""
    with open_hdf5(path) as file:
        keys = [*file, *(key for item in file.values() if item for key in item.attrs)]
        bare = not file.attrs and not any(key.lower().startswith("version") for key in keys)
        is_berkeley = path.suffix.lower() == ".emd" and "Version" not in file
        if "Data/SpectrumImage" in file:
            require("sparse", "'rosettasciio[eds-stream]'")  # for Velox's EDS maps
        file.visit((paths := list[str]()).append)
    if bare:
        with _hdf5.open_source(path, options) as source:
            yield source.warned("it lacks its format's metadata, and is read as plain HDF5")
        return
    with ExitStack() as stack:
        title, data, axes = _chosen(_load(path, stack), options.dataset)
        # RosettaSciIO reverses most arrays of a Berkeley EMD file, which only HyperSpy's need.
        in_order = (_KEPT_IN_ORDER.fullmatch(own.replace("_depth", "")) for own in paths)
        if is_berkeley and "signals" not in paths and title not in {m[1] for m in in_order if m}:
            data, axes = data.T, axes[::-1]
        scan = all(_SCAN_AXIS.fullmatch(str(axis.get("name"))) for axis in axes[:2])
        if is_berkeley and data.ndim == 4 and (scan or "datacube" in title):  # 4D-STEM
            axes = [axis | {"navigate": number < 2} for number, axis in enumerate(axes)]
        if not is_berkeley or any(axis.get("navigate") for axis in axes):
            options.allow("a file that names its samples' axes", "dataset", "pixels_as_samples")
            yield _navigated(data, axes, options)
        else:
            options.allow("an EMD file", "dataset", *ARRAY_OPTIONS)
            yield array_source(_lazy(data, axes), options)


def _load(path: Path, stack: ExitStack) -> list[dict[str, Any]]:
    """Return the signals, whose values stay in the file. RosettaSciIO leaves it for us to close."""
    reader = require(f"rsciio{path.suffix.lower()}", "rosettasciio")
    before = {handle.id for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE)}
    apart = {"stack_group": False} if path.suffix.lower() == ".emd" else {}  # or like names merge
    signals = reader.file_reader(str(path), lazy=True, **apart)
    for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        if handle.id not in before:
            stack.enter_context(h5py.File(handle))
    return [signal for signal in signals if "data" in signal]


def _chosen(signals: list[dict[str, Any]], chosen: str | None) -> tuple[str, Any, list[dict]]:
    """Signals go by their titles, and by their number too where a title is empty or repeats."""
    titles = [signal["metadata"].get("General", {}).get("title", "") for signal in signals]
    named = {
        title if title and titles.count(title) == 1 else f"{title} {number + 1}".strip(): number
        for number, title in enumerate(titles)
    }
    k = named[choose_array({name: signals[k]["data"].shape for name, k in named.items()}, chosen)]
    return titles[k], signals[k]["data"], signals[k]["axes"]


def _navigated(data: Any, axes: list[dict[str, Any]], options: Options) -> Source:
    order = sorted(range(data.ndim), key=lambda index: not axes[index].get("navigate"))
    data, axes = data.transpose(order), [axes[index] for index in order]
    count = sum(bool(axis.get("navigate")) for axis in axes)
    if count == 2:
        return array_source(_lazy(data, axes), replace(options, pixels_as_samples=True))
    if count != 1:
        data, axes = data.reshape(-1, *data.shape[count:]), [{}, *axes[count:]]
    return stack_source(_lazy(data, axes), options)


def _lazy(data: Any, axes: list[dict[str, Any]]) -> LazyArray:
    meanings = tuple(_AXIS_NAMES.get(str(axis.get("name")).lower()) for axis in axes)
    places = tuple(map(_places, axes, data.shape))
    return LazyArray(
        data.shape, data.dtype, lambda index: np.asarray(data[index]), meanings, places
    )


def _places(axis: dict[str, Any], size: int) -> np.ndarray | None:
    if "axis" in axis:
        return np.asarray(axis["axis"])
    if "scale" in axis and "expression" not in axis:
        return axis.get("offset", 0) + axis["scale"] * np.arange(size)
    return None
