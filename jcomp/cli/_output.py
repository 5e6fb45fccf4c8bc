"""The output folder: checked before the work starts, and changed only once all of it is done."""

import importlib.util
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

from ._commands import Apply, Command, Format, Tca
from ._data import Input
from ._known import source_of

_STACKS = ("components", "denoised", "aligned")
FILES = ("report.html", "scores.csv", "summary.json", "model.npz", "particles.star") + tuple(
    f"{stem}.{extension}" for stem in _STACKS for extension in get_args(Format)
)
FILES += ("aligned.mrc", "aligned.tsv")


def check_folder(command: Command) -> None:
    """Refuse an output folder in which the results would replace an input or a fit's own."""
    if command.out.exists() and not command.out.is_dir():
        raise ValueError(f"--out {command.out} is a file: name a folder.")
    outputs = {(command.out / name).resolve() for name in FILES}
    inputs = [getattr(command, name, None) for name in ("file", "mask", "size_factors")]
    columns = command.color or "", *getattr(command, "covariates", ())
    for path in (*inputs, *(source_of(text, command)[0] for text in columns)):
        if path and Path(path).resolve() in outputs:
            raise ValueError(f"The results could replace {path}: choose another --out.")
    if isinstance(command, Apply) and (command.out / "model.npz").exists():
        raise ValueError(f"{command.out} holds a fit, with its own scores: choose another --out.")


def check_output(command: Command, data: Input, shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse stacks, with samples of these shapes, that do not suit the format or the disk."""
    axes = len(data.shape) - 1
    if (command.format == "tif" and axes == 1) or (command.format == "mrcs" and axes != 2):
        raise ValueError(
            f"--format {command.format} cannot hold samples of shape {data.shape[1:]}: use npy."
        )
    if command.format == "mrcs" and importlib.util.find_spec("mrcfile") is None:
        raise ImportError("--format mrcs needs mrcfile: run `pip install mrcfile`.")
    each = 12 if command.format == "csv" else 4
    needed = each * data.shape[0] * sum(map(math.prod, shapes.values()))
    if needed > (free := shutil.disk_usage(command.out).free):
        fewer = f"leave out --{' and --'.join(shapes)}"
        if isinstance(command, Tca) and "aligned" in shapes:
            fewer = "add --no-aligned"
        raise ValueError(
            f"The {' and '.join(shapes)} data would take {needed:,} bytes, and {command.out} has "
            f"{free:,} free. Choose another --out, or {fewer}."
        )


@contextmanager
def created(out: Path) -> Iterator[None]:
    """Make sure that `out` can be written, and remove a new one that the block leaves empty."""
    new = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        with staging(out):
            pass
        yield
    finally:
        for folder in new:
            with suppress(OSError):  # it is not empty
                folder.rmdir()


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose files move into `out` if the block succeeds."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".jcomp-", dir=out) as hidden:
        yield Path(hidden)
        try:
            _move(Path(hidden), out)
        except KeyboardInterrupt:  # stopping now would mix two runs' results
            _move(Path(hidden), out)
            raise


def _move(source: Path, target: Path) -> None:
    for file in list(source.iterdir()):
        file.replace(target / file.name)
