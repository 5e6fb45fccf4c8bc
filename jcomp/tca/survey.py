"""A look at the finished fit, for all that `Info.warnings` can say. It changes nothing."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled, seldom
from .._data import Batch, Samples, first_rows
from .._poses import crowding
from .._registration.wave import Wave
from ..linalg import matmul, safe_divide
from ..transforms.sets import middle_of, middle_weights
from .data import weights_of
from .diagnostics import POOR, Survey
from .evidence import Evidence
from .inference import match_of
from .model import (
    Mixture,
    Model,
    alive,
    as_mixture,
    cluster_sizes,
    latent_variances,
    pixel_variances,
)
from .responsibilities import absorbed, leverage
from .robust import TAILS
from .smoothness import band_means, cosines
from .summaries import summarize

_FEWEST = 8  # images, for anything that they share to be odd
_MARGIN = 1.3**2  # over the energy of noise


def survey(samples: Samples, model: Model | Mixture, wave: Wave | None, tol: Any) -> Survey:
    """Match the fitted images in one pass, and draw conclusions."""
    rows, sums = samples.collect_and_sum(_look, model, wave, padded=True)
    found, each = _conclude(model, rows, sums, wave, tol)
    return Survey(**found, **first_rows(each | {"match": rows["match"]}, samples.counted()))


@seldom
def _look(
    batch: Batch, model: Model | Mixture, wave: Wave | None
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return what is found of each image, and sums over those that are not junk."""
    batch, model, wave = jax.lax.stop_gradient((batch, model, wave))
    (rows, pixels, changes), weights = summarize(batch, model, _of_each), weights_of(batch)
    counted = ((weights > 0) & (rows["match"].outlier < 0.5))[:, None]
    sums = {name: values.sum(0, where=counted) for name, values in pixels.items()}
    changes = jnp.where(counted, changes, 0)
    trends = matmul(rows["match"].offsets.T, changes)
    sums |= {"trends": trends, "change": changes.sum(0), "change²": (changes**2).sum()}
    if wave is not None:
        left = jnp.where(counted, pixels["residual"] + pixels["predicted"] - pixels["mean"], 0)
        sums["wave"] = len(left) * wave.variance_in(left.reshape(-1, *model.transforms.shape))
    return rows | {"weights": weights}, sums


def _of_each(evidence: Evidence) -> tuple[dict[str, Any], dict[str, Array], Array]:
    """Return each image's figures, its terms on the sensor, and its change from the mean.

    The last is without the margin, which only the images with certain offsets show.
    """
    searcher, best, measured = evidence.searcher, evidence.best, evidence.measured()
    residual, predicted = evidence.residual(), measured * evidence.predicted()
    far = residual**2 > TAILS[1] ** 2 * best.variance
    distance = best.distance + absorbed(evidence.mixture, best.cluster, best.factors)
    rows = {
        "match": match_of(evidence),
        "dropped": evidence.dropped(),
        "far": far.sum(1),
        "misfit": safe_divide(distance, evidence.density.pixels),
    }
    pixels = {"count": measured.astype(residual.dtype), "far": far}
    mean = measured * searcher.observed(best.cluster, evidence.index, 0 * best.factors)[0]
    for name, values in {"residual": residual, "predicted": predicted, "mean": mean}.items():
        pixels |= {name: values, f"{name}²": values**2}
    pixels["image²"] = (residual + predicted) ** 2
    white = jnp.clip(residual * jax.lax.rsqrt(best.variance), -TAILS[1], TAILS[1])
    pixels["colour"] = cosines(white, evidence.mixture.transforms.shape) ** 2

    transforms, (gain, level) = (
        evidence.mixture.transforms,
        searcher.brightness(best.cluster, best.factors),
    )
    means = gain[:, None] * searcher.standard.basis[best.cluster, :, -1] + level[:, None]
    changes = (evidence.aligned() - means).reshape(-1, *transforms.latent_shape)
    return rows, pixels, jax.lax.collapse(changes[:, *(middle_of(transforms) or ())], 1)


