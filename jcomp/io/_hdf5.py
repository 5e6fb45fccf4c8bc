"""HDF5 files: which kind a file is, and which of its arrays holds the samples."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from .._base.advice import literal
from . import _cxi, _nexus, _tenx
from ._dense import ARRAY_OPTIONS, choose_array
from ._hdf5_arrays import open_hdf5
from ._source import FileAdvice, Options, Refusal, Source

_RUN = re.compile(r"(.*\bdata)/data_\d{6}|(MDF/images)/\d+/image")  # Eiger's and EMAN2's parts


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open an HDF5 file as whichever kind it is."""
    with open_hdf5(path) as file:
        if _tenx.matrices_in(file):
            yield _tenx.hdf5_source(file, options)
        elif file.attrs.get("encoding-type") == "anndata":
            from ._anndata import group_source  # only this needs pandas

            yield group_source(file, options)
        else:
            options.allow("an HDF5 file", "dataset", *ARRAY_OPTIONS)
            yield _arrays_source(
                file, path.suffix.lower() == ".cxi" or "cxi_version" in file, options
            )


def _arrays_source(file: h5py.File, is_cxi: bool, options: Options) -> Source:
    links = dict(_links(file))
    arrays = {name: item for name, item in links.items() if isinstance(item, h5py.Dataset)}
    broken = {name: item for name, item in links.items() if isinstance(item, str)}
    runs: dict[str, list[str]] = {}
    for name in sorted(links, key=lambda name: (len(name), name)):
        if part := _RUN.fullmatch(name):
            runs.setdefault(part[1] or part[2], []).append(name)

    chosen = options.dataset and options.dataset.strip("/")
    if chosen is None:
        usual = _cxi.frames_among(links) if is_cxi else _nexus.signals(file, links) or list(runs)
        lost = [name for name in broken if name.rpartition("/")[2] == "data"]
        chosen = _only(usual or lost, arrays, options)
    elif chosen not in links and chosen not in runs:
        chosen = _only([], arrays, options)
    names = runs.get(chosen, [chosen])
    if lost := [name for name in names if name in broken]:
        cause = f"its {lost[0]} is a link to {broken[lost[0]]}, which is missing"
        raise Refusal(FileAdvice(literal(cause), "put that in its place", "set {dataset}"))
    if is_cxi:
        return _cxi.source(file, arrays[names[0]], arrays, options)
    source = _nexus.source(file, names, arrays, options)
    for parts in runs.values():
        if chosen in parts and len(parts) > 1:
            cause = f"its {literal(chosen)} is one of {len(parts):,} parts of a run"
            return source.warned(FileAdvice(cause, "to read them all, leave out {dataset}"))
    return source


def _links(
    group: h5py.Group, prefix: str = "", parents: tuple[h5py.Group, ...] = ()
) -> Iterator[tuple[str, h5py.Dataset | str]]:
    """Yield the numeric arrays by all their links, and where each broken link points."""
    for name, item in group.items():
        if item is None:
            link = group.get(name, getlink=True)
            yield prefix + name, getattr(link, "filename", link.path)
        elif isinstance(item, h5py.Group) and item not in parents:
            yield from _links(item, f"{prefix}{name}/", (*parents, group))
        elif isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind in "biuf":
            yield prefix + name, item


def _only(usual: list[str], arrays: dict[str, h5py.Dataset], options: Options) -> str:
    """Return the one candidate. An array with several links to it counts once."""
    first_names = {arrays.get(name, name): name for name in reversed(usual or list(arrays))}
    shapes = {
        name: arrays[name].shape if name in arrays else (2, 2)  # a run or a broken link: a matrix
        for name in sorted(first_names.values())
    }
    return choose_array(shapes, options.dataset)
