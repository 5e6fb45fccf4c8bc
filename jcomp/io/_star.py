"""RELION's particle tables, with or without optics groups, and the stacks that they point to."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..tca import CTF
from . import _mrc
from ._source import Options, Refusal, Source, require

_NEEDED = {
    "defocus_u": "rlnDefocusU",
    "defocus_v": "rlnDefocusV",
    "defocus_angle": "rlnDefocusAngle",
    "voltage": "rlnVoltage",
    "spherical_aberration": "rlnSphericalAberration",
    "amplitude_contrast": "rlnAmplitudeContrast",
}
_OPTIONAL = {
    "phase_shift": "rlnPhaseShift",
    "b_factor": "rlnCtfBfactor",
    "scale": "rlnCtfScalefactor",
    "phase_flipped": "rlnCtfDataArePhaseFlipped",
}


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open the particles in the table's order. A stack is open only while it is read."""
    options.allow("a STAR file")
    tables = _tables(path)
    rows = _with_optics(tables)
    names = _column(rows, "rlnImageName")
    parts = names.str.extract(r"^(?:(\d+)@)?(.*?)(?::mrcs?)?$")
    places, (owners, stacks) = parts[0].fillna("1").astype(int).to_numpy() - 1, parts[1].factorize()
    files, shapes = [_located(stack, path) for stack in stacks], set()
    for (stack, file), (_, own) in zip(
        zip(stacks, files, strict=True), pd.Series(places).groupby(owners), strict=True
    ):
        with _opened(file) as source:
            shapes.add(source.shape[1:])
        if not 0 <= own.min() <= own.max() < source.shape[0]:
            number = 0 if own.min() < 0 else own.max() + 1
            raise Refusal(f"it names image {number} of {stack}, which has {source.shape[0]}")
    if len(shapes) > 1:
        raise Refusal(f"its particles have the sizes {sorted(shapes)}; extract them at one size")

    def read(start: int, stop: int) -> np.ndarray:
        images = np.empty((stop - start, *source.shape[1:]), np.float32)
        for owner in np.unique(owners[start:stop]):
            with _opened(files[owner]) as stack:
                for row in np.flatnonzero(owners[start:stop] == owner):
                    images[row] = stack.rows(places[start + row], places[start + row] + 1)[0]
        return images

    shape, pixel = (
        (len(rows), *source.shape[1:]),
        _pixel_size(rows) or source.annotations.pixel_size,
    )
    whole = Source(shape=shape, nbytes=4 * int(np.prod(shape)), rows=read).annotated(
        sample_names=tuple(names), axes=("y", "x"), pixel_size=pixel, star=tables
    )
    if any(name.startswith("rlnDefocus") for name in rows):
        whole = whole.annotated(transfer=_ctf(rows, pixel))
    else:
        whole = whole.warned("it has no column rlnDefocusU, so no CTF is known or corrected")
    yield replace(whole, reopen=lambda: nullcontext(whole))


def _tables(path: Path) -> dict[str, Any]:
    """Read every value as text, so that it can be written back as it was."""
    starfile = require("starfile", "starfile")
    if not (tables := starfile.read(path, always_dict=True)):
        raise Refusal("it has no data block, or is not UTF-8 text; export it again")
    columns = [name for table in tables.values() for name in table]
    return starfile.read(path, always_dict=True, parse_as_string=columns)


def _particles(tables: dict[str, Any]) -> str:
    """Return the name of the table that lists the images."""
    for name, table in tables.items():
        if "rlnImageName" in table:
            return name
    raise Refusal("it has no column rlnImageName; give the STAR file of extracted particles")


def _with_optics(tables: dict[str, Any]) -> pd.DataFrame:
    """Return each particle's row, with that of its optics group."""
    rows, optics = (
        pd.DataFrame([each] if isinstance(each, dict) else each)
        for each in (tables[_particles(tables)], tables.get("optics"))
    )
    if rows.empty:
        raise Refusal("it lists no particles; export it again")
    if optics.empty:
        return rows
    groups = _numbers(rows, "rlnOpticsGroup")
    optics = optics.set_axis(_numbers(optics, "rlnOpticsGroup"))
    if unknown := set(groups) - set(optics.index):
        raise Refusal(f"its optics table lacks the group {min(unknown):g}, which particles name")
    return rows.join(
        optics.loc[groups, optics.columns.difference(rows.columns)].set_axis(rows.index)
    )


def _column(rows: pd.DataFrame, name: str) -> pd.Series:
    if name not in rows:
        raise Refusal(f"it has no column {name}; add it, or export the file again")
    return rows[name]


def _numbers(rows: pd.DataFrame, name: str) -> np.ndarray:
    numbers = pd.to_numeric(_column(rows, name), errors="coerce").to_numpy(float)
    if (bad := ~np.isfinite(numbers)).any():
        raise Refusal(f"its {name} is {rows[name].iloc[bad.argmax()]!r} in row {bad.argmax() + 1}")
    return numbers


def _pixel_size(rows: pd.DataFrame) -> float | None:
    if "rlnImagePixelSize" in rows:
        sizes = _numbers(rows, "rlnImagePixelSize")
    elif "rlnDetectorPixelSize" in rows:
        sizes = 1e4 * _numbers(rows, "rlnDetectorPixelSize") / _numbers(rows, "rlnMagnification")
    else:
        return None
    if not 0 < sizes.max() < 1.01 * sizes.min():
        span = f"{sizes.min():g} to {sizes.max():g} Å"
        raise Refusal(f"its pixel sizes run from {span}; extract the particles at one pixel size")
    return float(np.median(sizes))


def _ctf(rows: pd.DataFrame, pixel: float | None) -> CTF:
    if pixel is None:
        raise Refusal("it has no column rlnImagePixelSize, which the CTF needs; add it")
    if (name := "rlnCtfDataAreCtfPremultiplied") in rows and _numbers(rows, name).any():
        raise Refusal("its particles are multiplied by their CTF; extract them without that")
    columns = _NEEDED | {key: name for key, name in _OPTIONAL.items() if name in rows}
    return CTF(pixel_size=pixel, **{key: _numbers(rows, name) for key, name in columns.items()})


def _located(stack: str, table: Path) -> Path:
    """A stack's path starts at RELION's project folder: the working one, or one above the table."""
    for folder in Path.cwd(), *table.absolute().parents:
        if (folder / stack).is_file():
            return folder / stack
    raise FileNotFoundError(
        f"{table}: its stack {stack} is missing. Run from the folder where that path starts, which "
        "is RELION's project folder."
    )


@contextmanager
def _opened(stack: Path) -> Iterator[Source]:
    try:
        with _mrc.open_source(stack, Options()) as source:
            yield source
    except (Refusal, ValueError) as error:
        raise Refusal(f"its stack {stack} cannot be read: {error}") from error
