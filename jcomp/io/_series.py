"""Files that are numbered in a series, each with many frames, as one movie."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from . import _formats
from ._dense import pieces
from ._source import FileAdvice, Options, Refusal, Source, listed

T = TypeVar("T")


def open_source(path: Path, options: Options) -> AbstractContextManager[Source]:
    """Open a folder of stacks."""
    files = _formats.files_in(path, _formats.STACKS)
    if not is_numbered(files):
        names = listed([file.name for file in files])
        raise Refusal(f"its files, {names}, are not numbered in one series; name one of them")
    return open_files(files, options)


def is_numbered(files: list[Path]) -> bool:
    """Tell whether names differ in their numbers alone. A first file may have none."""
    return len({re.sub(r"[\W_]*\d+\W*", "", file.stem) + file.suffix for file in files}) == 1


@contextmanager
def open_files(files: list[Path], options: Options) -> Iterator[Source]:
    """Concatenate the frames of some files."""
    options.allow("a series of files", "dataset", "transpose")
    with one_at_a_time(lambda file: _formats.open_source(file, options)) as opened:
        parts = list(map(opened, files))
        for file, part in zip(files, parts, strict=True):
            if len(part.shape) < 3:
                raise Refusal(f"{file.name} is not a stack of images; name the file with the data")
        check_sizes(files, [part.shape[1:] for part in parts])
        starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()

        def rows(first: int, last: int) -> np.ndarray:
            ranges = pieces(starts, first, last)
            return np.concatenate([opened(files[k]).rows(start, stop) for k, start, stop in ranges])

        warnings = dict.fromkeys(text for part in parts for text in part.annotations.warnings)
        yield Source(
            shape=(starts[-1], *parts[0].shape[1:]),
            nbytes=sum(part.nbytes for part in parts),
            rows=rows,
            annotations=replace(parts[0].annotations, sample_names=None, warnings=tuple(warnings)),
        )


def check_sizes(files: list[Path], shapes: list[tuple[int, ...]]) -> None:
    """Refuse files whose images differ in size."""
    for file, shape in zip(files, shapes, strict=True):
        if shape != shapes[0]:
            raise Refusal(
                f"its images differ in size: {files[0].name} has {shapes[0]} and {file.name} has "
                f"{shape}; crop them to one size"
            )


@contextmanager
def one_at_a_time(
    opener: Callable[[Path], AbstractContextManager[T]],
) -> Iterator[Callable[[Path], T]]:
    """Yield a function that opens a file, and closes the one that it opened before."""

    @lru_cache(maxsize=1)
    def opened(file: Path) -> T:
        held.close()
        with naming(file):
            return held.enter_context(opener(file))

    with ExitStack() as held:
        yield opened


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """Say which of a folder's files is at fault."""
    try:
        yield
    except Refusal as error:
        raise Refusal(FileAdvice.about(file.name, error.args[0])) from None
    except (OSError, ValueError, IndexError) as error:
        raise Refusal(f"{file.name} is truncated or damaged; replace or remove it") from error
