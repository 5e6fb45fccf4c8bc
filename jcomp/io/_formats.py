"""Which module reads which file. Each is imported, with its library, on first use."""

import importlib
import re
from contextlib import AbstractContextManager
from pathlib import Path

from ._source import Options, Refusal, Source

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm")
TIFFS = (".tif", ".tiff")
MATRICES = (".mtx", ".mtx.gz")
_EXTENSIONS = {
    "_numpy": (".npy", ".npz"),
    "_matlab": (".mat",),
    "_table": tuple(
        f".{kind}{end}" for end in ("", ".gz") for kind in ("csv", "tsv", "tab", "txt")
    ),
    "_hdf5": (".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".cxi"),
    "_microscopy": (".hspy", ".emd"),
    "_matrix_market": MATRICES,
    "_anndata": (".h5ad",),
    "_loom": (".loom",),
    "_plink": (".bed",),
    "_mrc": (".mrc", ".mrcs", ".st", ".ali", ".rec", ".map"),
    "_star": (".star",),
    "_pictures": TIFFS + PICTURES,
}
STACKS = _EXTENSIONS["_mrc"] + (".npy",) + _EXTENSIONS["_hdf5"]


def open_source(path: Path, options: Options) -> AbstractContextManager[Source]:
    """Open a file or a folder with the module for its format."""
    return importlib.import_module(f"jcomp.io.{format_of(path)}").open_source(path, options)


def format_of(path: Path) -> str:
    """Return the name of the module that reads a file or a folder."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder; check the path")
    if path.is_file() and path.stat().st_size == 0:
        raise Refusal("it is empty; copy or export it again")
    return _for_folder(path) if path.is_dir() else _for_file(path)


def files_in(folder: Path, extensions: tuple[str, ...]) -> list[Path]:
    """Return a folder's files of some kinds, with 2 before 10, and without macOS's hidden ones."""
    found = (file for file in folder.iterdir() if file.name.lower().endswith(extensions))
    return sorted((file for file in found if not file.name.startswith(".")), key=_natural)


def _natural(file: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", file.name.lower())
    return [int(part) if part.isdecimal() else part for part in parts], file.name


def _for_folder(path: Path) -> str:
    if (path / "zarr.json").exists() or (path / ".zgroup").exists():
        return "_anndata"
    if any(path.glob("*matrix.mtx*")) or any(path.glob("*/matrix.mtx*")):
        return "_matrix_market"
    if files_in(path, PICTURES + TIFFS):
        return "_pictures"
    if files_in(path, MATRICES):
        return "_matrix_market"
    return "_series" if files_in(path, STACKS) else "_pictures"


def _for_file(path: Path) -> str:
    for module, extensions in _EXTENSIONS.items():
        if path.name.lower().endswith(extensions):
            return module
    known = " ".join(extension for group in _EXTENSIONS.values() for extension in group)
    raise Refusal(f"its extension is not that of a known format; save it as one of {known}")
