"""The progress of a fit, saved so that `--resume` can go on from it.

A run writes over, or deletes, no checkpoint but the one that it made or resumed.
"""

import hashlib
import itertools
import sys
import time
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool
from tqdm import tqdm

from .. import io, load, save, tca
from ._commands import Glm, Tca, flag
from ._data import Input, dense
from ._messages import warn
from ._output import hidden_folder
from ._progress import show

INTERVAL = 60.0  # seconds
_DEFINING = {"shifts", "rotations", "max_angle", "flips", "rank", "clusters", "restarts", "seed"}
_DEFINING |= {"mask", "refine", "knots", "background", "family", "trials", "theta", "max_rank"}
_DEFINING |= {"size_factors", "covariates", "box"}


class Checkpoints:
    """Saves the latest progress now and then, and once more if its block is cut short."""

    def __init__(self, command: Tca | Glm) -> None:
        self.command = command
        self.metadata = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in vars(command).items()
            if name in _DEFINING
        }
        self.path: Path | None = None
        self.unsaved: tca.Progress | None = None
        self.due = time.monotonic() + INTERVAL
        self.candidates = self._of_these_flags() if command.resume else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind in (None, FloatingPointError):  # the second would only come again
            return
        self._save()
        if self.path is not None:
            tqdm.write(f"Saved {self.path}: add --resume to go on from it.")
            sys.stdout.flush()

    def begin(
        self, data: Input, mask: Bool[np.ndarray, "..."] | None, *known: Any
    ) -> tca.Progress | None:
        """Checksum the data and what is `known` of its samples. Return any progress."""
        checksum = self.metadata["checksum"] = _checksum(data, mask, known)
        self.metadata["file"] = str(self.command.file)
        if not self.command.resume:
            return None
        found = {
            path: load(path)
            for path, saved in self.candidates.items()
            if saved["checksum"] == checksum
        }
        if not found:
            path, saved = next(iter(self.candidates.items()))
            raise ValueError(
                f"{path} is from other data: its values or mask, or what is known of its samples, "
                f"from {saved['file']}, differ from these. Give the same data, or leave out "
                "--resume."
            )
        furthest = attrgetter("restart", "step", "start_step")
        self.path = max(found, key=lambda path: furthest(found[path]))
        return found[self.path]

    def record(self, progress: tca.Progress) -> None:
        """Show a step, and save it if that is due."""
        self.unsaved = progress
        show(
            f"start {progress.restart + 1}, seeding step {progress.start_step}"
            if progress.start_step
            else f"start {progress.restart + 1}, step {progress.step}, "
            f"objective {progress.objective[-1]:.7g}"
        )
        if time.monotonic() >= self.due:
            self._save()

    def warn_of_others(self) -> None:
        """Warn of the checkpoints that other runs keep in the folder."""
        if names := ", ".join(path.name for path in self._all() if path != self.path):
            text = f"Left by another run: {names}. Finish that with --resume, or delete the file."
            warn("other_checkpoints", text)

    def discard(self) -> None:
        """Delete this run's checkpoint."""
        if self.path is not None:
            self.path.unlink(missing_ok=True)

    def _all(self) -> list[Path]:
        out = self.command.out
        return [*out.glob("checkpoint.npz"), *sorted(out.glob("checkpoint-[0-9]*.npz"))]

    def _of_these_flags(self) -> dict[Path, dict[str, Any]]:
        """Return the metadata of each checkpoint that has these flags, or say why none has."""
        found, objections = {}, []
        for path in self._all():
            try:
                saved = io.read_metadata(path)
            except ValueError as error:
                objections.append(f"{error} Leave out --resume.")
                continue
            if "checksum" not in saved:
                objections.append(f"{path} has no checksum of its data: leave out --resume.")
            elif differing := [k for k, value in self.metadata.items() if saved.get(k) != value]:
                objections.append(
                    f"{path} is from a run with another {flag(differing[0])} "
                    f"({saved.get(differing[0])}). Use the same flags, or leave out --resume."
                )
            else:
                found[path] = saved
        if not found:
            absent = f"There is no {self._name(1)} to go on from: leave out --resume."
            raise ValueError([*objections, absent][0])
        return found

    def _name(self, number: int) -> Path:
        return self.command.out / f"checkpoint{'' if number == 1 else f'-{number}'}.npz"

    def _claim(self) -> Path:
        """Create the first name that is free, so that no other run can take it."""
        for path in map(self._name, itertools.count(1)):
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        return path

    def _save(self) -> None:
        if self.unsaved is None:
            return
        began = time.monotonic()
        with hidden_folder(self.command.out) as folder:
            save(saved := folder / "checkpoint.npz", self.unsaved, metadata=self.metadata)
            self.path = saved.replace(self.path or self._claim())
        self.unsaved, now = None, time.monotonic()
        self.due = now + INTERVAL * max(1, (now - began) / 6)  # a tenth of the time, at most


def _checksum(data: Input, mask: Bool[np.ndarray, "..."] | None, known: tuple) -> str:
    """Hash what the fit sees, whatever the file's name, format or batches."""
    digest = hashlib.sha256(repr(tuple(map(int, data.shape))).encode())
    digest.update(b"" if mask is None else np.packbits(mask).tobytes())
    for column in known:
        if isinstance(column, np.ndarray):
            digest.update(column.tobytes())
    for _, batch in data.batches():
        digest.update(np.ascontiguousarray(dense(batch), "<f4").data)
    return digest.hexdigest()
