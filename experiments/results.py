"""What an experiment returns, and writing it to a folder."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from .config import Config
from .datasets import Provenance

_DPI = 110


class Spread:
    """A measurement repeated over trials, which run along the first axis.

    It formats as its mean and standard deviation:

    >>> f"{Spread([1.0, 2.0, 3.0]):.1f}", f"{Spread([0.25]):.0%}"
    ('2.0 ± 1.0', '25%')
    """

    def __init__(self, values: ArrayLike) -> None:
        self.values: Float[np.ndarray, "trials *s"] = np.asarray(values, float)

    @property
    def mean(self) -> Any:
        """The mean over the trials."""
        return self.values.mean(0)

    @property
    def std(self) -> Any:
        """The standard deviation between trials, or None for a single one."""
        return self.values.std(0, ddof=1) if len(self.values) > 1 else None

    def __getitem__(self, index: Any) -> "Spread":
        return Spread(self.values[:, *np.index_exp[index]])

    def __format__(self, spec: str) -> str:
        return " ± ".join(format(x, spec) for x in (self.mean, self.std) if x is not None)


@dataclass(frozen=True)
class Claim:
    """A statement, and whether this run supports it.

    Attributes:
        statement: What is claimed, or what is asked.
        paper: The paper's value or words, if it has any.
        ours: Our value, with its spread.
        rule: The test that decides.
        holds: Its outcome.
        timed: Whether it rests on a timing, and so may differ between runs.
        further: Whether it is a question of ours, on which the paper makes no claim.
        why: What is known of the cause, should it fail. It is shown only then.
        departure: How our protocol differs from the paper's, in a way that could decide it.
        needs_departure: Whether it was also tested by the paper's own protocol, and failed.
    """

    statement: str
    paper: str
    ours: str
    rule: str
    holds: bool | np.bool_
    timed: bool = False
    further: bool = False
    why: str = ""
    departure: str = ""
    needs_departure: bool = False

    def beside(self, by_protocol: "Claim", departure: str) -> "Claim":
        """Add how the same claim fares by the paper's protocol, to the words that lead up to it."""
        if by_protocol == self:  # the departure played no part
            return self
        outcome = f"the rule is {'met' if by_protocol.holds else 'not met'}. {by_protocol.ours}."
        return replace(
            self, departure=f"{departure}, {outcome}", needs_departure=not by_protocol.holds
        )


@dataclass(frozen=True)
class Picture:
    """A figure with its file's stem and its caption. `data` is set if it has data of its own."""

    name: str
    caption: str
    figure: Figure
    data: str | None = None


@dataclass(frozen=True)
class Result:
    """One experiment's outcome.

    Attributes:
        title: Its heading.
        config: Its settings.
        data: The data it ran on.
        metrics: Measurements, which the config and the data determine. The report lists them.
        claims: The paper's claims and our further questions, tested.
        pictures: The figures.
        notes: Where the data or the protocol differs from the paper's.
        timings: Seconds, which differ between runs.
    """

    title: str
    config: Config
    data: Provenance
    metrics: dict[str, Any] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    timings: dict[str, Any] = field(default_factory=dict)

    @property
    def paper_claims(self) -> list[Claim]:
        """The claims that the paper makes."""
        return [claim for claim in self.claims if not claim.further]

    @property
    def questions(self) -> list[Claim]:
        """The further questions."""
        return [claim for claim in self.claims if claim.further]


def write(result: Result, folder: Path) -> None:
    """Write `metrics.json`, and each figure as a PNG file."""
    folder.mkdir(parents=True, exist_ok=True)
    record = {
        "data": asdict(result.data),
        "config": asdict(result.config),
        "metrics": result.metrics,
        "claims": [_record(claim) for claim in result.claims if not claim.timed],
        "timings": result.timings | {"claims": [_record(c) for c in result.claims if c.timed]},
    }
    text = json.dumps(_plain(record), indent=1, ensure_ascii=False)
    (folder / "metrics.json").write_text(text + "\n", encoding="utf-8")
    for picture in result.pictures:
        save_figure(picture.figure, picture.data or result.data, folder / f"{picture.name}.png")


def save_figure(figure: Figure, data: Provenance | str, path: Path) -> None:
    """Save a figure, with the name of its data in a corner."""
    figure.supxlabel(f"Data: {data}", x=0.995, ha="right", size=8, color="0.4", parse_math=False)
    figure.savefig(path, dpi=_DPI)


def _record(claim: Claim) -> dict[str, Any]:
    return asdict(claim) | ({"why": ""} if claim.holds else {})


def _plain(value: Any) -> Any:
    """Return a value in JSON's own types. It has none for NaN or infinity, which become null."""
    if isinstance(value, Spread):
        value = {"mean": value.mean, "std": value.std, "trials": len(value.values)} | vars(value)
    elif is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "tolist"):  # an array or a scalar, of NumPy or JAX
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
