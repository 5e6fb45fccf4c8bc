"""`register`: a movie or spectra, when nothing is known of how far they have moved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .. import transforms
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
from .diagnostics import POOR, Candidates, advice_on_images, too_faint
from .inference import Match
from .limits import FIRST_TRY
from .model import SENSOR_SHARE, Model, Nuisance
from .robust import DOFS, TAILS

_BATCH_ENTRIES = 2**21
_GRAIN = 4  # pixels, to which a radius is rounded up, so that movies share their programs
_FORGONE = 10  # nats


@dataclass(frozen=True, kw_only=True, eq=False)
class Registration:
    """What `register` found. Its arrays are NumPy's.

    Attributes:
        match: Each frame's shift with its standard error, and its gain, level and factors.
        displacements: What `resample` takes to register the frames: `match.offsets`, or for warped
            traces `(n, axes, nodes)`.
        model: The scene, its components and the sensor's pattern, for new frames or as the `start`
            of `fit`. Its set of shifts reaches every frame.
        log_likelihood: `(n,)`: of each frame about the scene, under the learned noise.
        means: `(2, *shape)`: the frames' mean as measured and as registered.
        before: The FRC of the frames as measured, without the sensor's pattern.
        after: That of the registered frames.
        candidates: The ranks that were tried, or None if one was given.
        steps: How many passes refined the shifts or the warps.
        warnings: What is amiss, if anything. `register` issues them too.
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
    """Register a movie or spectra to a fraction of a pixel, and find what else varies in them.

    It fits TCA's mean, gains and sensor pattern in Fourier space, under noise of a learned
    spectrum, and then takes the components of the registered frames. That is far faster than
    `fit`, which fits poses and components together. It works in float32 and chooses its own sizes,
    so it cannot be traced.

    Args:
        images: `(n, *shape)`, or a stream. NaN is a missing pixel.
        rank: The number of components. None chooses it by the likelihood of held-out frames.
        radius: The largest shift in pixels. By default a frame may lie up to half its size away.
        axes: Those of a frame along which it moves. By default all; leave out one of colours.
        knots: For traces, which move along one axis: the number of knots of a smooth warp, or 0
            for none. None chooses it by each trace's likelihood under the mean of the others.
        background: The sensor's pattern, as for `fit`. Warped traces have none.
        mask: Of `shape`: False at pixels to ignore.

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
            "register warps only traces, with at most a knot a point and no background: use fit."
        )
    limits = np.minimum(np.float32(space) / 2, np.float32(np.inf if radius is None else radius))
    grid = Grid.within(space, layout.kept(count))
    coarse, ranges = search.search(samples, layout, grid, limits, background)
    found, used = None, 1
    if len(space) == 1 and (knots is None or knots > 1) and not background:
        start = refine.centered(coarse.shifts, limits)
        found, used = warps.warped(samples, layout, start, ranges, radius, knots)
    if found is None or used == 1:
        found = refine.refine(samples, layout, grid, coarse, ranges, limits)
    result = _concluded(samples, layout, found, rank, radius, used, background)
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
        raise ValueError("Registration needs at least 2 frames.")
    if np.isnan(sizes).all():
        raise ValueError("Every pixel is NaN, so there is nothing to fit.")
    sizes = sizes[sizes > 0]
    return samples, layout.replace(unit=np.median(sizes) if len(sizes) else np.float32(1))


def _largest(batch: Batch, layout: Layout) -> jax.Array:
    """Return each frame's range."""
    frames = layout.of(batch).reshape(len(batch.index), -1)
    return jax.numpy.nanmax(frames, 1) - jax.numpy.nanmin(frames, 1)


