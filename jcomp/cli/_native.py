"""Aligned samples in the format that they came in, with the input's axes and calibration."""

import importlib
import warnings
from pathlib import Path
from typing import Any

from ._commands import Command
from ._data import Input
from ._result import Stack
from ._writers import write_stack

_WRITTEN_AS = {".tif": ".tif", ".tiff": ".tif", ".mrcs": ".mrcs", ".csv": ".csv"}
_WRITTEN_AS |= dict.fromkeys([".mrc", ".st", ".ali", ".rec", ".map"], ".mrc")
_WRITTEN_AS |= dict.fromkeys([".tsv", ".tab", ".txt"], ".tsv")
_COUNTED = {"ImageJ", "images", "frames", "slices", "channels", "hyperstack", "Labels", "shape"}
_APPLIED = {"cf", "c0", "c1"}  # ImageJ's calibration of the values
_CALIBRATION = ("PhysicalSize", "TimeIncrement")


def write_as_it_came(stem: Path, stack: Stack, command: Command, data: Input) -> None:
    """Write TIFF, MRC and tables as such, and the rest as `.npy`. A folder is like its files."""
    files = sorted(command.file.iterdir()) if command.file.is_dir() else [command.file]
    kinds = {
        file: _WRITTEN_AS.get(Path(file.name.lower().removesuffix(".gz")).suffix)
        for file in files
        if not file.name.startswith(".") or file == command.file
    }
    stacks = [file for file, kind in kinds.items() if kind in (".tif", ".mrc", ".mrcs")]
    model = next(iter(stacks), command.file)
    kind, transpose = kinds.get(model), command.reading.transpose
    if command.format == "tif" and (kind != ".tif" or stack.grid):
        write_stack(stem.with_suffix(".tif"), stack, **_hyperstack(data))
    elif kind in (".csv", ".tsv"):
        write_stack(stem.with_suffix(kind), stack, transpose=transpose, invent_names=False)
    elif kind is None or stack.grid or (kind != ".tif" and "channel" in (data.about.axes or ())):
        write_stack(stem.with_suffix(".npy"), stack, transpose=transpose)
    elif kind == ".tif":
        write_stack(stem.with_suffix(kind), stack, **_tiff_layout(model, data))
    else:
        reader = importlib.import_module("mrcfile.mrcfile").MrcFile
        with warnings.catch_warnings(action="ignore"):
            like = reader(model, permissive=True, header_only=True)
        with like:
            write_stack(stem.with_suffix(kind), stack, like=like)


def _hyperstack(data: Input) -> dict[str, Any]:
    """Label the axes for ImageJ, if they are in its order."""
    axes = "".join((axis or "?")[0] for axis in data.about.axes or ()).upper()
    known = axes in ("ZYX", "CYX", "ZCYX") and len(axes) == len(data.shape) - 1
    options = {"imagej": True, "photometric": "minisblack", "metadata": {"axes": f"T{axes}"}}
    return options if known else {}


def _tiff_layout(path: Path, data: Input) -> dict[str, Any]:
    """Return the axis of a TIFF on which samples of this shape lie, and how to write its like."""
    import tifffile

    shape = data.shape[1:]
    with tifffile.TiffFile(path) as file:
        page, axes, sizes = file.pages.first, file.series[0].axes, file.series[0].shape
        if sizes == shape:  # one frame a file
            axes, sizes = f"T{axes}", (0, *sizes)
        places = [k for k in range(len(sizes)) if sizes[:k] + sizes[k + 1 :] == shape]
        options: dict[str, Any] = {"resolution": page.resolution}
        options["resolutionunit"] = page.resolutionunit
        if not places or file.is_scanimage:
            return options | _hyperstack(data)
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
