"""Registered frames in TCA's own terms: as a `Match`, a `Model` and warnings."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from .. import transforms
from .._base.advice import Advice
from .._poses import choose, laid_out
from .._registration.components import Pictures
from .._registration.frames import Layout
from .._registration.refine import Registered
from .diagnostics import POOR, advice_on_bands, advice_on_images
from .inference import Match
from .model import SENSOR_SHARE, Model, Nuisance
from .robust import DOFS, TAILS

_FLOOR = 1e-4  # of the data's variance
_FORGONE = 10  # nats


def on_device(fields: dict[str, Any]) -> dict[str, Any]:
    """Return arrays in 32 bits, as JAX holds them."""

    def put(leaf: Any) -> jax.Array:
        return jax.device_put(
            np.asarray(leaf, "i4" if np.asarray(leaf).dtype.kind == "i" else "f4")
        )

    return jax.tree.map(put, fields)


def match_of(
    found: Registered,
    layout: Layout,
    factors: Float[np.ndarray, "n k"],
    radii: Int[np.ndarray, " d"],
) -> Match:
    """Return the frames' poses, with their places in the set of shifts up to these radii."""
    shifts, count = found.shifts, len(factors)
    places = (shifts.offset.round().clip(-radii, radii) + radii).astype(int)
    fields = {
        "index": np.ravel_multi_index(tuple(places.T), 2 * radii + 1),
        "probability": shifts.probability,
        "cluster": np.zeros(count, int),
        "factors": factors,
        "offsets": layout.by_axis(shifts.offset),
        "stderr": layout.by_axis(np.sqrt(shifts.variance)),
        "angles": np.zeros(count),
        "gain": shifts.gain,
        "level": layout.unit * _levels(found),
        "outlier": shifts.junk,
    }
    return Match(**on_device(fields))


def model_of(
    found: Registered,
    layout: Layout,
    pictures: Pictures,
    radii: Int[np.ndarray, " d"],
    background: bool | None,
) -> Model:
    """Return the TCA that has this scene, these components and this pattern."""
    shifts, unit, base = found.shifts, float(layout.unit), found.base
    poses = transforms.shifts(layout.shape, layout.by_axis(radii[None])[0].tolist())
    spread = float(pictures.scene.var() + pictures.variance.mean()) or 1
    variance = unit**2 * (layout.samples(pictures.variance[None])[0] + _FLOOR * spread).astype(
        float
    )
    pattern = unit * layout.samples(found.pattern[None])[0]
    brightness = np.cov([shifts.gain, _levels(found)], aweights=shifts.real, ddof=0)
    nuisance = {
        "brightness": np.linalg.cholesky(brightness + _FLOOR * np.diag([1, spread]))
        * [[1], [unit]],
        "dof": DOFS[0],
        "tail": TAILS[1],
        "junk": (shifts.junk.sum() + 0.5) / (len(shifts.junk) + 1),
    }
    fields = {
        "mean": unit * layout.samples((pictures.scene + base)[None])[0],
        "loadings": unit * layout.samples(pictures.loadings),
        "latent_var": variance - SENSOR_SHARE * variance.min(),
        "noise_var": SENSOR_SHARE * variance.min(),
        "log_prior": np.full(len(poses), -math.log(len(poses))),
        "center": unit * base.mean(),
        "scale": unit * math.sqrt(spread),
        "background": None if background is False else pattern,
        "background_var": (pattern**2).mean() if background is None else None,
        "count": shifts.real.sum(),
    }
    knots = tuple(layout.by_axis(np.array([[found.knots]]))[0].clip(1).tolist())
    return Model(
        **on_device(fields),
        nuisance=Nuisance(**on_device(nuisance)),
        transforms=laid_out(poses, choose(poses, None, False)),
        mask=layout.mask,
        refine=True,
        knots=knots if found.knots > 1 else None,
    )


def advice_on(found: Registered, radius: int | None) -> Iterator[Advice]:
    """Say what is amiss with frames that do share a scene."""
    shifts = found.shifts
    junk = shifts.junk >= 0.5
    yield from advice_on_images(junk, ~junk & (shifts.noise > POOR * np.median(shifts.noise)))
    yield from advice_on_bands(found.bands)
    if radius and (beyond := (~junk & (shifts.forgone > _FORGONE)).sum()):
        yield Advice(
            f"{beyond} of the {len(junk)} images would match the others better beyond the largest "
            f"shift allowed, which is {radius}.",
            "leave out {shifts:radius}, so that it is found",
            code="shifts_at_edge",
        )
    if not found.converged:
        yield Advice(
            "Some shifts were still changing by more than their standard errors when the "
            "registration stopped. The scene may deform, or have too few features to hold them.",
            "look at the registered frames",
            code="not_converged",
        )


def _levels(found: Registered) -> Float[np.ndarray, " n"]:
    """Return what each frame adds to its gain times the mean."""
    own = (found.ranges.center + found.level).reshape(len(found.level), -1).mean(1)
    return own - found.shifts.gain * found.base.mean()
