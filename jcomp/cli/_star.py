"""Particles' poses and classes as a STAR file, in RELION's conventions."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ._data import Input
from ._messages import warn

_RESERVED = "#:%@"  # RELION gives these a meaning in an image's name
# RELION needs these columns. With 0 in both, it refuses to correct for a CTF.
_NO_MICROSCOPE = {"rlnVoltage": 0.0, "rlnSphericalAberration": 0.0}


def is_star(file: Path) -> bool:
    """Tell a STAR file."""
    return file.suffix.lower() == ".star"


def holds_particles(file: Path, data: Input) -> bool:
    """Tell a stack of square images that RELION can read as it is."""
    square = len(data.shape) == 3 and data.shape[1] == data.shape[2]
    return file.suffix.lower() == ".mrcs" and square and data.about.grid is None


def check_path(file: Path) -> None:
    """Refuse a path that cannot stand in a STAR file, and warn if RELION would misread it."""
    if odd := [mark for mark in str(file) if mark == '"' or not mark.isprintable()]:
        raise ValueError(
            f"The path {str(file)!r} holds {odd[0]!r}, which cannot be written in particles.star: "
            "rename it."
        )
    if odd := [mark for mark in str(file) if mark in _RESERVED]:
        warn(
            "star_path",
            f"RELION cannot open {file} from particles.star, since it gives {odd[0]!r} in a name a "
            "meaning of its own. Rename the stack, there too.",
        )


def of_stack(file: Path, data: Input, columns: dict[str, Any]) -> dict[str, Any]:
    """Return the tables for a stack that came with none, given the columns of `scores.csv`."""
    n, size, _ = data.shape
    optics = {
        "rlnOpticsGroup": 1,
        "rlnOpticsGroupName": "opticsGroup1",
        "rlnImagePixelSize": data.about.pixel_size or 1.0,
        "rlnImageSize": size,
        "rlnImageDimensionality": 2,
    }
    particles = {
        "rlnImageName": [f"{k:06d}@{file}" for k in range(1, n + 1)],
        "rlnOpticsGroup": 1,
        "rlnLogLikeliContribution": columns["log_likelihood"],
    }
    tables = {
        "optics": pd.DataFrame([optics | _NO_MICROSCOPE]),
        "particles": pd.DataFrame(particles),
    }
    return with_poses(data, columns, (size - 1) / 2, tables)


def with_poses(
    data: Input, columns: dict[str, Any], center: float, tables: Any = None
) -> dict[str, Any]:
    """Add the classes and poses to the file's tables. The shifts count from the pixel `center`."""
    tables, (n, size, _) = tables or data.about.star, data.shape
    name, rows = next(pair for pair in tables.items() if "rlnImageName" in pair[1])
    rows = pd.DataFrame(rows, index=range(n))
    added = {
        "rlnClassNumber": columns.get("cluster", 1),
        "rlnAngleRot": rows.get("rlnAngleRot", 0.0),
        "rlnAngleTilt": rows.get("rlnAngleTilt", 0.0),
        "rlnAnglePsi": (columns.get("angle", np.zeros(n)) + 180) % 360 - 180,
        "rlnMaxValueProbDistribution": columns["probability"],
    }
    if "flipped" in columns:  # a mirror image is the view from behind
        added |= {"rlnAngleRot": 0.0, "rlnAngleTilt": 180.0 * columns["flipped"]}
    for axis, shift in {"X": columns["shift_2"], "Y": columns["shift_1"]}.items():
        origin = size // 2 - center - shift  # the move that centers a particle
        if "optics" in tables or f"rlnOrigin{axis}Angst" in rows:
            added[f"rlnOrigin{axis}Angst"] = (data.about.pixel_size or 1.0) * origin
        if "optics" not in tables or f"rlnOrigin{axis}" in rows:
            added[f"rlnOrigin{axis}"] = origin
    return tables | {name: rows.assign(**added)}


def write_star(path: Path, tables: dict[str, Any]) -> None:
    """Write the tables."""
    import starfile

    starfile.write(tables, path)
