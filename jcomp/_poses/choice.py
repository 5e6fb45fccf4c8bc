"""Which back end serves a set."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from .._base import checks
from ..transforms import Transforms
from .bank import Banked
from .cyclic import Cyclic
from .operator import Poses
from .sliding import Sliding
from .table import Tabled

# Each with the members × pixels from which it beats the table.
_FASTER: dict[type[Poses], int] = {Cyclic: 2**18, Banked: 2**20, Sliding: 2**20}
MAX_TABLED_SHIFTS = _FASTER[Sliding]
_BY_LAYOUT = {kind.layout: kind for kind in _FASTER} | {Tabled.layout: Tabled}


def choose(transforms: Transforms, backend: str | None, on_sensor: bool | None) -> type[Poses]:
    """Return the back end that was asked for, or else the fastest.

    `on_sensor` says whether the model has something for each of the sensor's pixels, which needs
    them to be the canvas. None leaves that open.
    """
    checks.one_of("backend", backend, ("table", "fft", "bank", None))
    size = len(transforms) * math.prod(transforms.shape)
    for kind, least in _FASTER.items():
        wanted = backend == kind.name or (backend is None and size > least)
        wanted |= backend is None and on_sensor is False and transforms.every_shift
        if wanted and kind.serves(transforms) and not on_sensor:
            return kind
    if backend not in (None, Tabled.name):
        raise ValueError(
            f"backend={backend!r} needs scalar sensor noise, and a set that ends in whole-pixel "
            f"shifts{', after several turns or other maps of a plane' * (backend == Banked.name)}."
        )
    return Tabled


def laid_out(transforms: Transforms, kind: type[Poses]) -> Transforms:
    """Return the set as this back end needs it, and so that it remembers which that is."""
    table = transforms._tabulated() if kind.on_sensor or transforms._chained else None
    return transforms.replace(layout=kind.layout, table=table)


def poses_of(
    transforms: Transforms, mask: Bool[Array, "..."] | None, dtype: Any, on_sensor: bool = False
) -> Poses:
    """Return the back end that a set remembers, unless `on_sensor` calls for the table."""
    usable = jnp.ones(math.prod(transforms.shape)) if mask is None else mask.ravel()
    kind = Tabled if on_sensor else _BY_LAYOUT[transforms.layout]
    return kind.of(transforms, usable.astype(dtype), mask is not None)
