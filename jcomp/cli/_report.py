"""The report: one HTML file that holds its own figures."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_DPI = 160
_SCREEN_DPI = 100


@dataclass(frozen=True)
class Section:
    """A part of the report."""

    title: str
    text: str
    figures: list[Axes] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # its first row is the header


def axes(xlabel: str, ylabel: str, width: float = 6, counts: bool = True) -> Axes:
    """Return those of a new line plot. If its x axis `counts`, the ticks are whole numbers."""
    ax = Figure(figsize=(width, 2.8), layout="constrained").add_subplot()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    ax.locator_params(axis="x", integer=counts, min_n_ticks=1)
    return ax


def write_report(path: Path, summary: dict[str, Any], sections: list[Section]) -> None:
    """Write the page. The template escapes every name."""
    source = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(summary, sections=sections, picture=_picture)
    path.write_text(page, "utf-8", "backslashreplace")


def _picture(ax: Axes) -> dict[str, Any]:
    figure: Any = ax.figure
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(png, format="png", dpi=_DPI)
    width = round(figure.get_figwidth() * _SCREEN_DPI)
    return {"data": base64.b64encode(png.getvalue()).decode(), "width": width}
