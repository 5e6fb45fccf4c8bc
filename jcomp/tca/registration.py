"""`register`: motion correction of movies, and peak alignment of spectra."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.advice import Advice
from .._base.types import Data
from .._data import Batch, Samples, as_block, load
from .._registration import components, refine, search, warps
from .._registration.fourier import Grid
from .._registration.frames import Layout
from .._registration.halves import RingCorrelation
from .._registration.refine import Registered
from .data import check_concrete, check_images
from .diagnostics import Candidates, too_faint
from .inference import Match
from .model import Model
from .registered import advice_on, match_of, model_of, on_device

_BATCH_ENTRIES = 2**21
_SHORTEST = 16  # points of a trace, for a warp to be tried
_GRAIN = 4  # pixels, to which a radius is rounded up, so that movies share their programs


@dataclass(frozen=True, kw_only=True, eq=False)
class Registration:
    """The result of `register`.

    Attributes:
        match: Each frame's shift with its standard error, and its gain, level and factors.
        displacements: What `resample` takes to register the frames: `match.offsets`, or for warped
            traces `(n, axes, nodes)`.
        model: The scene, its components and the fixed pattern, for new frames or as the `start`
            of `fit`. Its set of shifts covers every frame's shift.
        log_likelihood: `(n,)`: each frame's log-likelihood, without the components.
        means: `(2, *shape)`: the frames' mean as measured and as registered.
        before: The Fourier ring correlation (FRC) before registration, without the fixed pattern.
        after: The FRC after registration.
        candidates: The ranks that were tried, or None if one was given.
        steps: How many passes refined the shifts or the warps.
        warnings: The problems that were found. `register` also issues them as warnings.
    """

    match: Match
    displacements: Float[np.ndarray, "n axes ..."]
    model: Model
    log_likelihood: Float[np.ndarray, " n"]
    means: Float[np.ndarray, "2 ..."]
    before: RingCorrelation
    after: RingCorrelation
    candidates: Candidates | None
    steps: int
    warnings: list[Advice]


def register(
    images: Data,
    rank: int | None = None,
    *,
    radius: int | None = None,
    axes: Sequence[int] | None = None,
    knots: int | None = None,
    background: bool | None = None,
    mask: ArrayLike | None = None,
) -> Registration:
    """Correct the motion of a movie, or align the peaks of spectra, to a fraction of a pixel.

    It fits the scene, each frame's shift and gain, the fixed-pattern noise and the noise spectrum
    in Fourier space. It then finds the components of the registered frames. That is far faster
    than `fit`, which finds poses and components together. It works in float32, and not under `jit`.

    Args:
        images: `(n, *shape)`, or a stream. NaN is a missing pixel.
        rank: The number of components. None chooses it by the likelihood of held-out frames.
        radius: The largest shift, to the nearest pixel. By default, half a frame's size.
        axes: The axes along which a frame moves. By default all; leave out a colour axis.
        knots: For traces, such as NMR spectra and chromatograms: the number of knots of a smooth
            warp, or 0 for no warp. None chooses it by the leave-one-out likelihood.
        background: How to model fixed-pattern noise, as in `fit`. Warped traces have none.
        mask: `shape`: False at the pixels to ignore.

    Examples:
        >>> import numpy as np
        >>> from jcomp import tca
        >>> rng = np.random.default_rng(0)
        >>> drift = rng.uniform(-9, 9, 20)
        >>> peaks = np.exp(-((np.arange(64) - 32 - drift[:, None]) ** 2) / 8)
        >>> found = tca.register(peaks + rng.normal(0, 0.01, peaks.shape), knots=0)
        >>> bool(np.std(found.match.offsets[:, 0] - drift) < 0.05)
        True
    """
    samples, layout = _loaded(images, axes, mask)
    checks.one_of("background", background, (None, False, True))
    rank, radius, knots = (
        None if value is None else checks.whole(name, value)
        for name, value in {"rank": rank, "radius": radius, "knots": knots}.items()
    )
    space, count = layout.space, samples.counted()
    if knots and not (len(space) == 1 and knots <= space[0] and not background):
        raise ValueError(
            "register warps only traces, with at most one knot per point and no background. "
            "Leave out knots, or use tca.fit."
        )
    limits = np.minimum(
        np.array(space, "f4") / 2, np.float32(np.inf if radius is None else radius + 0.5)
    )
    grid = Grid.within(space, layout.kept(count))
    coarse, ranges = search.search(samples, layout, grid, limits, background)
    found = None
    if (
        len(space) == 1
        and not background
        and (space[0] >= _SHORTEST if knots is None else knots > 1)
    ):
        found = warps.warped(samples, layout, coarse.shifts, ranges, radius, knots)
    if found is None or found.knots == 1:
        found = refine.refine(samples, layout, grid, coarse, ranges, limits)
    result = _concluded(samples, layout, found, rank, radius, background)
    checks.issue(result.warnings)
    return result


def _loaded(images: Any, axes: Sequence[int] | None, mask: Any) -> tuple[Samples, Layout]:
    check_concrete(images)
    if not callable(images) and not hasattr(images, "shape"):
        images = as_block(images)
    first = next(iter(images()), np.empty((0, 1))) if callable(images) else images[:1]
    shape = as_block(first).shape[1:]
    mask = checks.feature_mask(mask, shape)
    if axes is not None and not (len(axes) and set(axes) <= set(range(len(shape)))):
        raise ValueError(f"axes must name some of a frame's axes, from 0 to {len(shape) - 1}.")
    moving = sorted(set(range(len(shape)) if axes is None else axes))
    moving = [axis for axis in moving if shape[axis] > 1] or moving[:1]
    samples = load(
        images,
        partial(check_images, shape=shape, mask=mask),
        dtype=np.float32,
        batch_size=max(_BATCH_ENTRIES // math.prod(shape), 1),
        positional="the shifts",
    )
    layout = Layout(shape=shape, moving=tuple(moving), mask=mask)
    sizes = np.asarray(samples.collect(_largest, layout))
    if len(sizes) < 2:
        raise ValueError("Registration needs at least 2 frames. Put the frames on the first axis.")
    if np.isnan(sizes).all():
        raise ValueError("Every pixel is NaN, so there is nothing to fit. Check the mask and data.")
    sizes = sizes[sizes > 0]
    return samples, layout.replace(unit=np.median(sizes) if len(sizes) else np.float32(1))


def _largest(batch: Batch, layout: Layout) -> Float[Array, " n"]:
    """Return each frame's range."""
    frames = layout.of(batch).reshape(len(batch.index), -1)
    return jnp.nanmax(frames, 1) - jnp.nanmin(frames, 1)


