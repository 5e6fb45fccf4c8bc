"""HDF5 datasets as arrays. HDF5 itself returns a fill value for whatever it cannot find."""

import importlib
import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from ._dense import Index, LazyArray, joined, missing_unless
from ._source import Refusal

_OPEN_SOURCES = 32  # of a virtual dataset, at a time


class Field(NamedTuple):
    """A dataset that is not open. Links to the same one are equal."""

    shape: tuple[int, ...]
    file: Path
    address: tuple[int, int]


def open_hdf5(path: Path) -> h5py.File:
    """Open a file, with hdf5plugin's filters if that is installed."""
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")
    return h5py.File(path)


def text_of(item: h5py.HLObject, attribute: str) -> list[str]:
    """Return the strings of an attribute, which programs write as text, bytes or an array."""
    values = np.ravel(item.attrs.get(attribute, [])).tolist()
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in values]


def _check_filters(array: h5py.Dataset) -> None:
    """Refuse a dataset whose compression HDF5 cannot decode."""
    creation = array.id.get_create_plist()
    filters = (creation.get_filter(index)[0] for index in range(creation.get_nfilters()))
    if not all(map(h5py.h5z.filter_avail, filters)):
        raise Refusal(
            f"{array.name} is compressed with an HDF5 plugin that is not loaded; "
            "run `pip install hdf5plugin`, or point HDF5_PLUGIN_PATH at the plugin"
        )


def lazy(file: h5py.File, name: str) -> LazyArray:
    """Return a dataset that is open only during a read, since it holds its linked files open."""
    _check_filters(array := file[name])
    shape, firsts = array.shape, [min(box[0][0] for box, _ in maps) for _, maps in _sources(array)]
    cuts = sorted(firsts)[_OPEN_SOURCES::_OPEN_SOURCES]

    def take(index: Index) -> np.ndarray:
        if not cuts:
            return np.asarray(file[name][index])
        first, last, _ = index[0].indices(shape[0])
        ends = pairwise([first, *(cut for cut in cuts if first < cut < last), last])
        return np.concatenate([file[name][(slice(*own), *index[1:])] for own in ends])

    return LazyArray(shape, array.dtype, take)


def written(file: h5py.File, names: list[str], axis: int) -> tuple[LazyArray, np.ndarray]:
    """Return some datasets, concatenated, and which of their frames along an axis were written."""
    parts, flags = zip(*(_written(file, name, axis) for name in names), strict=True)
    frames, kept = joined(parts), np.concatenate(flags)
    if not kept.all():
        count = f"{np.sum(~kept):,} of its {len(kept):,} frames"
        return frames.warned(f"{count} were never written, and are left out"), kept
    array, last = file[names[-1]], (*[slice(None)] * axis, slice(-1, None))
    if array.ndim == 3 and not _has_data(array, last).any():
        return frames.warned(
            "its last frame is blank, as after an acquisition that stopped early; "
            "if so, save it again without the blank frames"
        ), kept
    return frames, kept


def _written(file: h5py.File, name: str, axis: int) -> tuple[LazyArray, np.ndarray]:
    """Where only part of a frame was written, the rest is NaN."""
    frames, (stored, blocks) = lazy(file, name), _stored(file[name])
    others = tuple(k for k in range(stored.ndim) if k != axis)
    if (stored.any(others) != stored.all(others)).any():

        def take(index: Index) -> np.ndarray:
            return stored[np.ix_(*(own[i] for own, i in zip(blocks, index, strict=True)))]

        flags = LazyArray(frames.shape, stored.dtype, take)
        frames = missing_unless(lambda _, flags: flags, frames, flags)
        frames = frames.warned("parts of its frames were never written, and are missing values")
    return frames, _frames(file[name], stored, blocks, axis)


def _frames(array: h5py.Dataset, stored: np.ndarray, blocks: list, axis: int) -> np.ndarray:
    """Return which frames were written. A run that stops inside a chunk leaves its rest blank."""
    kept = np.isin(blocks[axis], stored.nonzero()[axis])
    if array.chunks and kept.any() and not kept[-1]:
        stop = np.flatnonzero(kept)[-1] + 1
        last = [slice(0, size) for size in array.shape]
        last[axis] = slice(start := stop - array.chunks[axis], stop)
        used = (_has_data(array, chunk).nonzero()[axis] for chunk in array.iter_chunks(tuple(last)))
        kept[start + 1 + max(own.max(initial=0) for own in used) :] = False
    return kept


