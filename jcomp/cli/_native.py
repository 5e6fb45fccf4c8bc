"""The input's format, axes and calibration, in which the aligned samples are written by default."""

import importlib
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import io
from ._commands import Command

_WRITTEN_AS = {".tif": ".tif", ".tiff": ".tif", ".mrcs": ".mrcs", ".csv": ".csv"}
_WRITTEN_AS |= dict.fromkeys([".mrc", ".st", ".ali", ".rec", ".map"], ".mrc")
_WRITTEN_AS |= dict.fromkeys([".tsv", ".tab", ".txt"], ".tsv")
_COUNTED = {"ImageJ", "images", "frames", "slices", "channels", "hyperstack", "Labels", "shape"}
_APPLIED = {"cf", "c0", "c1"}  # ImageJ's calibration of the values
_CALIBRATION = ("PhysicalSize", "TimeIncrement")


class Layout(NamedTuple):
    """A file's extension, and the options of its writer."""

    suffix: str
    options: dict[str, Any]


def written_as(file: Path) -> str | None:
    """Return the extension of the results that are written in a file's own format, if any are."""
    return _WRITTEN_AS.get(Path(file.name.lower().removesuffix(".gz")).suffix)


def input_layout(command: Command, about: io.Dataset | io.Stream, shape: tuple[int, ...]) -> Layout:
    """Return that of TIFF, MRC and tables, and `.npy` for the rest. A folder is like its files."""
    files = sorted(command.file.glob("[!.]*")) if command.file.is_dir() else []
    stacks = (file for file in files if written_as(file) in (".tif", ".mrc", ".mrcs"))
    model = next(stacks, command.file)
    kind, transpose = written_as(model), command.reading.transpose
    hyperstack = _hyperstack(about.axes or ())
    if command.format == "tif" and (kind != ".tif" or about.grid):
        return Layout(".tif", hyperstack)
    if kind in (".csv", ".tsv"):
        return Layout(kind, {"transpose": transpose, "invent_names": False})
    if kind is None or about.grid or (kind != ".tif" and "channel" in (about.axes or ())):
        return Layout(".npy", {"transpose": transpose})
    if kind == ".tif":
        return Layout(kind, _tiff_layout(model, shape, hyperstack))
    reader = importlib.import_module("mrcfile.mrcfile").MrcFile
    with warnings.catch_warnings(action="ignore"):
        like = reader(model, permissive=True, header_only=True)
    with like, np.errstate(all="ignore"):  # a header may have no grid
        voxel = tuple(np.nan_to_num(like.voxel_size.item(), posinf=0))
        return Layout(kind, {"header": like.header.copy(), "voxel_size": voxel})


def _hyperstack(names: tuple[str | None, ...]) -> dict[str, Any]:
    """Label the axes for ImageJ, if they are in its order."""
    axes = "".join((axis or "?")[0] for axis in names).upper()
    options = {"imagej": True, "photometric": "minisblack", "metadata": {"axes": f"T{axes}"}}
    return options if axes in ("ZYX", "CYX", "ZCYX") else {}


def _tiff_layout(path: Path, shape: tuple[int, ...], hyperstack: dict) -> dict[str, Any]:
    """Return the axis of a TIFF on which samples of this shape lie, and how to write its like."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page, axes, sizes = file.pages.first, file.series[0].axes, file.series[0].shape
        if sizes == shape:  # one frame a file
            axes, sizes = f"T{axes}", (0, *sizes)
        places = [k for k in range(len(sizes)) if sizes[:k] + sizes[k + 1 :] == shape]
        options: dict[str, Any] = {"resolution": page.resolution}
        options["resolutionunit"] = page.resolutionunit
        if not places or file.is_scanimage:
            return options | hyperstack
        axes = axes[:-1].replace("S", "C") + axes[-1]
        coloured = axes.endswith("S")
        options["axis"] = min(places, key=lambda k: (axes[k] != "T", axes[k] == "C"))
        options["photometric"] = "rgb" if coloured and shape[-1] in (3, 4) else "minisblack"
        options["planarconfig"] = "contig" if coloured else None
        metadata: dict[str, Any] = (file.shaped_metadata or [{}])[0]
        if file.is_ome and file.ome_metadata:
            options["ome"], metadata = True, _calibration(tifffile.xml2dict(file.ome_metadata))
        elif file.imagej_metadata and not coloured and set(axes) <= set("TZCYX"):
            options["imagej"], metadata = True, file.imagej_metadata
    kept = {name: value for name, value in metadata.items() if name not in _COUNTED | _APPLIED}
    return options | {"metadata": kept | {"axes": axes}}


def _calibration(ome: dict[str, Any]) -> dict[str, Any]:
    """Return the first image's sizes in space and time, and its channels' names."""

    def listed(one_or_more: Any) -> list:
        return one_or_more if isinstance(one_or_more, list) else [one_or_more]

    pixels = listed(ome["OME"]["Image"])[0]["Pixels"]
    found = {name: value for name, value in pixels.items() if name.startswith(_CALIBRATION)}
    names = [channel.get("Name") for channel in listed(pixels.get("Channel", []))]
    return found | ({"Channel": {"Name": list(map(str, names))}} if names and all(names) else {})
