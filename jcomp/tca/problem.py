"""What is to be fitted: the checked arguments of a fit, and the form that its model takes."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float

from .._base import checks
from .._base.advice import Advice
from .._base.compiling import compiled
from .._base.pytree import PyTree, is_traced, static, under_jit
from .._data import Samples
from .._em import OTHER_OPTIONS, Progress, check_progress
from .._poses import Continuous, choose, laid_out
from ..transforms import Transforms
from ..transforms.maps import Affine
from ..transforms.sets import check_set, middle_of
from .data import load_images
from .deconvolution import matched, measured_spectra
from .limits import check_working_size
from .model import Mixture, Model, as_mixture, check_model
from .moments import Moments, exact_moments, robust_moments
from .rings import Rings


class Problem(PyTree):
    """The data's moments, and the parts of a model that are chosen and not learned."""

    moments: Moments
    spectra: Float[Array, "3 r"] | None  # with a transfer function, as `measured_spectra` has them
    transforms: Transforms
    mask: Bool[Array, "..."] | None
    rank: int = static()
    clusters: int = static()
    sensor_noise: str = static()
    backend: str = static()
    refine: bool = static()
    knots: tuple[int, ...] | None = static()
    background: bool | None = static()
    noise_scales: bool = static()  # whether each image has its own
    resizable: bool = static()  # whether the model's shapes can depend on the data's values

    @property
    def anneals(self) -> bool:
        """Whether the fit follows a schedule, as all but the paper's do."""
        return self.moments.changes is not None

    def for_start(self, samples: Samples) -> Samples:
        """Return the images from which a start is made."""
        return _for_start(samples, self.spectra)

    def mixture(self, params: dict[str, Any]) -> Mixture:
        """Return the mixture with these learned fields."""
        return Mixture(
            **params,
            transforms=self.transforms,
            mask=self.mask,
            center=self.moments.center,
            scale=self.moments.scale,
            count=self.moments.count,
            refine=self.refine,
            knots=self.knots,
        )

    def model(self, params: dict[str, Any]) -> Model:
        """Return its only cluster."""
        return _only_cluster(self.mixture(params))


@compiled
def _only_cluster(mixture: Mixture) -> Model:
    return mixture[0]


def _for_start(samples: Samples, spectra: Any) -> Samples:
    return samples if spectra is None else samples.map(matched, spectra, Rings(samples.shape))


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
    background: bool | None,
    refine: bool,
    knots: Any,
    others: Any = None,
    **loading: Any,
) -> tuple[Samples, Problem]:
    """Check the arguments of a fit, choose its back end, and measure the data.

    Images that come as `Samples` are one class of a classifier. `others` holds any further
    arguments that may be traced.
    """
    check_set(transforms)
    rank, mask = checks.whole("rank", rank), checks.feature_mask(mask, transforms.shape)
    if rank > (size := math.prod(transforms.latent_shape)):
        raise ValueError(f"rank is {rank}, but the latent image has only {size} pixels.")
    checks.one_of("sensor_noise", sensor_noise, ("pixel", "scalar", None))
    checks.one_of("background", background, (None, False, True))
    checks.one_of("refine", refine, (False, True))
    knots = _knots(knots, transforms.shape)
    if refine := bool(refine) or knots is not None:
        _check_refinable(transforms, sensor_noise, knots)
        sensor_noise = "scalar"
    if filtered := loading.get("transfer") is not None:
        _check_filterable(transforms, method, mask, background, sensor_noise)
        background, sensor_noise = False, "scalar"
    if method == "paper" and (refine or background):
        raise ValueError("The paper has no background or continuous poses: use method='fast'.")
    if method == "paper" and not transforms.every_shift:
        backend = backend or "table"
    kind = choose(transforms, backend, None if sensor_noise is None else sensor_noise == "pixel")

    loaded = isinstance(images, Samples)
    samples = images if loaded else load_images(images, transforms, mask, **loading)
    samples.follow_shuffles()
    check_working_size(transforms, kind.on_sensor, rank, clusters, samples.dtype)
    if background and transforms._chained:
        raise ValueError(
            "A function's members cannot tell a background from the mean: leave it out."
        )
    still = transforms._chained or (len(transforms) == 1 and not refine)
    if background is None and (method == "paper" or still):
        background = False  # only motion can tell one from the mean
    background = None if background is None else bool(background)
    spectra = measured_spectra(samples) if filtered else None
    if method == "paper":
        moments = exact_moments(samples, mask)
    else:
        with_wave = (
            len(transforms.shape) > 1 and bool(middle_of(transforms)) and not (still or filtered)
        )
        moments = robust_moments(_for_start(samples, spectra), mask, background, with_wave)
    return samples, Problem(
        moments=_checked(moments),
        spectra=spectra,
        transforms=laid_out(transforms, kind),
        mask=mask,
        rank=rank,
        clusters=clusters,
        sensor_noise=sensor_noise or ("pixel" if kind.on_sensor else "scalar"),
        backend=kind.name,
        refine=refine,
        knots=knots,
        background=background,
        noise_scales=not loaded,  # in a class, they would undo the floor on its variances
        resizable=not (under_jit() or is_traced(moments, transforms, others)),
    )


