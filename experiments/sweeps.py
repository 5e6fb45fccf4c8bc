"""Parameter sweeps: one experiment at several values of a config field, and plots against it."""

import ast
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .config import Config, ConfigError, override
from .drawing import charts
from .metrics import Metric
from .results import Spread

_COLUMNS = 3
_LOGARITHMIC = 16  # an axis is logarithmic if its values span this ratio
Line = dict[int, Spread]  # a metric, by the number of the run


@dataclass(frozen=True)
class Sweep:
    """A field's full name, its values, and the experiment's config at each."""

    field: str
    values: list[Any]
    configs: list[Config]

    @classmethod
    def of(cls, words: Sequence[str], settings: Config) -> Self:
        """Read the words after `--sweep`. Every value is checked before anything runs."""
        field, *texts = words
        path = field.replace("-", "_").split(".")
        if len(path) < 2 or not texts:
            raise ConfigError(
                "--sweep needs a field's full name and then its values, such as "
                f"--sweep faces.rank 5 10 20, not {' '.join(words)!r}."
            )
        each = list(dict.fromkeys(_with_value(settings, path, text) for text in texts))
        values = [reduce(getattr, path, changed) for changed in each]
        return cls(".".join(path), values, [getattr(changed, path[0]) for changed in each])

    @property
    def experiment(self) -> str:
        """The name of the experiment that has the field."""
        return self.field.partition(".")[0]

    def plot(self, table: Mapping[str, Mapping[int, Metric]]) -> Figure | None:
        """Plot the metrics that the field changes. Those with one parent share a panel."""
        panels: dict[str, dict[str, Line]] = defaultdict(dict)
        for row in table.values():
            line = {run: m.value for run, m in row.items() if isinstance(m.value, Spread)}
            if len({spread.values.tobytes() for spread in line.values()}) > 1:
                metric = next(iter(row.values()))
                *parents, last = metric.keys
                if parents:
                    panels[".".join(parents) + metric.index][last] = line
                else:
                    panels[last][metric.index] = line
        if not panels:
            return None
        rows, columns = math.ceil(len(panels) / _COLUMNS), min(len(panels), _COLUMNS)
        figure, axes = charts(rows, columns, 0.4 + 2.6 * rows, squeeze=False)
        for ax, (title, lines) in zip(axes.flat, panels.items(), strict=False):
            self._draw(ax, title, lines)
        for ax in axes.flat[len(panels) :]:
            ax.remove()
        return figure

    def _draw(self, ax: Axes, title: str, lines: Mapping[str, Line]) -> None:
        numeric = all(type(value) in (int, float) and math.isfinite(value) for value in self.values)
        x, style = (
            np.array(self.values if numeric else range(len(self.values))),
            "o-"[: 1 + numeric],
        )
        drawn = []
        for line in lines.values():
            runs = sorted(line, key=x.__getitem__)
            drawn += ax.plot(x[runs], [line[run].mean for run in runs], style, ms=4)
            for run, spread in line.items():
                trials = spread.values
                ax.plot([x[run]] * len(trials), trials, ".", color=drawn[-1].get_color(), alpha=0.3)
        y = np.concatenate([spread.values for line in lines.values() for spread in line.values()])
        ax.set(xscale=_scale(x), yscale=_scale(y), xlabel=self.field)
        ax.set_xticks(x, list(map(str, self.values)), parse_math=False)
        ax.set_xticks([], minor=True)
        ax.set_title(title, size=10, parse_math=False)
        if any(lines):
            for text in ax.legend(drawn, list(lines), fontsize=7, framealpha=0.5).get_texts():
                text.set_parse_math(False)


def _scale(values: np.ndarray) -> str:
    return "log" if 0 < _LOGARITHMIC * values.min() <= values.max() else "linear"


def _with_value(settings: Config, path: Sequence[str], text: str) -> Config:
    """Set a field to a number, a list, true, false or none; or to the text, if it takes text."""

    def changed(value: Any) -> Config:
        return override(settings, reduce(lambda inner, key: {key: inner}, reversed(path), value))

    try:
        value = ast.literal_eval({"true": "True", "false": "False", "none": "None"}.get(text, text))
    except (SyntaxError, ValueError):
        return changed(text)
    try:
        return changed(value)
    except ConfigError as error:
        try:
            return changed(text)
        except ConfigError:
            raise error from None
