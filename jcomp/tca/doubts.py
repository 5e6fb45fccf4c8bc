"""Doubts about a finished fit that only more fitting can settle. Under `jit` they are left open."""

import math

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from .._data import Batch, Samples
from .._em.starts import unwatched
from .algorithm import Algorithm
from .components import is_faint, strongest
from .diagnostics import Survey
from .initialization import first_model
from .model import Mixture, Model, as_mixture, with_rank
from .stepping import log_likelihood, plain_step
from .survey import Look, look_at

_LINGERING, _DRAGGED = 2, 5  # where chance gives 1
_TRIAL_STEPS = 3
_FEW = 0.1  # of the images
_OWNS = 0.3, 8  # an image's leverage on the components: at least that, and times the usual one


def background_gain(
    samples: Samples, algorithm: Algorithm, found: Survey, restarts: Array
) -> Float[Array, ""] | None:
    """Return the nats an image that a background adds, beyond chance, if there are signs of one."""
    signs = found.pinned or float(found.lingering) > _LINGERING or float(found.dragged) > _DRAGGED
    if found.faint or not signs:
        return None
    problem, settings = algorithm.problem.with_background(), algorithm.settings
    trial = first_model(samples, problem, settings, algorithm.key, 0, unwatched)
    for _ in range(_TRIAL_STEPS):
        trial = plain_step(samples, trial, settings.replace(learn_prior=False))
    pixels = math.prod(problem.transforms.shape)
    gain = (log_likelihood(samples, trial) - pixels) / problem.moments.count - restarts.max()
    return gain.clip(max=0) if is_faint(with_rank(trial, 0)) else gain  # then no scene moves


def strays(samples: Samples, model: Model | Mixture, look: Look) -> Bool[np.ndarray, " n"]:
    """Return the images that are like no other, if they are few.

    Such an image can win a component of its own, and then fits well. So one that has is judged by
    the mean alone.
    """
    match, counted = jax.device_get(look.match), np.asarray(look.weights) > 0
    factors = np.where(counted[:, None], match.factors, 0).astype(float)
    leverage = (factors * np.linalg.pinv(factors, 1e-4).T).sum(1)
    owners = leverage > max(_OWNS[0], _OWNS[1] * leverage[counted].mean())
    single = isinstance(model, Model) or len(model) == 1  # a mixture ignores its outliers
    found = counted & (match.outlier > 0.5) & single
    if owners.any():
        plain = look_at(samples, with_rank(strongest(as_mixture(model), 0), 0))
        found |= owners & (np.asarray(plain.match.outlier) > 0.5)
    return found & (found.sum() <= _FEW * counted.sum())


def without(batch: Batch, left_out: Bool[Array, " all"]) -> Batch:
    """Count more of the screened images as spoiled."""
    spoiled, extras = left_out[batch.index] & batch.present, batch.extras
    changes = {"weights": extras["weights"] * ~spoiled, "spoiled": extras["spoiled"] | spoiled}
    return batch.replace(extras=extras | changes)
