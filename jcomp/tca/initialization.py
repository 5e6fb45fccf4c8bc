"""Where EM begins: the paper's random start, or images that are aligned to their mean first."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from .._base import checks
from .._base.compiling import compiled
from .._base.control import repeat
from .._base.types import Data, Key, Scalar
from .._data import Samples
from .._em.starts import Take, unwatched
from ..transforms import Transforms
from ..transforms.maps import Affine
from .adapting import floored
from .components import with_components
from .data import draw
from .growth import or_grown
from .guesses import at_random, from_images
from .guide import guided
from .model import Mixture, Model
from .priors import Settings
from .problem import Problem, pose_problem
from .seeding import seeded
from .stepping import aligning_step, plain_step, taken_by

_TEMPERED_STEPS = 12
_GUIDED = [1e3, 1e4, np.inf, np.inf]  # the contrasts of the steps that follow those
_SURE = 30  # the contrast from which an image's best pose means something
_REFINED_STEPS, _WARPED_STEPS = 2, 8
_AGREEING = 4  # times the variance between images: that within their mean
_NUDGE = 0.25  # pixels


def init(
    images: Data,
    transforms: Transforms,
    rank: int,
    *,
    key: Key | None = None,
    method: str = "fast",
    background: bool = False,
    refine: bool = False,
    knots: int | Sequence[int] | None = None,
    min_var: Scalar | None = None,
    regularization: Scalar | None = None,
    mask: ArrayLike | None = None,
    sensor_noise: str | None = None,
    backend: str | None = None,
    weights: ArrayLike | None = None,
) -> Model:
    """Return the model from which `fit`, with the same options, takes its first step.

    With `method="paper"` the parameters are random, guided by each pixel's mean and variance.
    Otherwise the images are aligned to their mean, and the components are those of what is left.
    """
    settings = Settings.of(method, False, min_var, regularization, None)
    samples, problem = pose_problem(
        images,
        transforms,
        rank,
        method=method,
        mask=mask,
        sensor_noise=sensor_noise,
        backend=backend,
        background=background,
        refine=refine,
        knots=knots,
        weights=weights,
    )
    return first_model(samples, problem, settings, checks.random_key(key), 0, unwatched)[0]


def first_model(
    samples: Samples,
    problem: Problem,
    settings: Settings,
    key: Array | None,
    restart: Any,
    take: Take,
) -> Mixture:
    """Return the start of one restart."""
    mixture, random, fraction, key = at_random(problem, settings, key, restart)
    if settings.method == "paper":
        return mixture.replace(loadings=random)
    settings = settings.replace(learn_prior=False)
    if problem.clusters > 1:
        mixture = seeded(samples, problem, settings, key, take)
    elif problem.background:
        mixture = from_images(problem, settings, draw(samples, fraction))

    def align(mixture: Mixture, plan: tuple) -> Mixture:
        contrast, *guiding = plan
        guide, sure = _guide(mixture, *guiding), contrast > _SURE
        return aligning_step(samples, guide, settings, _sharpened(contrast, problem), sure)

    def settle(mixture: Mixture, _: Any) -> Mixture:
        return plain_step(samples, mixture, settings)

    if problem.clusters == 1 or problem.background:
        mixture = repeat(taken_by(take, align), mixture, _plan(problem))
    mixture = mixture.replace(refine=problem.refine, knots=problem.knots)
    if problem.rank == 0 and problem.knots is None:
        return mixture
    steps = _WARPED_STEPS if problem.knots else _REFINED_STEPS if problem.refine else 1
    mixture = repeat(taken_by(take, settle), mixture, np.arange(steps))
    if problem.rank == 0:
        return mixture
    direct = floored(with_components(samples, mixture, problem.rank), settings)
    if problem.refine or problem.background or len(problem.transforms) == 1:
        return direct
    return or_grown(samples, direct, mixture, random, settings, take)


def _plan(problem: Problem) -> tuple[np.ndarray, ...]:
    """Return each step's contrast in nats, whether it trusts the mean's noise, and its nudge."""
    first, last = (4, 60) if problem.background else (1, 100)
    if problem.clusters > 1:  # seeded means are aligned already
        first = last
    contrasts = np.append(np.geomspace(first, last, _TEMPERED_STEPS), _GUIDED)
    guided_step = np.arange(len(contrasts)) - _TEMPERED_STEPS
    return tuple(np.array([contrasts, guided_step < 0, _NUDGE * (guided_step == 1)], np.float32))


@compiled
def _sharpened(contrast: Any, problem: Problem) -> Array:
    """Temper less where the images nearly agree: it would smear a thin line beyond recovery."""
    changing = jnp.maximum(problem.moments.variance.mean(), 1e-6)
    odds = jax.lax.stop_gradient((problem.moments.mean**2).mean() / changing)
    return contrast * jnp.maximum(odds * (not problem.background) / _AGREEING, 1).astype("f4") ** 3


@compiled
def _guide(mixture: Mixture, trust: Any, nudge: Any) -> Mixture:
    """Filter the mean, and move it a little.

    A mean that has formed halfway between two pixels splits the images evenly, and so stays there.
    """
    mean, maps = guided(mixture, trust).mean, mixture.transforms.maps
    if isinstance(maps, Affine):
        for axis, shifted in enumerate((maps.translations != 0).any(0), 1):
            mean += nudge * shifted * (jnp.roll(mean, 1, axis) - mean)
    return mixture.replace(mean=mean)