def _concluded(
    samples: Samples,
    layout: Layout,
    found: Registered,
    rank: int | None,
    radius: int | None,
    background: bool | None,
) -> Registration:
    """Find the components and the means of the registered frames, and judge the result."""
    shifts, candidates = found.shifts, None
    weights = shifts.real / np.sqrt(shifts.noise.clip(1))
    factors, gains = components.components((found.residuals.T * weights).T, rank)
    if rank is None:
        tried = {"ranks": np.arange(len(gains)), "by_rank": gains, "chosen_rank": factors.shape[1]}
        candidates = Candidates(**on_device(tried))
    reach = abs(found.displacements[shifts.junk < 0.5]).max((0, 2), initial=0)
    radii = _GRAIN * (reach // _GRAIN + 1) if radius is None else np.full(len(reach), radius)
    radii = np.minimum(radii, np.subtract(layout.space, 1)).astype(int)
    pictures = components.pictures(samples, layout, found, factors, tuple(radii.tolist()))

    count, spatial = shifts.real.sum(), tuple(range(1, len(layout.space) + 1))
    log_poses = math.sqrt(found.knots) * np.log(2 * reach + 1).sum()
    after = RingCorrelation.of(pictures.after, count, log_poses, spatial, pictures.shuffled)
    measured = np.average(found.ranges.center, 0, shifts.real) + found.pattern
    means = np.array([pictures.before.mean(0) + measured, pictures.after.mean(0) + found.base])
    model = model_of(found, layout, pictures, radii, background)
    return Registration(
        match=match_of(found, layout, factors, radii),
        displacements=layout.by_axis(shifts.offset if found.knots == 1 else found.displacements),
        model=model,
        log_likelihood=found.log_likelihood,
        means=layout.unit * layout.samples(means),
        before=RingCorrelation.of(pictures.before, count, 0, spatial),
        after=after,
        candidates=candidates,
        steps=found.steps,
        warnings=[too_faint()] if after.faint else list(advice_on(found, radius)),
    )
