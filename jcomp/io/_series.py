"""Files that are numbered in a series, each with many frames, as one movie."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import _formats
from ._source import FileAdvice, Options, Refusal, Source, listed


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a folder of stacks."""
    files = _formats.files_in(path, _formats.STACKS)
    if not is_numbered(files):
        names = listed([file.name for file in files])
        raise Refusal(f"its files, {names}, are not numbered in one series; name one of them")
    with joined(files, options) as source:
        yield source


def is_numbered(files: list[Path]) -> bool:
    """Tell whether names differ in their numbers alone. A first file may have none."""
    return len({re.sub(r"[\W_]*\d+\W*", "", file.stem) + file.suffix for file in files}) == 1


@contextmanager
def joined(files: list[Path], options: Options) -> Iterator[Source]:
    """Read each file after the last, with one of them open at a time."""
    options.allow("a series of files", "dataset", "transpose")
    parts = []
    for file in files:
        with _opened(file, options) as part:
            parts.append(part)
        if len(part.shape) < 3:
            raise Refusal(f"{file.name} is not a stack of images; name the file with the data")
        if part.shape[1:] != parts[0].shape[1:]:
            raise Refusal(
                f"its images differ in size: {files[0].name} has {parts[0].shape[1:]} and "
                f"{file.name} has {part.shape[1:]}; crop them to one size"
            )
    starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
    current: dict[Path, Source] = {}

    def rows(first: int, last: int) -> np.ndarray:
        pieces = []
        for file, start, stop in zip(files, starts, starts[1:], strict=False):
            if start < last and first < stop:
                if file not in current:
                    held.close()
                    current.clear()
                    current[file] = held.enter_context(_opened(file, options))
                pieces.append(current[file].rows(max(first - start, 0), min(last, stop) - start))
        return np.concatenate(pieces)

    warnings = dict.fromkeys(text for part in parts for text in part.annotations.warnings)
    with ExitStack() as held:
        yield Source(
            shape=(starts[-1], *parts[0].shape[1:]),
            nbytes=sum(part.nbytes for part in parts),
            rows=rows,
            annotations=replace(parts[0].annotations, sample_names=None, warnings=tuple(warnings)),
        )


@contextmanager
def _opened(file: Path, options: Options) -> Iterator[Source]:
    """Say which of the files is at fault, if one cannot be opened."""
    with ExitStack() as stack:
        try:
            source = stack.enter_context(_formats.open_source(file, options))
        except Refusal as error:
            raise Refusal(FileAdvice.about(file.name, error.args[0])) from None
        except (OSError, ValueError, IndexError) as error:
            raise Refusal(f"{file.name} is truncated or damaged; replace or remove it") from error
        yield source