@compiled
@seldom
def _conclude(
    model: Model | Mixture,
    rows: dict[str, Any],
    sums: dict[str, Array],
    wave: Wave | None,
    tol: Any,
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the survey's fields: those of the whole fit, and those of each image."""
    mixture, match = as_mixture(jax.lax.stop_gradient(model)), rows["match"]
    transforms, spoiled = mixture.transforms, (rows["weights"] > 0) & (match.outlier >= 0.5)
    counted = (rows["weights"] > 0) & ~spoiled
    movable = len(transforms) > 1 or mixture.refine
    several = (counted.sum() >= _FEWEST) & movable
    piled_shifts, piled_angles, pinned = crowding(transforms, match.index, counted)
    spreads = jnp.nan_to_num(match.offsets.var(0, where=counted[:, None]))
    middle = jnp.nan_to_num(match.offsets.mean(0, where=counted[:, None]))
    trends = sums["trends"] - jnp.outer(middle, sums["change"])
    dragged = safe_divide((trends**2).sum(1), sums["change²"] * spreads).max()
    stuck = _stuck(sums) & several
    always = (stuck & (2 * sums["far"] > sums["count"])).sum()
    usual = jnp.exp(jnp.log(rows["misfit"].clip(1 / POOR)).mean(where=counted))
    members = jax.nn.one_hot(match.cluster, len(mixture), dtype=int) * counted[:, None]
    bands = jnp.zeros_like(usual)
    if wave is not None:
        scene = mixture.mean[mixture.log_weights.argmax()][middle_of(transforms)] / mixture.scale
        bands = jax.lax.stop_gradient(wave).strength(
            scene, sums["wave"] / jnp.maximum(counted.sum(), 1)
        )
    gain = None
    if mixture.background is not None:
        gain = (mixture.background**2).sum() / (2 * pixel_variances(mixture).mean())
    return {
        "stuck": stuck.reshape(transforms.shape),
        "empty": alive(mixture) & (members.sum(0) <= 1) & (len(mixture) > 1),
        "faint": _is_faint(mixture, sums["colour"]) & movable,
        "piled_shifts": piled_shifts,
        "piled_angles": piled_angles,
        "pinned": pinned * several,
        "lingering": safe_divide(sums["residual"] ** 2, sums["residual²"]).mean() * several,
        "dragged": dragged * several,
        "bands": bands * several,
        "dropped": jnp.nan_to_num(rows["dropped"].mean(where=counted)),
        "stops": jnp.asarray(tol) > 0,
        "background_gain": gain,
    }, {
        "rays": jnp.maximum(rows["far"] - always, 0) * counted,
        "spoiled": spoiled,
        "outliers": counted & (rows["misfit"] > POOR * usual),
    }


def _stuck(sums: dict[str, Array]) -> Bool[Array, " p"]:
    """Find the pixels that are mostly outliers, or that vary far less than they are expected to."""

    def variation(first: Array, second: Array) -> Array:
        return second - safe_divide(first**2, sums["count"])

    measured = variation(sums["residual"] + sums["predicted"], sums["image²"])
    constant = measured <= 100 * jnp.finfo(measured.dtype).eps * sums["image²"]
    # Components with nothing better to do can learn to hold a stuck pixel's prediction still.
    expected = jnp.maximum(
        *(variation(sums[name], sums[f"{name}²"]) for name in ("predicted", "mean"))
    )
    return (2 * sums["far"] > sums["count"]) | (constant & (expected > expected.mean() / POOR))


def _is_faint(mixture: Mixture, colour: Float[Array, " p"]) -> Bool[Array, ""]:
    """Tell whether noise of this spectrum, aligned to itself, would give as strong a model."""
    transforms, pixels = mixture.transforms, math.prod(mixture.transforms.shape)
    precision = middle_weights(transforms).reshape(1, -1) / latent_variances(mixture)
    mean = mixture.mean.reshape(precision.shape)
    mean -= (mean * precision).sum(1, keepdims=True) / precision.sum(1, keepdims=True)
    images = jnp.concatenate([jax.lax.collapse(mixture.loadings, 2), mean[:, None]], 1)
    images *= jnp.sqrt(precision)[:, None]
    powers = images**2
    if middle := middle_of(transforms):
        images = images.reshape(-1, *transforms.latent_shape)[:, *middle].reshape(-1, pixels)
        colour = band_means(safe_divide(colour, colour.mean()), transforms.shape)
        powers = cosines(images, transforms.shape) ** 2 / colour.clip(1)[None]
    energies = powers.reshape(len(mixture), mixture.rank + 1, -1).sum(2)
    components = energies[:, :-1]
    own = (pixels / jnp.maximum(cluster_sizes(mixture), 1))[:, None].repeat(2, 1)
    if mixture.smoothness is not None:
        own = leverage(mixture)[:, 0]
    in_loadings, in_mean = jnp.sqrt(own).T  # the lengths that the images' own noise leaves there
    luck = math.sqrt(2 * math.log(len(transforms)))
    expected = (luck + in_mean) ** 2 + (components > 1).sum(1) * (1 + in_loadings) ** 2
    surplus = energies.sum(1) - _MARGIN * expected
    return (jax.nn.softmax(mixture.log_weights) * surplus).sum() < 0
