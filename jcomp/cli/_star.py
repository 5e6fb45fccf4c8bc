"""Particles' poses and classes as a STAR file, in the conventions of RELION 3.1 and later."""

from pathlib import Path
from typing import Any

import numpy as np

from ._data import Input

_MICROSCOPE = {"rlnVoltage": 300.0, "rlnSphericalAberration": 2.7}  # required, but not known


def holds_particles(file: Path, data: Input) -> bool:
    """Tell a stack of square images that RELION can read as it is."""
    square = len(data.shape) == 3 and data.shape[1] == data.shape[2]
    return file.suffix.lower() == ".mrcs" and square and data.about.grid is None


def check_path(file: Path) -> None:
    """Refuse a stack whose path cannot stand in a STAR file."""
    if odd := [mark for mark in str(file) if mark == '"' or not mark.isprintable()]:
        raise ValueError(
            f"The path {str(file)!r} holds {odd[0]!r}, which cannot be written in particles.star: "
            "rename it."
        )


def tables(file: Path, data: Input, columns: dict[str, Any]) -> dict[str, Any]:
    """Translate the columns of `scores.csv`."""
    n, size, _ = data.shape
    pixel = data.about.pixel_size or 1.0
    optics = {
        "rlnOpticsGroup": 1,
        "rlnOpticsGroupName": "opticsGroup1",
        "rlnImagePixelSize": pixel,
        "rlnImageSize": size,
        "rlnImageDimensionality": 2,
    }
    # An origin is the move that centers a particle, and the center is a whole pixel.
    down, right = (size // 2 - (size - 1) / 2 - columns[f"shift_{axis}"] for axis in (1, 2))
    particles = {
        "rlnImageName": [f"{k:06d}@{file}" for k in range(1, n + 1)],
        "rlnOpticsGroup": 1,
        "rlnClassNumber": columns.get("cluster", 1),
        "rlnAngleRot": 0.0,
        "rlnAngleTilt": 180.0 * columns.get("flipped", 0),  # a mirror image is the view from behind
        "rlnAnglePsi": (columns.get("angle", np.zeros(n)) + 180) % 360 - 180,
        "rlnOriginXAngst": pixel * right,
        "rlnOriginYAngst": pixel * down,
        "rlnMaxValueProbDistribution": columns["probability"],
        "rlnLogLikeliContribution": columns["log_likelihood"],
    }
    return {"optics": [optics | _MICROSCOPE], "particles": particles}


def write_star(path: Path, tables: dict[str, Any]) -> None:
    """Write the tables."""
    import pandas as pd
    import starfile

    starfile.write({name: pd.DataFrame(table) for name, table in tables.items()}, path)
