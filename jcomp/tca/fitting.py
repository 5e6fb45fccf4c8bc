"""`fit`: the options of a fit, checked and handed to the EM driver."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

import jax
from numpy.typing import ArrayLike

from .. import _em
from .._base import checks
from .._base.types import Data, Key, Scalar
from .._data import Samples, over_samples
from .._em import Progress
from ..transforms import Transforms
from ..transforms.sets import check_set
from .algorithm import Algorithm, Params
from .diagnostics import Info
from .initialization import continued
from .limits import FIRST_TRY
from .model import Mixture, Model, as_mixture, learned
from .priors import Settings
from .problem import check_resume, checked_start, is_outdated, pose_problem
from .select import choose
from .survey import survey

_LARGE_BANK = 2**21  # members × pixels, from which more starts take too long to be the default


class _Options(TypedDict, total=False):
    key: Key | None
    background: bool | None
    refine: bool
    knots: int | Sequence[int] | None
    steps: int | None
    tol: Scalar
    method: str
    restarts: int | None
    start: Model | Mixture | None
    min_var: Scalar | None
    regularization: Scalar | None
    learn_prior: bool
    prior_count: Scalar | None
    mask: ArrayLike | None
    weights: ArrayLike | None
    pose_prior: ArrayLike | None
    transfer: Any
    sensor_noise: str | None
    backend: str | None
    batch_size: int | None
    mesh: jax.sharding.Mesh | None
    callback: Callable[[Progress], object] | None
    checkpoint: Callable[[Progress], object] | None
    resume: Progress | None


@overload
def fit(
    images: Data,
    transforms: Transforms,
    rank: int | None = None,
    *,
    clusters: None = None,
    **options: Unpack[_Options],
) -> tuple[Model, Info]: ...


@overload
def fit(
    images: Data,
    transforms: Transforms,
    rank: int | None = None,
    *,
    clusters: int | Literal["auto"],
    **options: Unpack[_Options],
) -> tuple[Mixture, Info]: ...


@over_samples
def fit(
    images: Data,
    transforms: Transforms,
    rank: int | None = None,
    *,
    key: Key | None = None,
    clusters: int | Literal["auto"] | None = None,
    background: bool | None = None,
    refine: bool = False,
    knots: int | Sequence[int] | None = None,
    steps: int | None = None,
    tol: Scalar = 1e-5,
    method: str = "fast",
    restarts: int | None = None,
    start: Model | Mixture | None = None,
    min_var: Scalar | None = None,
    regularization: Scalar | None = None,
    learn_prior: bool = False,
    prior_count: Scalar | None = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    pose_prior: ArrayLike | None = None,
    transfer: Any = None,
    sensor_noise: str | None = None,
    backend: str | None = None,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
    callback: Callable[[Progress], object] | None = None,
    checkpoint: Callable[[Progress], object] | None = None,
    resume: Progress | None = None,
) -> tuple[Model | Mixture, Info]:
    """Find the components of images and, at the same time, how each image was transformed.

    It is `init`, and then `e_step` and `m_step` in turn. It works under `jit`, `vmap` and
    `grad`, and is compiled once for each shape of data.

    Args:
        images: `(n, *shape)`; or a stream: a memory map, an HDF5 dataset, or a function that
            returns a fresh iterator over batches. NaN is a missing pixel.
        transforms: The transformations that the images may have undergone.
        rank: The number of components. 0 aligns the images to a mean. None chooses it by the
            likelihood of held-out images; under `jit` there are 8, and the spare ones are 0.
        key: Randomizes the start. Without one, the result is deterministic.
        clusters: Fit a `Mixture` of this many TCAs, which clusters the images as it aligns them.
            At rank 0 it is the transformed mixture of Gaussians. `"auto"` chooses the number.
        background: A pattern that stays with the sensor, such as a glow, stripes or dust. By
            default it is learned as far as the data shows one. True learns it without shrinking,
            and has `align` take it away. False leaves it out.
        refine: Make the poses continuous: fractions of a pixel and of a degree about the members,
            and a function's `params` between theirs.
        knots: Add a smooth warp to the refined poses, with this many knots: one count, or one
            for each axis.
        steps: The most steps to take, those of annealing included. By default there are up to 200
            accelerated ones, and derivatives are those of the fixed point. If it is given, or for
            `method="paper"`, the steps are plain, and are differentiated one by one.
        tol: Stop once a step gains less than this, in nats a pixel. With 0, take
            all the steps, as if `steps` were given.
        method: `"fast"`: the model with its nuisances and learned priors, annealed. `"paper"`:
            the paper's Gaussian model and its EM, from a random start.
        restarts: Fit from this many starts, and keep the best objective. By default 2, or 4
            for a mixture; but 1 for large products, a mixture with refined poses, the
            paper's method or a `start`.
        start: A model to continue from, on these or other images, of any rank and any set of poses.
        min_var: The floor of both variances. By default, 1e-4 of the data's variance, leaving out
            that of a learned background.
        regularization: A factor on the learned priors of the mean, the loadings and the variances.
            By default 1; 0 is maximum likelihood.
        learn_prior: Learn how probable each transformation is.
        prior_count: A pseudo-count for each transformation, if `learn_prior`. By default 1, or 0
            for `method="paper"`.
        mask: Of `shape`: False at pixels to ignore, which may hold NaN.
        weights: `(n,)`: how much each image counts. 0 lets unequal sets be padded for `vmap`.
        pose_prior: `(n, L)`: each image's own log weights for the transformations, in the place of
            the model's `log_prior`. They need not be normalized, and -inf rules a pose out.
        transfer: Each image's known filter in Fourier space: a `CTF`; `(n, *shape)` real, even
            gains in the order of `numpy.fft.fftn`; or any pytree with a row for each image that
            returns those when it is called with `shape`. The noise's spectrum is then learned too.
        sensor_noise: One variance for each `"pixel"`, or one `"scalar"`.
        backend: `"table"`, `"fft"` or `"bank"`. By default, large sets of whole-pixel shifts run by
            FFT, and their products with rotations as a bank of filters, both with scalar noise.
            All else runs by table, with noise for each pixel.
        batch_size: Read an array this many samples at a time, as a stream.
        mesh: Split the samples over these devices. If they span processes, each process passes
            its own samples.
        callback: Called with a `Progress` after each step of EM.
        checkpoint: The same, but also after each of the steps that seed a mixture, when there is
            no objective yet. This is the one with which to save a long fit.
        resume: A `Progress` from an interrupted call with the same arguments.

    Returns:
        The `Model` or `Mixture`, and an `Info`.

    Examples:
        >>> import numpy as np
        >>> from jcomp import tca, transforms
        >>> rng = np.random.default_rng(0)
        >>> offsets = rng.integers(-2, 3, 100)
        >>> peaks = np.exp(-((np.arange(16) - 8 - offsets[:, None]) ** 2) / 2)
        >>> peaks += rng.normal(0, 0.05, peaks.shape)
        >>> shifts = transforms.shifts((16,), radius=2)
        >>> model, info = tca.fit(peaks, shifts, rank=0)
        >>> bool((shifts.offsets[tca.match(model, peaks).index, 0] == offsets).all())
        True
    """
    settings = Settings.of(method, learn_prior, min_var, regularization, prior_count)
    steps, derivative = _em.steps_of(steps, tol)
    if method == "paper":  # its steps take many thousands to come near a fixed point
        derivative = "unrolled"
    check_set(transforms)
    if learn_prior and pose_prior is not None:
        raise ValueError("pose_prior takes the place of a learned prior: leave out learn_prior.")
    open_rank, open_clusters = rank is None, isinstance(clusters, str) and clusters == "auto"
    if method == "paper" and (clusters is not None or open_rank):
        raise ValueError("The paper has no mixtures and chooses no rank: use method='fast'.")
    pixels, begun = math.prod(transforms.shape), None
    count: Any = FIRST_TRY if open_clusters else 1 if clusters is None else clusters
    if start is not None:
        begun = checked_start(start, transforms, None if open_clusters else count)
        count = len(begun)
    if restarts is None:
        large = transforms.frames is not None and len(transforms) * pixels >= _LARGE_BANK
        slow = large or open_clusters or (clusters is not None and (refine or knots is not None))
        once = slow or start is not None or method == "paper"
        restarts = 1 if once else 2 if clusters is None else 4
    restarts = checks.whole("restarts", restarts, 1)
    if start is not None and restarts > 1:
        raise ValueError("Every restart from one start would end alike: pass restarts=1.")
    samples, problem = pose_problem(
        images,
        transforms,
        min(FIRST_TRY, math.prod(transforms.latent_shape)) if rank is None else rank,
        clusters=checks.whole("clusters", count, 1),
        method=method,
        mask=mask,
        sensor_noise=sensor_noise,
        backend=backend,
        background=background,
        refine=refine,
        knots=knots,
        weights=weights,
        pose_prior=pose_prior,
        transfer=transfer,
        batch_size=batch_size,
        mesh=mesh,
        others=(settings, key, tol, begun, pose_prior, transfer),
    )
    key, candidates = checks.random_key(key), None
    algorithm = Algorithm(
        problem=problem,
        settings=settings,
        steps=steps,
        accelerate=derivative == "implicit",
        key=key,
        start=begun,
    )
    schedule = _em.Schedule(
        steps=steps,
        restarts=restarts,
        count=problem.moments.count,
        tol=tol * pixels,
        derivative=derivative,
    )
    if open_rank or open_clusters:
        begun, candidates = choose(samples, algorithm, schedule, open_rank, open_clusters)
        problem = problem.replace(rank=begun.rank, clusters=len(begun))
        algorithm = algorithm.replace(problem=problem, start=begun)
        schedule = schedule.replace(restarts=1)

    def model_of(params: Params) -> Model | Mixture:
        return problem.model(params) if clusters is None else problem.mixture(params)

    def informed(record: _em.Record) -> Info:
        form: dict[str, Any] = {"backend": problem.backend, "sensor_noise": problem.sensor_noise}
        return Info(**vars(record) | form)

    if resume is not None:
        resume = _resumed(resume, algorithm)
    watcher = _em.watcher(callback, checkpoint, model_of, informed)
    params, record = _em.run(algorithm, samples, schedule, watcher, resume)
    model = model_of(params | {"schedule": None})
    found = survey(samples, model, problem.moments.wave, tol)
    info = informed(record).replace(survey=found, candidates=candidates)
    if not isinstance(images, Samples):  # a classifier speaks for all its classes
        checks.announce(info)
    return model, info


def _resumed(resume: Progress, algorithm: Algorithm) -> Progress:
    """Return a user's progress as the loop takes it.

    An outdated checkpoint's model is taken as a start, and its unfinished start is begun again.
    """
    problem, settings, steps = algorithm.problem, algorithm.settings, algorithm.steps
    check_resume(resume, problem, steps)
    outdated = is_outdated(resume, problem)

    def params(model: Model | Mixture) -> Params:
        if outdated:
            return continued(as_mixture(model), problem, settings, steps, algorithm.key)
        schedule = model.schedule and model.schedule.hurried(steps - resume.step)
        return learned(as_mixture(model)) | {"schedule": schedule}

    if outdated and resume.start_step:
        best = resume.best and (params(resume.best[0]), resume.best[1])
        return resume.replace(model=None, start_step=0, best=best)
    return _em.translated(resume, params, lambda info: info)
