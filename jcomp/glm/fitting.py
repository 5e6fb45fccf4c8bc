"""`fit`: the options of a fit, checked and handed to the EM driver."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from .. import _em
from .._base import checks
from .._base.advice import Advice
from .._base.control import if_needed
from .._base.types import Data, Key, Scalar, Sizes
from .._data import ByRow, over_samples
from .._em import OTHER_OPTIONS, Progress
from ..families import Family
from ..transforms import Transforms
from .algorithm import Algorithm, prepare, pruned
from .covariates import too_many_values
from .diagnostics import Info, diagnosed
from .inference import solve
from .model import Model
from .readout import draft_of, model_of
from .state import with_length

_LITTLE = 2**22  # entries


@over_samples
def fit(
    counts: Data,
    family: Family,
    rank: int | None = None,
    *,
    transforms: Transforms | None = None,
    clusters: int | None = None,
    size_factors: Sizes = "auto",
    covariates: Any = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    key: Key | None = None,
    start: Model | None = None,
    max_rank: int | None = None,
    steps: int | None = None,
    tol: Scalar = 1e-5,
    restarts: int = 1,
    batch_size: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
    callback: Callable[[Progress], object] | None = None,
    checkpoint: Callable[[Progress], object] | None = None,
    resume: Progress | None = None,
) -> tuple[Model, Info]:
    """Find the components of the log rates of counts and, optionally, each sample's pose.

    It maximizes the ELBO by variational EM: `init`, then `e_step` and `m_step` in turn. With an
    integer rank it works under `jit`, `vmap` and `grad`.

    Args:
        counts: `(n, *shape)`: dense, SciPy sparse or BCSR; or a stream: a memory map, an HDF5
            dataset, or a function that returns a fresh iterator over batches, in one order. NaN is
            missing.
        family: `Poisson()`, `Binomial(trials)` or `NegativeBinomial(theta)`, whose theta is learned
            if left out; or one of your own, which is fitted by its quasi-likelihood. With
            poses or clusters, `Poisson()`.
        rank: The number of components. Those that the data does not support shrink to 0. None
            keeps those that raise the ELBO.
        transforms: The transformations that the samples may have undergone. Each sample's flux
            is then unknown too, and the latent images get a smoothness prior, which is learned.
        clusters: Fit a mixture of this many models.
        size_factors: `"auto"` infers each sample's depth or exposure, unless the family has an
            upper bound. Or `(n,)` known ones, on any scale; or None, for samples of one size.
            Samples of size 0 are ignored.
        covariates: Batches and other covariates, whose effects are fitted and kept out of the
            scores: `(n,)` labels, `(n, c)` numbers, or a dict or data frame with columns of either
            kind. Integers outside an `(n, c)` array may be donors or ages, so they get both a slope
            and a random effect for each value.
        mask: `shape`: False at the features to ignore.
        weights: `(n,)`: frequency weights. A weight of 0 leaves a sample out, so data sets can be
            padded to one size for `vmap`.
        key: Randomizes the initialization. Without one, the result is deterministic.
        start: A model to continue from, on these counts or others of the same features.
        max_rank: The most components that `rank=None` keeps: by default 30, or 6 with poses.
        steps: The maximum number of steps after initialization. By default there are up to 200 with
            Anderson acceleration, and the fixed point is differentiated implicitly. If it is given,
            the steps are not accelerated, and are unrolled for differentiation.
        tol: Stop once a step gains fewer nats than this per non-zero entry. With 0, take all the
            steps, as if `steps` were given.
        restarts: With poses or clusters, fit from this many starts and keep the best.
        batch_size: Read an array this many samples at a time, as a stream.
        mesh: Split the samples over these devices. If they span processes, each process passes
            its own samples.
        callback: Called with a `Progress` after each step.
        checkpoint: Like `callback`, but also called during initialization, when there is no
            objective yet. Use it to save a long fit.
        resume: A `Progress` from an interrupted call with the same arguments.

    Returns:
        The model, and an `Info`.

    Examples:
        >>> import numpy as np
        >>> from jcomp import families, glm
        >>> rng = np.random.default_rng(0)
        >>> rates = np.exp(rng.normal(size=(300, 2)) @ rng.normal(0, 0.7, (2, 80)))
        >>> model, info = glm.fit(rng.poisson(rates), families.Poisson())
        >>> model.rank
        2
    """
    steps, derivative = _em.steps_of(steps, tol)
    restarts, mixed = checks.whole("restarts", restarts, 1), clusters is not None
    given: dict[str, Any] = {"size_factors": size_factors, "covariates": covariates, "mask": mask}
    given |= {"weights": weights, "key": key, "max_rank": max_rank, "start": start}
    given |= {"batch_size": batch_size, "mesh": mesh, "accelerate": derivative == "implicit"}
    if isinstance(was := getattr(resume, "model", None), Model):
        given["like"] = was
        if was.size_factors == "none" and isinstance(
            size_factors, str
        ):  # as format 2 was by default
            given["size_factors"] = None
    samples, algorithm, findings = prepare(counts, family, rank, transforms, clusters, **given)
    template, moments = algorithm.model, findings.moments
    schedule = _em.Schedule(
        steps=steps,
        restarts=1 if template.transforms is None or start is not None else restarts,  # alike
        count=moments.count,
        tol=tol * moments.nonzero,
        derivative=derivative,
    )
    draft = partial(draft_of, template, mixed=mixed)
    watcher = _em.watcher(callback, checkpoint, draft, lambda record: Info(**vars(record)))
    resumed = (
        None if resume is None else _for_driver(resume, algorithm, steps, samples.padded_count())
    )
    state, record = _em.run(algorithm, samples, schedule, watcher, resumed)
    last = pruned(state) if algorithm.open_rank else state
    model = model_of(template, last.params, mixed)
    # On little data it is quicker to share the program of `scores`. Under a mixture prior, where a
    # sample starts can decide its centre, and the result must be that of `scores`.
    warm = last.params.log_uncertainty is not None and model.mixture is None
    warm &= samples.counted() * model.used.size > _LITTLE
    rows, poses = samples.collect(
        solve, model, None, ByRow(rows=last.rows) if warm else None, padded=True
    )
    model, found = diagnosed(
        samples,
        model,
        rows,
        poses,
        state.elbo_gain,
        capped=jax.device_put(model.rank == findings.cap),
        fractional=jax.device_put(moments.fractional),
        faulty=findings.faulty,
        stops=jax.device_put(tol > 0),
        numbered=too_many_values(covariates, model.coding),
    )
    valid = if_needed(~moments.valid, lambda: record.valid & moments.valid, lambda: record.valid)
    info = Info(**vars(record)).replace(valid=valid, survey=found)
    checks.announce(info)
    return model, info


def _for_driver(resume: Progress, algorithm: Algorithm, steps: int, rows: int) -> Progress:
    """Check that a user's progress belongs to this fit, and return it as the driver takes it."""
    _em.check_progress(resume, steps)
    was, now = resume.model, algorithm.model
    if not isinstance(was, Model) or was.state is None:
        raise ValueError(Advice("{resume} does not come from glm.fit.", "start a new fit"))

    def form(model: Model) -> tuple:
        poses = model.transforms and len(model.transforms)
        given = model.size_factors, type(model.family)
        return model._latent_shape, model.used.shape, poses, given

    sizes = was.rank == algorithm.rank or algorithm.open_rank, was.log_weights.size
    if form(was) != form(now) or not resume.start_step and sizes != (True, algorithm.clusters):
        raise ValueError(OTHER_OPTIONS)
    if not np.allclose(was.average, now.average, 1e-3, 0):
        raise ValueError(Advice("{resume} comes from other counts.", "use the same ones"))
    return _em.translated(resume, lambda model: with_length(model.state, rows), lambda info: info)
