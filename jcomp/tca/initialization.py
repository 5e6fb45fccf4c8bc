"""Where EM begins: at the paper's random model, at a reference for registration, or at a start."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.compiling import compiled, seldom
from .._base.types import Data, Key, Scalar
from .._data import Samples, over_samples
from .._em import History
from .._em.starts import Take, unwatched
from .._poses import middle_member
from ..transforms import Transforms
from .coordinates import flat_images
from .deconvolution import nearly_white, unmatched
from .expansion import FIRST_GAIN
from .generate import strongest
from .model import Mixture, Model, Nuisance, learned
from .priors import Settings
from .problem import Problem, pose_problem
from .reference import from_images, strongest_member
from .rings import Rings
from .robust import DOFS, TAILS
from .schedule import Schedule
from .seeding import seeded
from .smoothness import BANDS

_JITTER = 0.15  # the reach of the mean's random part and of the paper's loadings, in deviations


@over_samples
def init(
    images: Data,
    transforms: Transforms,
    rank: int,
    *,
    key: Key | None = None,
    method: str = "fast",
    background: bool | None = None,
    refine: bool = False,
    knots: int | Sequence[int] | None = None,
    steps: int = 200,
    min_var: Scalar | None = None,
    regularization: Scalar | None = None,
    mask: ArrayLike | None = None,
    sensor_noise: str | None = None,
    backend: str | None = None,
    weights: ArrayLike | None = None,
    transfer: Any = None,
    accelerate: bool = False,
) -> Model:
    """Return the model from which `fit`, with the same options, takes its first step.

    With `method="paper"` the parameters are random, guided by each pixel's mean and variance.
    Otherwise the mean is a rough reference, and the model carries a `schedule`: its first steps
    register the images, and the components then join in. That is shortened to fit in `steps`.
    With `accelerate` the steps that follow are extrapolated, as `fit`'s are unless it is given
    `steps` or `tol=0`.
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
        transfer=transfer,
    )
    steps, key = checks.whole("steps", steps, 1), checks.random_key(key)
    params = first_params(samples, problem, settings, steps, key, 0, unwatched)
    return problem.model(accelerated(params, problem) if accelerate else params)


def accelerated(params: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """Give the schedule a history. The paper's method has neither."""
    if (schedule := params["schedule"]) is None:
        return params
    return params | {"schedule": schedule.replace(**_history(problem.mixture(params)))}


@compiled
def _history(mixture: Mixture) -> dict[str, Any]:
    point = flat_images(mixture)
    return {"history": History.at(point), "objective": jnp.zeros_like(point[0])}


def first_params(
    samples: Samples,
    problem: Problem,
    settings: Settings,
    steps: int,
    key: Array | None,
    restart: Any,
    take: Take,
) -> dict[str, Any]:
    """Return the learned fields with which a restart begins."""
    if problem.clusters == 1:
        params = _first(problem, settings, Schedule.of(steps, problem.rank), key, restart)
    else:
        key, schedule = _own_key(key, restart), Schedule.of(steps, problem.rank, 0, True)
        seeds = seeded(problem.for_start(samples), problem, settings, key, take)
        params = _continued(seeds, problem, settings, schedule, key)
    if problem.spectra is None:
        return params
    return params | unmatched(problem.mixture(params), problem.spectra, settings)


@compiled
@seldom
def _first(
    problem: Problem, settings: Settings, schedule: Schedule, key: Array | None, restart: Any
) -> dict[str, Any]:
    moments, noise = problem.moments, _noise(problem, _own_key(key, restart))
    if settings.method == "paper":
        mixture = from_images(problem, settings, moments.mean[None])
        noise *= _JITTER * jnp.sqrt(mixture.latent_var)[:, None]
        return learned(mixture.replace(mean=mixture.mean + noise[:, -1], loadings=noise[:, :-1]))
    assert moments.changes is not None
    assert moments.spikes is not None
    assert moments.strong is not None
    # The restarts take turns. One image less what is steady is sharp, and free of the sensor's
    # pattern. The mean is less noisy and less peculiar, but has to be tempered into focus.
    single = restart % 2 == 0
    steady = single | bool(problem.background)
    reference = moments.mean + single * moments.changes[restart // 2 % len(moments.changes)]
    pattern = member = None
    if problem.transforms._chained:
        member, uneven = strongest_member(problem)
        member = jnp.where(single, member, middle_member(problem.transforms))
        reference = jnp.where(single & uneven, moments.mean + moments.strong, reference)
    if moments.pattern is not None:
        reference += moments.spikes
        # Under a warp the pattern is slow to give peaks back, so one start leaves them in the mean.
        pattern = steady * moments.pattern + (steady | (problem.knots is None)) * moments.spikes
    schedule = schedule.untempered(steady)
    mixture = from_images(problem, settings, reference[None], pattern, member)
    jitter = _JITTER * noise[:, -1] * _deviations(mixture)  # so that no two are alike
    mixture = mixture.replace(mean=mixture.mean + jitter)
    params = _completed(mixture, problem, noise, schedule)
    if moments.wave is None or problem.rank < 2 or not _only_shifts(problem.transforms):
        return params
    # The sharp start has no bands, in case the wave is the scene itself, as a grating is.
    waves = moments.scale * moments.wave.loadings(mixture.mean[0] / moments.scale)
    found, random = ~single & (moments.wave.deviation > 0), params["loadings"]
    return params | {
        "loadings": jnp.where(found, random.at[0, :2].set(waves), random),
        "schedule": params["schedule"].replace(given=2 * found.astype(jnp.int32)),
    }


def _only_shifts(transforms: Transforms) -> bool:
    """Tell whether the set only shifts images, so that a wave on the sensor is a latent one too."""
    return transforms.every_shift or (transforms.radius is not None and transforms.frames is None)


def continued(
    start: Mixture, problem: Problem, settings: Settings, steps: int, key: Array | None
) -> dict[str, Any]:
    """Return the learned fields of a start that may have other poses, noise, rank or data."""
    return _continued(start, problem, settings, Schedule.of(steps, problem.rank, start.rank), key)


@compiled
@seldom
def _continued(
    start: Mixture, problem: Problem, settings: Settings, schedule: Schedule, key: Array | None
) -> dict[str, Any]:
    transforms, dtype, clusters = problem.transforms, problem.moments.mean.dtype, len(start)
    if start.rank > problem.rank:
        start = strongest(start, problem.rank)
    params = learned(start) | {"loadings": start.loadings[:, : problem.rank], "schedule": None}
    params = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), params)
    for name in "mean", "loadings", "latent_var":
        params[name] = _reframed(params[name], transforms.latent_shape)
    noise = params["noise_var"].reshape(clusters, -1)
    if problem.sensor_noise == "scalar":
        params["noise_var"] = noise.mean(1)
    else:
        noise = jnp.broadcast_to(noise, (clusters, math.prod(transforms.shape)))
        params["noise_var"] = noise.reshape(clusters, *transforms.shape)
    floor = settings.floor(problem.moments.scale) * problem.moments.scale**2
    params |= {name: jnp.maximum(params[name], floor) for name in ("latent_var", "noise_var")}
    if (members := len(transforms)) != len(start.transforms):
        params["log_prior"] = jnp.full((clusters, members), -math.log(members), dtype)

    mixture, random = problem.mixture(params), _noise(problem, _own_key(key, 0))
    params = _completed(mixture, problem, random, schedule)
    if settings.method == "paper":
        params |= {"nuisance": None, "smoothness": None, "schedule": None}
    return params


