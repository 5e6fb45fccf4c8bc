"""A look at the finished fit, for all that `Info.warnings` can say."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled, seldom
from .._base.pytree import PyTree, is_traced
from .._data import Batch, Samples, first_rows, padded_rows
from .._poses import crowding
from ..linalg import matmul, safe_divide
from ..transforms.sets import middle_of
from .components import is_faint
from .data import standard_images, weights_of
from .diagnostics import Survey
from .evidence import Evidence, summarize
from .inference import Match, match_of
from .model import Mixture, Model, alive, as_mixture

_FEWEST = 8  # images, for anything that they share to be odd
_ROWS = "match", "weights", "rays", "spoiled", "dropped"


class Look(PyTree):
    """What one pass finds of each image, and sums over them all."""

    match: Match
    weights: Float[Array, " n"]
    rays: Array
    spoiled: Array
    sums: Float[Array, "2 p"]  # of the residuals on the sensor, and of their squares
    trends: Float[Array, "d m"]  # of the aligned images' changes, times their offsets
    changes: Float[Array, ""]  # of the squares of those changes
    dropped: Float[Array, " n"]


def look_at(samples: Samples, model: Model | Mixture) -> Look:
    """Match the fitted images."""
    if is_traced(model):
        samples, model = jax.lax.stop_gradient((samples, model))
    rows, sums = samples.collect_and_sum(_look, model)
    return Look(**rows, **sums)


@seldom
def _look(batch: Batch, model: Model | Mixture) -> tuple[dict[str, Any], dict[str, Array]]:
    (match, dropped, *left), weights = summarize(batch, model, _left), weights_of(batch)
    residuals, changes = (jnp.where(weights[:, None] > 0, each, 0) for each in left)
    rays = batch.extras.get("rays", jnp.zeros_like(batch.index))
    spoiled = batch.extras.get("spoiled", jnp.zeros_like(batch.present))
    rows = {"match": match, "weights": weights, "rays": rays, "spoiled": spoiled}
    return rows | {"dropped": dropped}, {
        "sums": jnp.stack([residuals.sum(0), (residuals**2).sum(0)]),
        "trends": matmul(match.offsets.T, changes),
        "changes": (changes**2).sum(),
    }


def _left(evidence: Evidence) -> tuple[Match, Array, Array, Array]:
    """Return the match, what it dropped, the residual, and the aligned image less the mean.

    The last is without a gain and an offset, since bleaching goes with a steady drift by chance;
    and without the margin, which only the images with certain offsets show.
    """
    mixture, observed = evidence.mixture, jax.lax.collapse(evidence.observed(), 1)
    expected = standard_images(observed, mixture.center, mixture.scale, mixture.mask)
    means, aligned = mixture.mean[evidence.cluster], evidence.latent() + evidence.residual()
    middle = middle_of(mixture.transforms) or ()
    means, changes = (
        jax.lax.collapse(x[:, *middle], 1) / mixture.scale for x in (means, aligned - means)
    )
    means, changes = (x - x.mean(1, keepdims=True) for x in (means, changes))
    gains = safe_divide((changes * means).sum(1), (means**2).sum(1))
    changes -= gains[:, None] * means
    return match_of(evidence), evidence.dropped(), evidence.images - expected, changes


def survey(model: Model | Mixture, look: Look, tol: Any) -> Survey:
    """Draw conclusions."""
    rows = padded_rows({name: getattr(look, name) for name in _ROWS})
    found, outliers = _conclude(model, look.replace(**rows), tol)
    return Survey(
        match=look.match,
        rays=look.rays,
        spoiled=look.spoiled,
        outliers=first_rows(outliers, len(look.weights)),
        **found,
    )


@compiled
@seldom
def _conclude(model: Model | Mixture, look: Look, tol: Any) -> tuple[dict[str, Array], Array]:
    mixture, match = as_mixture(jax.lax.stop_gradient(model)), look.match
    transforms, outliers = mixture.transforms, (look.weights > 0) & (match.outlier > 0.5)
    counted = (look.weights > 0) & ~outliers
    piled_shifts, piled_angles, pinned = crowding(transforms, match.index, counted)
    lingering = safe_divide(look.sums[0] ** 2, look.sums[1]).mean()
    spreads = match.offsets.var(0, where=counted[:, None])
    dragged = safe_divide((look.trends**2).sum(1), look.changes * jnp.nan_to_num(spreads)).max()
    movable = len(transforms) > 1 or mixture.refine
    suspect = (counted.sum() >= _FEWEST) & (mixture.background is None and movable)

    members = jax.nn.one_hot(match.cluster, len(mixture), dtype=int) * counted[:, None]
    stuck = jnp.zeros(transforms.shape, bool) if mixture.screen is None else mixture.screen.stuck
    return {
        "stuck": stuck,
        "empty": alive(mixture) & (members.sum(0) <= 1) & (len(mixture) > 1),
        "faint": is_faint(mixture) & movable,
        "piled_shifts": piled_shifts,
        "piled_angles": piled_angles,
        "pinned": pinned * suspect,
        "lingering": lingering * suspect,
        "dragged": dragged * suspect,
        "dropped": jnp.nan_to_num(look.dropped.mean(where=counted)),
        "stops": jnp.asarray(tol) > 0,
    }, outliers
