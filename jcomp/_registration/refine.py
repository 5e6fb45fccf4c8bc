"""Sub-pixel refinement, in which a frame's edges and gaps are missing data.

Each pass moves every frame back by its shift, and takes the scene where the frame shows nothing.
What is left to find is then small, and the search's own steps find it without bias.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._data import Batch, Samples
from ..linalg import safe_divide
from .flat_field import with_flat_field
from .fourier import Grid, once, power, scaled
from .frames import Layout, binned, frames_of, one_pass, over_frames
from .resampling import moved, phase_correction, window
from .robust import Range, headroom
from .search import Found
from .shifts import Prior, Shifts, located, noise_scale
from .template import LEAST_SHOWN, UNSEEN, Template, edge_taper, first_template, improved

_MOST_PASSES = 16
_TOLERANCE, _VISIBLE = 1e-3, 0.1  # pixels: a change worth a pass, and one worth a warning
_PILOT = 16  # frames


class Registered(NamedTuple):
    """Frames as `scene · gain + level`, displaced, on a pattern."""

    displacements: Float[np.ndarray, "n d j"]
    shifts: Shifts
    ranges: Range  # whose centers leave the levels
    level: Float[np.ndarray, "n c ..."]
    scene: Float[np.ndarray, "c ..."]
    pattern: Float[np.ndarray, "c ..."]
    residuals: Float[np.ndarray, "n c ..."]  # binned
    log_likelihood: Float[np.ndarray, " n"]
    converged: bool
    steps: int
    knots: int = 1  # of a warp; one is a shift
    bands: float = 0  # their `Wave.strength`

    @property
    def base(self) -> Float[np.ndarray, "c ..."]:
        """The level of each channel that goes with the scene."""
        levels = np.average(self.ranges.center + self.level, 0, self.shifts.real)
        return levels / self.shifts.totals().gain


def refine(
    samples: Samples,
    layout: Layout,
    coarse: Grid,
    found: Found,
    ranges: Range,
    radius: Float[np.ndarray, " d"],
) -> Registered:
    """Go on from the search, with all the frequencies."""
    grid, least = Grid(layout.space, layout.space), found.least_pattern_var
    # The search's gains are those of normalized frames.
    shifts = fitted = _centered(found.shifts, radius).replace(gain=np.ones_like(found.shifts.gain))
    layout, ranges, bands = _from_pilot(samples, layout, shifts, ranges)
    template = first_template(found.reference, coarse, layout.kept(len(shifts.gain)))
    # At its full contrast, a cell that lights up can match another. So a frame stays nearby.
    reach = coarse.cell.max() + 3 * shifts.variance.max(1) ** 0.5
    for number in range(_MOST_PASSES):
        rows = shifts, fitted, ranges, reach
        given = layout, template, Prior.of(shifts, radius)
        (new, level, residuals), sums = one_pass(samples, _e_step, rows, *given)
        fitted = shifts.replace(gain=new.gain)
        template, share = improved(template, sums, fitted.totals(), least, np.bool_(number > 0))
        fitted = fitted.normalized()
        shifts = new.replace(gain=fitted.gain) if number else fitted
        before, (shifts, fitted) = fitted, (x.expanded(np.asarray(share)) for x in (shifts, fitted))
        if number > 1 and shifts.settled(before, _TOLERANCE):
            break
    noise = np.asarray(template.reference.noise, float) * float(layout.unit) ** 2
    constant = np.sum(grid.counts * np.log(2 * np.pi * noise))
    constant -= 2 * np.log(np.asarray(template.taper) / np.asarray(edge_taper(grid))).sum()
    return Registered(
        displacements=shifts.offset[..., None],
        shifts=shifts,
        ranges=ranges,
        level=level,
        scene=np.asarray(template.scene),
        pattern=np.asarray(template.pattern),
        residuals=residuals,
        log_likelihood=-(constant + layout.channels * grid.counts.sum() * shifts.noise) / 2,
        converged=shifts.settled(before, _VISIBLE),
        steps=number + 1,
        bands=bands,
    )


def _centered(shifts: Shifts, radius: Float[np.ndarray, " d"]) -> Shifts:
    """Make the shifts average to zero, as far as the radius allows."""
    prior = Prior.of(shifts, radius)
    used = abs(shifts.offset - prior.middle)[shifts.junk < 0.5].max(0, initial=0)
    spare = (radius - used).clip(0)
    center = prior.center.clip(prior.middle - spare, prior.middle + spare)
    return shifts.replace(offset=(shifts.offset - center).clip(-radius, radius))


def brightness(
    frame: Float[Array, "c ..."],
    scene: Float[Array, "c ..."],
    weights: Array,
    gain: Array,
    matched: Array | None = None,
) -> tuple[Float[Array, ""], Float[Array, "c ..."]]:
    """Regress a frame on the scene. The last gain holds as far as the scene stands out of noise.

    The `weights` give the level. With the scene's `matched` filter the noise may be coloured, so
    that blinking cells set no gain.
    """
    axes = tuple(range(1, frame.ndim))
    count = weights.sum(axes, keepdims=True)
    level, mean = (
        safe_divide((weights * x).sum(axes, keepdims=True), count) for x in (frame, scene)
    )
    level, mean = once((level, mean))
    varying, left = scene - mean, frame - level - gain * (scene - mean)
    if matched is None:
        matched = safe_divide(weights * varying * count.sum(), (weights * left**2).sum())
    gain += (matched * left).sum() / ((matched * varying).sum().clip(0) + 1)
    return gain.clip(0), level - gain.clip(0) * mean


def _from_pilot(
    samples: Samples, layout: Layout, shifts: Shifts, ranges: Range
) -> tuple[Layout, Range, float]:
    """Return the layout and the ranges that a few frames call for, and the strength of bands."""
    chosen = shifts.some(_PILOT)
    frames = samples.take(chosen, frames_of, layout)
    placed, within = jax.tree.map(lambda leaf: leaf[chosen], (shifts, ranges))
    more = headroom(np.nan_to_num(frames - within.center), placed.offset.round().astype(int))
    layout, bands = with_flat_field(layout, frames, placed, within)
    return layout, ranges.replace(limit=ranges.limit + more[None]), bands


def _e_step(
    batch: Batch, rows: tuple, layout: Layout, template: Template, prior: Prior
) -> tuple[tuple, dict[str, Array]]:
    grid, reference = template.grid, template.reference
    edges = edge_taper(grid)

    def one(frame: Array, now: Shifts, fitted: Shifts, within: Range, reach: Array) -> tuple:
        frame = within.clipped(frame) - template.pattern
        back, places, measured = moved(frame, now.offset[:, None], None, layout.complete(batch))
        seen = jnp.broadcast_to(window(places, grid.shape) * measured**4, back.shape)
        weights, matched = template.precision * seen, template.matched * seen
        gain, level = once(brightness(back, template.scene, weights, now.gain, matched))
        change = back - gain * template.scene - level
        spectrum = grid.transform(template.taper * seen * change)
        noise = noise_scale(spectrum, reference, grid)
        whole = (spectrum + scaled(gain, reference.scene)) * phase_correction(now.offset, grid)
        rescaled = fitted.replace(noise=noise, junk=1 - fitted.weight * noise)  # of the same weight
        new = located(whole, rescaled, now.offset, reference, prior, grid, reach)
        # The scene that stands in for missing pixels holds the frame back, and tells nothing.
        shown = (seen * template.information).sum().clip(LEAST_SHOWN)
        step = new.offset - now.offset
        offset = now.offset + step / jnp.where(abs(step).max() < 0.5, shown, 1)
        new = new.replace(
            offset=offset.clip(prior.middle - prior.radius, prior.middle + prior.radius),
            gain=gain,
            forgone=now.forgone,
            variance=new.variance * template.inflation / shown**2,
        )
        ramp, (weight, pull) = grid.ramp(now.offset), once((now.weight, now.weight * gain))
        return (new, level, binned(edges * seen * change, template.kept)), {
            "scene": pull * (seen + UNSEEN) * change,
            "coverage": pull * gain * (seen + UNSEEN),
            "coverage²": pull * gain * (seen + UNSEEN) ** 2,
            "squares": weight * (seen * change) ** 2,
            "pattern": scaled(weight, ramp * spectrum),
            "overlap": scaled(pull, ramp.conj()),
            "power": weight * power(spectrum),
        }

    return over_frames(one, batch.present, layout.of(batch), *rows)
