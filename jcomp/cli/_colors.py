"""`--color`: how the report colours the samples."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._commands import Command
from ._data import Input
from ._known import read_known
from ._messages import warning

_LEGEND = 20  # groups in a legend


@dataclass(frozen=True)
class Colors:
    """How `plot.scores` is to colour the samples."""

    name: str
    options: dict[str, Any]
    warnings: list[str] = field(default_factory=list)


def read_colors(command: Command, data: Input) -> Colors | None:
    """Return what `--color` asks for."""
    if command.color is None:
        return None
    known = read_known(command.color, "--color", command, data)
    lack = f"{known.path.name} lacks {known.absent:,} of the samples, so they have no {known.name}."
    options = {"values": known.values} if known.numeric else {"groups": grouped(known.labels)}
    return Colors(known.name, options, [warning("missing_colors", lack)] if known.absent else [])


def grouped(labels: list[str]) -> np.ndarray:
    """Name the missing, and put the rarest together if there are too many to tell apart."""
    counts = Counter(label or "(missing)" for label in labels)
    kept = dict(counts.most_common(_LEGEND if len(counts) <= _LEGEND else _LEGEND - 1))
    named = (label or "(missing)" for label in labels)
    return np.array([label if label in kept else "(others)" for label in named])