def _completed(
    mixture: Mixture, problem: Problem, noise: Array, schedule: Schedule
) -> dict[str, Any]:
    """Add what the problem has and the mixture lacks. New loadings are random."""
    moments, ones = problem.moments, jnp.ones_like(mixture.log_weights)
    new = noise[:, mixture.rank : -1] * _deviations(mixture)[:, None]
    brightness = jnp.array([[FIRST_GAIN, 0], [-FIRST_GAIN * moments.center, moments.scale]])
    nuisance = Nuisance(
        brightness=ones[:, None, None] * brightness[None].astype(ones.dtype),
        dof=DOFS[0] * ones if problem.noise_scales else None,
        tail=TAILS[1] * ones,
        junk=ones * 0.5 / (moments.count + 1),
    )
    background = mixture.background
    if background is None:
        background = jnp.zeros(problem.transforms.shape, ones.dtype)
    colour = mixture.noise_spectrum
    if problem.spectra is not None and colour is None:
        colour = Rings(problem.transforms.shape).normalized(nearly_white(problem.spectra[0]))[1]
    return learned(mixture) | {
        "noise_spectrum": None if problem.spectra is None else colour,
        "loadings": jnp.concatenate([mixture.loadings, new], axis=1),
        "nuisance": mixture.nuisance or nuisance,
        "smoothness": jnp.zeros((len(mixture), 2, BANDS), ones.dtype),
        "background": None if problem.background is False else background,
        "background_var": (background**2).mean() if problem.background is None else None,
        "schedule": jax.tree.map(jnp.asarray, schedule),
    }


def _deviations(mixture: Mixture) -> Array:
    return jnp.sqrt(mixture.latent_var / mixture.transforms._power(mixture.mean.dtype))


def _own_key(key: Array | None, restart: Any) -> Array:
    return jax.random.fold_in(jax.random.key(0) if key is None else key, restart)


def _noise(problem: Problem, key: Array) -> Float[Array, "c k1 ..."]:
    """Return uniform noise for the loadings and the mean."""
    # One flat draw in float32 compiles quickest, and starts both precisions alike.
    shape = (problem.clusters, problem.rank + 1, *problem.transforms.latent_shape)
    draws = jax.random.uniform(key, (math.prod(shape) + 1,), np.float32)
    return (2 * draws[:-1] - 1).reshape(shape).astype(problem.moments.mean.dtype)


def _reframed(images: Array, shape: tuple[int, ...]) -> Array:
    """Crop the last axes about their middle, or repeat their edges."""
    for axis, size in enumerate(shape, -len(shape)):
        if (had := images.shape[axis]) != size:
            images = jnp.take(images, jnp.arange(size) + (had - size) // 2, axis, mode="clip")
    return images
