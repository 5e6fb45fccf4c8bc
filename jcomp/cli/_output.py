"""The output folder: checked before the work starts, and changed only once all of it is done."""

import importlib.util
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, get_args

import numpy as np

from ._commands import Apply, Command, Format, Tca
from ._data import Input
from ._known import source_of
from ._native import Layout
from ._writers import Stack, write_stack

_STACKS = ("components", "denoised", "aligned")
FILES = ("report.html", "scores.csv", "summary.json", "model.npz", "particles.star") + tuple(
    f"{stem}.{extension}" for stem in _STACKS for extension in get_args(Format)
)
FILES += ("aligned.mrc", "aligned.tsv", "classes.mrcs")


def check_folder(command: Command) -> None:
    """Refuse an output folder in which the results would replace an input or a fit's own."""
    if command.out.exists() and not command.out.is_dir():
        raise ValueError(f"--out {command.out} is a file: name a folder.")
    outputs = {(command.out / name).resolve() for name in FILES}
    if folders := sorted(filter(Path.is_dir, outputs)):
        raise ValueError(f"{folders[0]} is a folder, where a result goes: choose another --out.")
    inputs = [getattr(command, name, None) for name in ("file", "mask", "size_factors")]
    columns = command.color or "", *getattr(command, "covariates", ())
    for path in (*inputs, *(source_of(text, command)[0] for text in columns)):
        if path and Path(path).resolve() in outputs:
            raise ValueError(f"The results could replace {path}: choose another --out.")
    if isinstance(command, Apply) and (command.out / "model.npz").exists():
        raise ValueError(f"{command.out} holds a fit, with its own scores: choose another --out.")


def layout_of(name: str, command: Command, data: Input) -> Layout:
    """Return how a stack is written."""
    if name == "classes":
        return Layout(".mrcs", {})
    native = data.layout if name == "aligned" or command.format else None
    return native or Layout(f".{command.format or 'npy'}", {})


def check_output(command: Command, data: Input, shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse stacks, with samples of these shapes, that do not suit the format or the disk."""
    axes = len(data.shape) - 1
    if (command.format == "tif" and axes == 1) or (command.format == "mrcs" and axes != 2):
        raise ValueError(
            f"--format {command.format} cannot hold samples of shape {data.shape[1:]}: use npy."
        )
    if command.format == "mrcs" and importlib.util.find_spec("mrcfile") is None:
        raise ImportError("--format mrcs needs mrcfile: run `pip install mrcfile`.")
    needed = 0
    for name, shape in shapes.items():
        suffix, options = layout_of(name, command, data)
        needed += (12 if suffix in (".csv", ".tsv") else 4) * data.shape[0] * math.prod(shape)
        trial = np.zeros((1, *shape), np.float32)
        with hidden_folder(command.out) as folder:
            try:
                stack = Stack(shape=trial.shape, batches=[trial].__iter__)
                write_stack(folder / f"{name}{suffix}", stack, **options)
            except ValueError as error:
                raise ValueError(
                    f"The {name} data cannot be written as {suffix} ({error}): add --format npy."
                ) from error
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
    """Make sure that `out` can be written, and remove a new one that the block leaves empty.

    A hidden folder that no process has locked was left by a killed run, and is deleted.
    """
    new = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        for folder in out.glob(".jcomp-*/"):
            with suppress(OSError):  # it is another user's, or has just gone
                with (folder / "lock").open("a") as lock:
                    abandoned = _acquire(lock)
                if abandoned:
                    shutil.rmtree(folder)
        with hidden_folder(out):
            pass
        yield
    finally:
        for folder in new:
            with suppress(OSError):  # it is not empty
                folder.rmdir()


@contextmanager
def hidden_folder(out: Path) -> Iterator[Path]:
    """Yield a temporary folder in `out`, which is locked for as long as it is in use."""
    out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".jcomp-", dir=out) as name,
        Path(name, "lock").open("a") as lock,
    ):
        _acquire(lock)
        (folder := Path(name, "files")).mkdir()
        yield folder


def _acquire(lock: IO[str]) -> bool:
    """Lock a file, unless it is locked. The system releases it even if the process is killed."""
    with suppress(ImportError, OSError):  # Windows and some file systems have no such locks
        import fcntl

        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yield a hidden folder, whose files move into `out` if the block succeeds."""
    with hidden_folder(out) as folder:
        yield folder
        try:
            _move(folder, out)
        except KeyboardInterrupt:  # stopping now would mix two runs' results
            _move(folder, out)
            raise


def _move(source: Path, target: Path) -> None:
    for file in list(source.iterdir()):
        file.replace(target / file.name)
