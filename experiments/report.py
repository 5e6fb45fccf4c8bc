"""The reports: self-contained pages with every claim, metric and figure."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from .metrics import Metric, flatten
from .registry import EXPERIMENTS
from .results import Result, save_figure
from .sweeps import Sweep


def write_report(results: Mapping[str, Result], folder: Path) -> Path:
    """Write `index.html`, embedding the figures that `results.write` put in `folder / name`."""
    return _write_page(
        "report.html.jinja",
        folder,
        results=results,
        papers=results.keys() & EXPERIMENTS.keys(),
        configs={name: "\n".join(as_toml(name, asdict(r.config))) for name, r in results.items()},
        metrics={name: list(flatten(result.metrics)) for name, result in results.items()},
        embedded=_embedded,
    )


def write_sweep(sweep: Sweep, results: Sequence[Result], folder: Path) -> Path:
    """Write `index.html` and the plot, for the runs of a sweep that have finished."""
    metrics: dict[str, dict[int, Metric]] = defaultdict(dict)
    verdicts: dict[str, dict[int, str]] = defaultdict(dict)
    for run, result in enumerate(results):
        for metric in flatten(result.metrics):
            metrics[metric.name][run] = metric
        for claim in result.claims:
            verdicts[claim.statement][run] = "yes" if claim.holds else "no"
    data = ", ".join(dict.fromkeys(str(result.data) for result in results))
    if figure := sweep.plot(metrics):
        save_figure(figure, data, folder / sweep.field / "metrics.png")
    return _write_page(
        "sweep.html.jinja",
        folder,
        sweep=sweep,
        results=results,
        data=data,
        metrics=metrics,
        verdicts=verdicts,
        picture=figure and _embedded(folder / sweep.field, "metrics"),
    )


def _write_page(template: str, folder: Path, **values: Any) -> Path:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    versions = {name: version(name) for name in ("jcomp", "jax")}
    page = environment.get_template(template).render(values, folder=folder, versions=versions)
    (path := folder / "index.html").write_text(page, encoding="utf-8")
    return path


def _embedded(folder: Path, picture: str) -> str:
    png = (folder / f"{picture}.png").read_bytes()
    return "data:image/png;base64," + base64.b64encode(png).decode()


def as_toml(name: str, table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines of a file that `--config` accepts."""
    yield f"[{name}]"
    for key, value in table.items():
        if value is not None and not isinstance(value, Mapping):  # TOML has no None
            yield f"{key} = {_toml_value(value)}"
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield ""
            yield from as_toml(f"{name}.{key}", value)


def _toml_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    if isinstance(value, float):
        return str(value)  # TOML spells infinity as Python does, and JSON does not
    return json.dumps(value, ensure_ascii=False, default=str)
