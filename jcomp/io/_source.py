"""What every format provides, and the few things that the formats share.

A format is a module with a context manager `open_source(path, options)`. It reads headers and
names only, and yields a `Source`, so that sizes are checked before any values are allocated.
"""

import importlib
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from types import ModuleType
from typing import Any, Self

from .._base.advice import Advice, literal
from ._datasets import Annotations, Values

_EXTRAS = {
    "anndata": "anndata",
    "plink": "bed-reader",
    "mrc": "mrcfile starfile",
    "microscopy": "rosettasciio 'rosettasciio[eds-stream]'",
    "compression": "hdf5plugin imagecodecs",
}


class FileAdvice(Advice):
    """Advice as a clause that can follow a file's name."""

    @staticmethod
    def _spell(argument: str, choice: str) -> str:
        return choice or f"`{argument}`"

    @staticmethod
    def _join(cause: str, ways: str) -> str:
        return f"{cause}; {ways}"

    @classmethod
    def about(cls, path: object, message: str, code: str | None = None) -> "FileAdvice":
        """Put a file's name before plain text, or before advice."""
        if isinstance(message, Advice):
            return cls(f"{literal(path)}: {message.cause}", *message.remedies, code=code)
        return cls(literal(f"{path}: {message}"), code=code)


class Refusal(ValueError):
    """The cause and the way out, to which `read` and `stream` add the file's name.

    A message that names an option is a `FileAdvice`.
    """


@dataclass(frozen=True, kw_only=True)
class Options:
    """The caller's choices, which `read` describes.

    A format that must parse its values to learn their shape may keep `spare_bytes` of them.
    """

    dataset: str | None = None
    layer: str | None = None
    transpose: bool = False
    pixels_as_samples: bool = False
    header: bool | None = None
    names: bool | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    spare_bytes: int = 0

    def allow(self, kind: str, *allowed: str) -> None:
        """Refuse any option that is set and means nothing for this kind of file."""
        allowed = (*allowed, "spare_bytes")
        for option in fields(self):
            if option.name not in allowed and getattr(self, option.name) != option.default:
                cause = f"{{{option.name}}} does not apply to {kind}"
                raise Refusal(FileAdvice(cause, "leave it out"))


@dataclass(frozen=True, kw_only=True)
class Source:
    """An open file.

    Attributes:
        shape: the number of samples, then the shape of one.
        nbytes: the memory that all the values take.
        rows: returns the samples from `start` to `stop`. Calls go forward, without gaps.
        annotations: names, mask and so on.
        convert_to: where the file can only be read whole, a form of it that streams.
        reopen: where opening takes a pass over the file, a quicker way to start another.
    """

    shape: tuple[int, ...]
    nbytes: int
    rows: Callable[[int, int], Values]
    annotations: Annotations = field(default_factory=Annotations)
    convert_to: str | None = None
    reopen: Callable[[], AbstractContextManager["Source"]] | None = None

    def annotated(self, **annotations: Any) -> Self:
        """Return the source with these annotations too."""
        return replace(self, annotations=replace(self.annotations, **annotations))

    def warned(self, *warnings: str) -> Self:
        """Return the source with more warnings, which like refusals follow the file's name."""
        return self.annotated(warnings=(*self.annotations.warnings, *warnings))


def choose(available: Collection[str], chosen: str | None, option: str, noun: str) -> str:
    """Return the chosen one of the things in a file, or else the only one."""
    if not available:
        raise Refusal(f"it holds no {noun}; check that it is the file with the data")
    if chosen is None and len(available) == 1:
        return next(iter(available))
    if chosen is not None and chosen in available:
        return chosen
    cause = f"more than one {noun}" if chosen is None else f"no {noun} named {chosen!r}"
    remedy = f"set {{{option}}} to one of {literal(listed(available, 12))}"
    raise Refusal(FileAdvice(f"it holds {literal(cause)}", remedy))


def listed(names: Collection[str], most: int = 4) -> str:
    """Quote the first few of some names, for a message."""
    return ", ".join(map(repr, list(names)[:most])) + (", ..." if len(names) > most else "")


def require(module: str, package: str) -> ModuleType:
    """Import the library of an optional format, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = next((extra for extra, own in _EXTRAS.items() if package in own.split()), "formats")
        raise ImportError(
            f"it needs the extra `jcomp[{extra}]`; install that, or run `pip install {package}`"
        ) from error