def checked_start(start: Model | Mixture, transforms: Transforms, clusters: Any) -> Mixture:
    """Return a start as a mixture, if it suits the fit. `clusters` is None if any number does."""
    check_model(start)
    mixture = as_mixture(start)
    found = len(mixture), mixture.transforms.shape
    if found != (needed := (clusters or len(mixture), transforms.shape)):
        raise ValueError(f"start has (clusters, shape) = {found}, but the fit has {needed}.")
    return mixture


def is_outdated(resume: Progress, problem: Problem) -> bool:
    """Tell a checkpoint of format 1 or 2, whose default model had no nuisances and no schedule."""
    return problem.anneals and resume.model.schedule is None


def check_resume(resume: Progress, problem: Problem, steps: int) -> None:
    """Refuse the progress of another fit."""
    check_progress(resume, steps, " For a model, use start.")
    check_model(resume.model)
    was = as_mixture(resume.model)
    if not resume.start_step:  # the loop checks a draft, whose form depends on its step
        old, new = was.transforms, problem.transforms
        found: Any = len(was), was.rank, old.shape, old.latent_shape
        needed: Any = problem.clusters, problem.rank, new.shape, new.latent_shape
        if found != needed:
            raise ValueError(
                f"resume has (clusters, rank, shape, latent shape) = {found}, but the fit has "
                f"{needed}."
            )
    background = None if was.background_var is not None else was.background is not None
    found, needed = (was.schedule is not None, background), (problem.anneals, problem.background)
    if outdated := is_outdated(resume, problem):
        found, needed = background, bool(problem.background)
    found, needed = (found, was.noise_spectrum is None), (needed, problem.spectra is None)
    if (found, was.refine, was.knots) != (needed, problem.refine, problem.knots):
        raise ValueError(OTHER_OPTIONS)
    if problem.resizable and not outdated:
        now = problem.moments
        same = abs(was.center - now.center) + abs(was.scale - now.scale) <= 1e-3 * now.scale
        if not same or len(was.transforms) != len(problem.transforms):
            cause = "{resume} comes from other images or transformations."
            raise ValueError(Advice(cause, "{resume:use start instead}"))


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


def _check_refinable(transforms: Transforms, sensor_noise: str | None, knots: Any) -> None:
    varies = transforms._chained and knots is None and len(Continuous.of(transforms).prior())
    if not (varies or isinstance(transforms.maps, Affine)):
        raise ValueError(
            "refine needs a set of shifts, rotations or other affine maps, or a function with "
            "float params. For a smooth warp, pass knots with affine maps."
        )
    if sensor_noise == "pixel":
        raise ValueError("refine needs scalar sensor noise. Leave out bad pixels with mask.")


def _check_filterable(
    transforms: Transforms, method: str, mask: Any, background: Any, sensor_noise: Any
) -> None:
    given = {
        "method='paper'": method == "paper",
        "mask": mask is not None,
        "background=True": background,
        "sensor_noise='pixel'": sensor_noise == "pixel",
        "a latent image with other axes": len(transforms.latent_shape) != len(transforms.shape),
    }
    if refused := [name for name, value in given.items() if value]:
        raise ValueError(
            f"transfer does not go with {refused[0]}, since its model is by frequency and not by "
            "pixel. Leave one of them out."
        )


def _checked(moments: Moments) -> Moments:
    if not is_traced(moments):
        if not float(moments.count) > 0:
            raise ValueError("Every weight is 0, so there is nothing to fit.")
        if math.isnan(moments.center):
            raise ValueError("Every pixel is NaN, so there is nothing to fit.")
        limits, scale = np.finfo(moments.scale.dtype), float(moments.scale)
        if not math.sqrt(limits.tiny / limits.eps) < scale < math.sqrt(limits.max * limits.eps):
            way = "underflow" if scale < 1 else "overflow"
            raise ValueError(f"The images' variances {way} {limits.dtype}: rescale the images.")
    return moments