def _concluded(
    samples: Samples,
    layout: Layout,
    found: Registered,
    rank: int | None,
    radius: int | None,
    knots: int,
    background: bool | None,
) -> Registration:
    shifts, unit, candidates = found.shifts, layout.unit, None
    junk = shifts.junk >= 0.5
    weighted = found.residuals * (shifts.real / np.sqrt(shifts.noise.clip(1)))[:, None]
    if rank is None:
        rank, means = components.chosen_rank(components.held_out_gains(weighted, 2 * FIRST_TRY))
        sizes: dict[str, Any] = {"ranks": np.arange(len(means)), "chosen_rank": np.int32(rank)}
        candidates = Candidates(**sizes, by_rank=means)
    factors = components.factors(weighted, rank)
    reach = abs(found.displacements[~junk]).max((0, 2), initial=0)
    margins = _GRAIN * (reach // _GRAIN + 1) if radius is None else np.full(len(reach), radius)
    margins = np.minimum(margins, np.subtract(layout.space, 1)).astype(int)
    pictures = components.pictures(samples, layout, found, factors, tuple(margins.tolist()))

    def by_axis(values: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(values), len(layout.shape), *values.shape[2:]), values.dtype)
        spread[:, layout.moving] = values
        return spread

    levels = found.ranges.center + found.level
    base = np.average(levels, 0, shifts.real) / shifts.totals().gain
    level = unit * (levels.reshape(len(junk), -1).mean(1) - shifts.gain * base.mean())
    poses = transforms.shifts(layout.shape, by_axis(margins[None])[0].tolist())
    places = (shifts.offset.round().clip(-margins, margins) + margins).astype(int)
    match: dict[str, Any] = {
        "index": np.ravel_multi_index(tuple(places.T), 2 * margins + 1),
        "probability": shifts.probability,
        "cluster": np.zeros(len(junk), int),
        "factors": factors,
        "offsets": by_axis(shifts.offset),
        "stderr": by_axis(np.sqrt(shifts.variance)),
        "angles": np.zeros_like(level),
        "gain": shifts.gain,
        "level": level,
        "outlier": shifts.junk,
    }
    scale = np.sqrt(pictures.scene.var() + pictures.variance.mean()) or np.float32(1)
    variance = layout.samples(pictures.variance[None])[0] + 1e-4 * scale**2
    pattern = unit * layout.samples(found.pattern[None])[0]
    brightness = np.cov([shifts.gain, level / unit], aweights=shifts.real, ddof=0)
    brightness = np.linalg.cholesky(brightness + np.diag([1e-4, 1e-4 * scale**2])) * [[1], [unit]]
    fields: dict[str, Any] = {
        "mean": unit * layout.samples((pictures.scene + base)[None])[0],
        "loadings": unit * layout.samples(pictures.loadings),
        "latent_var": unit**2 * (variance - SENSOR_SHARE * variance.min()),
        "noise_var": unit**2 * SENSOR_SHARE * variance.min(),
        "log_prior": np.full(len(poses), -math.log(len(poses))),
        "center": unit * base.mean(),
        "scale": unit * scale,
        "nuisance": Nuisance(
            brightness=brightness,
            **{"dof": DOFS[0], "tail": TAILS[1], "junk": (junk.sum() + 0.5) / (len(junk) + 1)},
        ),
        "background": None if background is False else pattern,
        "background_var": (pattern**2).mean() if background is None else None,
        "count": shifts.real.sum(),
    }
    model = Model(
        **jax.tree.map(lambda leaf: jax.device_put(np.float32(leaf)), fields),
        transforms=poses,
        mask=layout.mask,
        refine=True,
        knots=None if knots == 1 else tuple(by_axis(np.array([[knots]]))[0].clip(1).tolist()),
    )

    count, spatial = shifts.real.sum(), tuple(range(1, len(layout.space) + 1))
    log_poses = math.sqrt(knots) * np.log(2 * reach + 1).sum()
    before = RingCorrelation.of(pictures.before, count, 0, spatial)
    after = RingCorrelation.of(pictures.after, count, log_poses, spatial)
    usual = np.average(found.ranges.center, 0, shifts.real)
    means = [pictures.before.mean(0) + usual + found.pattern, pictures.after.mean(0) + base]
    return Registration(
        match=Match(**match),
        displacements=by_axis(shifts.offset if knots == 1 else found.displacements),
        model=model,
        log_likelihood=found.log_likelihood,
        means=unit * layout.samples(np.array(means)),
        before=before,
        after=after,
        candidates=candidates,
        steps=found.steps,
        warnings=[too_faint()] if after.faint else list(_advice(found, radius)),
    )


def _advice(found: Registered, radius: int | None) -> Any:
    shifts = found.shifts
    junk = shifts.junk >= 0.5
    yield from advice_on_images(junk, ~junk & (shifts.noise > POOR * np.median(shifts.noise)))
    if radius and (beyond := (~junk & (shifts.forgone > _FORGONE)).sum()):
        yield Advice(
            f"{beyond} of the {len(junk)} images would match the others better beyond the largest "
            f"shift allowed, which is {radius}.",
            "leave out {shifts:radius}, so that it is found",
            code="shifts_at_edge",
        )
    if not found.converged:
        yield Advice(
            "Some shifts were still changing by more than their standard errors when the "
            "registration stopped. The scene may deform, or have too few features to hold them.",
            "look at the registered frames",
            code="not_converged",
        )
