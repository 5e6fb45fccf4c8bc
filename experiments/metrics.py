"""An experiment's nested metrics as a flat list of numbers, for tables and plots."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from .results import Spread

_LONGEST = 5  # entries of a list that are shown one by one


@dataclass(frozen=True)
class Metric:
    """One number with its trials; or, for anything else, a description.

    Attributes:
        keys: Its path through the nested metrics.
        value: The number, or the description.
        index: Its place in a short list, such as "[0]".
    """

    keys: tuple[str, ...]
    value: Spread | str
    index: str = ""

    @property
    def name(self) -> str:
        """Its path, as one would read it from `metrics.json`."""
        return ".".join(self.keys) + self.index

    @property
    def trials(self) -> str:
        """Each trial's value, if there are several."""
        values = self.value.values if isinstance(self.value, Spread) else ()
        return ", ".join(f"{value:.4g}" for value in values) if len(values) > 1 else ""

    def __str__(self) -> str:
        return f"{self.value:.4g}" if isinstance(self.value, Spread) else self.value


def flatten(value: Any, keys: tuple[str, ...] = ()) -> Iterator[Metric]:
    """Yield every number, and each entry of a short list. Larger arrays are only described."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from flatten(item, (*keys, str(key)))
    elif isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        yield from flatten(dict(enumerate(value)), keys)
    elif not isinstance(value, Spread) and np.asarray(value).dtype.kind not in "biuf":
        yield Metric(keys, str(value))
    else:
        spread = value if isinstance(value, Spread) else Spread([value])
        shape = spread.values.shape[1:]
        if not shape:
            yield Metric(keys, spread)
        elif len(shape) == 1 and shape[0] <= _LONGEST:
            yield from (Metric(keys, spread[i], f"[{i}]") for i in range(shape[0]))
        else:
            yield Metric(keys, f"{' × '.join(map(str, shape))} values, in metrics.json")
