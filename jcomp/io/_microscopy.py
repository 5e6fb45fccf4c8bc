"""HyperSpy's and EMD files, by RosettaSciIO. The axes that a file navigates hold the samples."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from . import _hdf5
from ._dense import ARRAY_OPTIONS, LazyArray, array_source, choose_array, stack_source
from ._hdf5_arrays import open_hdf5, text_of
from ._source import Options, Source, require

_AXIS_NAMES = {"x": "x", "width": "x", "y": "y", "height": "y", "z": "z", "time": "time"}


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open one of a file's signals."""
    with open_hdf5(path) as file:
        bare = not file.attrs and not any(key.lower().startswith("version") for key in _keys(file))
        # RosettaSciIO reverses the axes of early EMD files, as only HyperSpy's own need.
        reverse = text_of(file, "version_minor") in (["1"], ["2"]) and "signals" not in file
        has_signals = path.suffix.lower() == ".hspy" or "Version" in file
    if bare:
        with _hdf5.open_source(path, options) as source:
            yield source.warned("it lacks its format's metadata, and is read as plain HDF5")
        return
    with ExitStack() as stack:
        signal = _chosen(_load(path, stack), options.dataset)
        data, axes = signal["data"], signal["axes"]
        data, axes = (data.T, axes[::-1]) if reverse else (data, axes)
        if has_signals or any(axis.get("navigate") for axis in axes):
            options.allow("a file that names its samples' axes", "dataset", "pixels_as_samples")
            yield _navigated(data, axes, options)
        else:
            options.allow("an EMD file", "dataset", *ARRAY_OPTIONS)
            yield array_source(_lazy(data, axes), options)


def _keys(file: h5py.File) -> list[str]:
    return [*file, *(key for item in file.values() if item for key in item.attrs)]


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


def _chosen(signals: list[dict[str, Any]], chosen: str | None) -> dict[str, Any]:
    """Signals go by their titles, and by their number too where a title is empty or repeats."""
    titles = [signal["metadata"].get("General", {}).get("title", "") for signal in signals]
    named = {
        title if title and titles.count(title) == 1 else f"{title} {number}".strip(): signal
        for number, (title, signal) in enumerate(zip(titles, signals, strict=True), 1)
    }
    return named[choose_array({name: own["data"].shape for name, own in named.items()}, chosen)]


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
