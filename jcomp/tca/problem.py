"""What is to be fitted: the images, their moments, and the form that the model takes."""

import math
from numbers import Integral
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base import checks
from .._base.compiling import compiled
from .._base.pytree import PyTree, is_traced, static
from .._data import Batch, Samples
from .._poses import choose, laid_out
from ..linalg import matmul
from ..transforms import Transforms
from ..transforms.maps import Affine
from ..transforms.sets import check_set
from .data import draw, load_images, screened, standard_images, weights_of
from .limits import check_working_size
from .model import Mixture
from .screening import PILOT, Screen, screen_for


class Moments(PyTree):
    """The data's size, its overall mean and deviation, and its pixels' in those units."""

    count: Float[Array, ""]
    center: Float[Array, ""]
    scale: Float[Array, ""]
    mean: Float[Array, " p"]
    variance: Float[Array, " p"]


class Problem(PyTree):
    """The data's moments, and the parts of a model that are chosen and not learned."""

    moments: Moments
    transforms: Transforms
    mask: Bool[Array, "..."] | None
    screen: Screen | None
    rank: int = static()
    clusters: int = static()
    sensor_noise: str = static()
    backend: str = static()
    refine: bool = static()
    knots: tuple[int, ...] | None = static()
    background: bool = static(default=False)

    def mixture(self, params: dict[str, Array]) -> Mixture:
        """Return the model with these learned parameters."""
        return Mixture(
            **params,
            transforms=self.transforms,
            mask=self.mask,
            center=self.moments.center,
            scale=self.moments.scale,
            screen=self.screen,
            count=self.moments.count,
            refine=self.refine,
            knots=self.knots,
        )

    def with_background(self) -> "Problem":
        """Add a background. It may dwarf the scene, so only what changes sets the scale."""
        return self.replace(background=True, moments=_of_changes(self.moments, self.mask))


def pose_problem(
    images: Any,
    transforms: Transforms,
    rank: int,
    *,
    clusters: int = 1,
    method: str,
    mask: Any,
    sensor_noise: str | None,
    backend: str | None,
    background: bool,
    refine: bool,
    knots: Any,
    **loading: Any,
) -> tuple[Samples, Problem]:
    """Check the arguments of a fit, choose its back end, and screen and measure the data.

    Images that come as `Samples` are taken as they are.
    """
    check_set(transforms)
    rank, mask = checks.whole("rank", rank), checks.feature_mask(mask, transforms.shape)
    if rank > (size := math.prod(transforms.latent_shape)):
        raise ValueError(f"rank is {rank}, but the latent image has only {size} pixels.")
    checks.one_of("sensor_noise", sensor_noise, ("pixel", "scalar", None))
    checks.one_of("background", background, (False, True))
    checks.one_of("refine", refine, (False, True))
    knots = _knots(knots, transforms.shape)
    if refine := bool(refine) or knots is not None:
        _check_refinable(transforms, sensor_noise)
        sensor_noise = "scalar"
    if method == "paper" and (refine or background):
        raise ValueError("The paper has no background or continuous poses: use method='fast'.")
    if method == "paper" and not transforms.every_shift:
        backend = backend or "table"
    kind = choose(transforms, backend, None if sensor_noise is None else sensor_noise == "pixel")

    loaded = isinstance(images, Samples)
    samples = images if loaded else load_images(images, transforms, mask, **loading)
    samples.follow_shuffles()
    check_working_size(transforms, kind.on_sensor, rank, clusters, samples.dtype)
    screen = None
    if not loaded and method != "paper" and (len(transforms) > 1 or refine):
        pilot = draw(samples, ((np.arange(PILOT) + 0.5) / PILOT).astype(np.float32))
        screen = screen_for(pilot, mask, transforms.shape)
        samples = samples.map(screened, screen, mask)
    problem = Problem(
        moments=_measure(samples, mask),
        transforms=laid_out(transforms, kind),
        mask=mask,
        screen=screen,
        rank=rank,
        clusters=clusters,
        sensor_noise=sensor_noise or ("pixel" if kind.on_sensor else "scalar"),
        backend=kind.name,
        refine=refine,
        knots=knots,
    )
    return samples, problem.with_background() if background else problem


def _knots(knots: Any, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    if knots is None:
        return None
    if isinstance(knots, Integral):
        knots = [min(checks.whole("knots", knots, 2), size) for size in shape]
    checks.shaped(knots, (len(shape),), f"knots must be one count, or have shape ({len(shape)},)")
    counts = tuple(checks.whole("knots", count, 1) for count in knots)
    if np.greater(counts, shape).any():
        raise ValueError(f"knots is {counts}, but an image has only {shape} pixels.")
    return counts


def _check_refinable(transforms: Transforms, sensor_noise: str | None) -> None:
    if not isinstance(transforms.maps, Affine):
        raise ValueError(
            "refine needs a set of shifts, rotations or other affine maps. For a smooth warp, "
            "pass knots with such a set."
        )
    if sensor_noise == "pixel":
        raise ValueError("refine needs scalar sensor noise. Leave out bad pixels with mask.")


def _measure(samples: Samples, mask: Any) -> Moments:
    about: Any = np.zeros(math.prod(samples.shape), samples.dtype)
    for _ in range(2):  # the second pass squares nothing large
        about, moments = _moments(samples.sum(_power_sums, about, mask), about, mask)
    if not is_traced(moments):
        if not float(moments.count) > 0:
            raise ValueError("Every weight is 0, so there is nothing to fit.")
        if not math.isfinite(moments.scale):
            raise ValueError(f"The images' squares overflow {samples.dtype}: rescale them.")
    return moments


def _power_sums(batch: Batch, about: Float[Array, " p"], mask: Any) -> tuple[Array, Array, Array]:
    images = standard_images(batch.values.entries, about[None], 1.0, mask)
    weights = weights_of(batch)
    return weights.sum(), matmul(weights, images), matmul(weights, images**2)


@compiled
def _moments(sums: tuple[Array, Array, Array], about: Array, mask: Any) -> tuple[Array, Moments]:
    """Return each pixel's mean, and the moments."""
    count, first, second = sums[0], sums[1] / sums[0], sums[2] / sums[0]
    means, variances = about + first, jnp.maximum(second - first**2, 0)
    center = _average(means, mask)
    deviations = standard_images(means[None], center, 1.0, mask)[0]
    variance = _average(variances + deviations**2, mask)
    # Constant data has no scale of its own, beyond the rounding of its mean.
    flat = variance <= (4 * jnp.finfo(first.dtype).eps * center) ** 2
    scale = jnp.sqrt(jnp.where(flat, 1 + center**2, variance))
    return means, Moments(
        count=count,
        center=center,
        scale=scale,
        mean=deviations / scale,
        variance=variances / scale**2,
    )


@compiled
def _of_changes(moments: Moments, mask: Any) -> Moments:
    share = _average(moments.variance, mask)
    share = jnp.where(share > jnp.finfo(share.dtype).eps ** 2, share, 1)
    return moments.replace(
        scale=moments.scale * jnp.sqrt(share),
        mean=moments.mean / jnp.sqrt(share),
        variance=moments.variance / share,
    )


def _average(values: Float[Array, " p"], mask: Any) -> Float[Array, ""]:
    return values.mean(where=None if mask is None else mask.ravel())
