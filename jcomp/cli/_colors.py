"""`--color`: how the report colours the samples."""

from typing import Any, NamedTuple

from .. import io
from ._commands import Command
from ._known import read_known
from ._messages import warn


class Colors(NamedTuple):
    """How `plot.scores` is to colour the samples."""

    name: str
    options: dict[str, Any]


def read_colors(command: Command, about: io.Dataset | io.Stream) -> Colors | None:
    """Return what `--color` asks for."""
    if command.color is None:
        return None
    known = read_known(command.color, "--color", command, about)
    if known.absent:
        lack = f"{known.path.name} lacks {known.absent:,} of the samples"
        warn("missing_colors", f"{lack}, so they have no {known.name}.")
    return Colors(known.name, known.colors)
