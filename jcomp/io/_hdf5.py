"""HDF5 files: which kind a file is, and which of its datasets holds the samples."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from .._base.advice import literal
from . import _cxi, _nexus, _tenx
from ._dense import ARRAY_OPTIONS, choose_array
from ._hdf5_arrays import Field, open_hdf5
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
            is_cxi = path.suffix.lower() == ".cxi" or "cxi_version" in file
            yield _arrays_source(file, is_cxi, options)


def _arrays_source(file: h5py.File, is_cxi: bool, options: Options) -> Source:
    links = dict(_links(file))
    fields = {name: item for name, item in links.items() if isinstance(item, Field)}
    runs: dict[str, list[str]] = {}
    for name in sorted(links, key=lambda name: (len(name), name)):
        if part := _RUN.fullmatch(name):
            runs.setdefault(part[1] or part[2], []).append(name)

    chosen = options.dataset and options.dataset.strip("/")
    if chosen is None:
        usual = _cxi.frames_among(links) if is_cxi else _nexus.signals(file, links) or list(runs)
        lost = [name for name in links if name not in fields and name.split("/")[-1] == "data"]
        chosen = _only(usual or lost, fields, options)
    elif chosen not in links and chosen not in runs:
        chosen = _only([], fields, options)
    names = runs.get(chosen, [chosen])
    if lost := [name for name in names if name not in fields]:
        cause = f"its {lost[0]} is a link to {links[lost[0]]}, which is missing"
        raise Refusal(FileAdvice(literal(cause), "put that in its place", "set {dataset}"))
    if is_cxi:
        return _cxi.source(file, names[0], fields, options)
    source = _nexus.source(file, names, fields, options)
    for parts in runs.values():
        if chosen in parts and len(parts) > 1:
            cause = f"its {literal(chosen)} is one of {len(parts):,} parts of a run"
            return source.warned(FileAdvice(cause, "to read them all, leave out {dataset}"))
    return source


def _links(
    group: h5py.Group, prefix: str = "", parents: tuple[h5py.Group, ...] = ()
) -> Iterator[tuple[str, Field | str]]:
    """Yield the numeric datasets by all their links, and the target of each broken link."""
    for name, item in group.items():
        if item is None:
            link = group.get(name, getlink=True)
            yield prefix + name, getattr(link, "filename", link.path)
        elif isinstance(item, h5py.Group) and item not in parents:
            yield from _links(item, f"{prefix}{name}/", (*parents, group))
        elif (
            isinstance(item, h5py.Dataset) and item.shape is not None and item.dtype.kind in "biuf"
        ):
            address = h5py.h5g.get_objinfo(item.id).objno
            yield prefix + name, Field(item.shape, Path(item.file.filename).resolve(), address)


def _only(usual: list[str], fields: dict[str, Field], options: Options) -> str:
    """Return the one candidate. A dataset with several links to it counts once."""
    names = usual or [name for name, field in fields.items() if field.shape]
    first_names = {fields.get(name, name): name for name in reversed(names)}
    shapes = {
        name: fields[name].shape if name in fields else (2, 2)  # a run or a broken link: a matrix
        for name in sorted(first_names.values())
    }
    return choose_array(shapes, options.dataset)