def _has_data(array: h5py.Dataset, index: Index) -> np.ndarray:
    """Return where a part of a dataset differs from its fill value."""
    return ~np.isclose(array[index], array.fillvalue, rtol=0, atol=0, equal_nan=True)


def _stored(array: h5py.Dataset) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return which blocks of a dataset hold data, and the block of each index along each axis."""
    indices = [np.arange(size) for size in array.shape]
    if array.is_virtual:
        return _mapped(array, indices)
    chunk = np.maximum(array.chunks or array.shape, 1)
    stored = np.full(-(-np.array(array.shape) // chunk), array.id.get_storage_size() > 0)
    if array.chunks and array.id.get_num_chunks() < stored.size:
        stored[:], corners = False, []
        array.id.chunk_iter(lambda info: corners.append(info.chunk_offset))
        stored[tuple((np.array(corners, int).reshape(-1, array.ndim) // chunk).T)] = True
    return stored, [own // size for own, size in zip(indices, chunk, strict=True)]


def _mapped(array: h5py.Dataset, indices: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return `_stored` for a virtual dataset, with one block for each frame of each module."""
    boxes = []
    for source, mappings in _sources(array):
        frames = _frames(source, *_stored(source), 0)
        for (own, *rest), (taken, *_) in mappings:
            one_to_one = source.ndim == array.ndim and len(taken) == len(own)
            boxes.append([np.compress(frames[taken], own) if one_to_one else own, *rest])
    if not boxes:  # its length follows its sources'
        return np.ones((1,) * array.ndim, bool), [0 * own for own in indices]
    blocks = indices[:1]
    for axis in range(1, array.ndim):
        edges = np.unique([end for box in boxes for end in (box[axis][0], box[axis][-1] + 1)])
        blocks.append(np.searchsorted(edges[edges > 0], indices[axis], "right"))
    stored = np.zeros([own[-1] + 1 for own in blocks], bool)
    for box in boxes:
        stored[np.ix_(*(np.unique(own[i]) for own, i in zip(blocks, box, strict=True)))] = True
    return stored, blocks


def _sources(array: h5py.Dataset) -> Iterator[tuple[h5py.Dataset, list]]:
    """Open a virtual dataset's sources in turn, each with the indices that it maps to and from."""
    needs: dict[tuple[str, str], list] = {}
    for mapping in array.virtual_sources() if array.is_virtual else ():
        if "%b" not in mapping.file_name + mapping.dset_name:  # the files that exist set the length
            key = mapping.file_name.replace("%%", "%"), mapping.dset_name
            needs.setdefault(key, []).append(mapping)
    for (file, name), mappings in needs.items():
        path = None if file == "." else _locate(file, Path(array.file.filename).parent)
        lost = f"the virtual dataset {array.name} takes values from {name} in {file}, which"
        with h5py.File(path) if path else nullcontext(array.file if file == "." else {}) as holder:
            if not isinstance(source := holder.get(name), h5py.Dataset) or source == array:
                raise Refusal(f"{lost} is missing; put that file in its place")
            _check_filters(source)
            found = []
            for mapping in mappings:
                if (box := _selected(mapping.vspace, array.shape)) is None:
                    continue
                taken = _selected(mapping.src_space, source.shape) or []
                beyond = any(own[-1] >= n for own, n in zip(taken, source.shape, strict=False))
                if beyond or mapping.vspace.get_select_npoints() > source.size:
                    raise Refusal(f"{lost} is cut short; put the whole of that file in its place")
                found.append((box, taken))
            if found:
                yield source, found


def _selected(space: h5py.h5s.SpaceID, shape: tuple[int, ...]) -> list | None:
    """Return the indices that a selection spans along each axis; None if it is unlimited."""
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return list(map(range, shape))
    slab = space.get_regular_hyperslab() if space.is_regular_hyperslab() else ()
    if any(h5py.h5s.UNLIMITED in sizes for sizes in slab):
        return None
    spans: list = [range(a, b + 1) for a, b in zip(*space.get_select_bounds(), strict=True)]
    if slab:  # several writers can take the frames in turn
        start, stride, count, block = (sizes[0] for sizes in slab)
        spans[0] = np.add.outer(start + stride * np.arange(count), np.arange(block)).ravel()
    return spans


def _locate(name: str, folder: Path) -> Path | None:
    """Look for a source where HDF5 does: as named, by its prefix, beside the file, and here."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(folder))
    folders = [*filter(None, prefixes.split(os.pathsep)), str(folder), "."]
    whole = [Path(name)] if Path(name).is_absolute() else []
    places = whole + [Path(place, Path(name).name if whole else name) for place in folders]
    return next((place for place in places if place.is_file()), None)
