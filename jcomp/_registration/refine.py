"""Sub-pixel refinement, in which a frame's edges and gaps are missing data.

Each pass moves every frame back by its shift, and takes the scene where the frame shows nothing.
What is left to find is then small, and the search's own steps find it without bias.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from .._data import Batch, Samples
from ..linalg import safe_divide
from .fourier import Grid, once, power, scaled
from .frames import Layout, binned, one_pass, over_frames
from .reference import Reference, Sums, Totals, blank, expansion, maximized
from .resampling import moved, phase_correction, window
from .robust import Range, headroom, whitening
from .search import Found
from .shifts import Prior, Shifts, located, noise_scale

_MOST_PASSES = 16
_TOLERANCE, _VISIBLE = 1e-3, 0.1  # pixels: a change worth a pass, and one worth a warning
_UNSEEN = 1e-3  # the weight of a pixel that a frame does not show, which keeps the scene smooth
_LEAST_SHOWN = 0.25  # of the scene's information on a shift
_PILOT = 9  # frames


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

    @property
    def base(self) -> Float[np.ndarray, "c ..."]:
        """The level of each channel that goes with the scene."""
        levels = np.average(self.ranges.center + self.level, 0, self.shifts.real)
        return levels / self.shifts.totals().gain


class _Template(PyTree):
    """A reference, with what a pass needs of it in pixels."""

    reference: Reference
    scene: Float[Array, "c ..."]
    matched: Float[Array, "c ..."]  # the scene's matched filter
    pattern: Float[Array, "c ..."]
    taper: Float[Array, "c ..."]  # of the scene and the residuals: at the edges, and where noisy
    information: Float[Array, "c ..."]  # each pixel's share of that on a shift
    inflation: Float[Array, ""]  # the noise where that lies, over the noise that the spectra show
    grid: Grid = static()
    kept: int = static()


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
    shifts = fitted = _centered(found.shifts, radius)
    ranges = ranges.replace(limit=ranges.limit + _headroom(samples, layout, shifts, ranges))
    reference = blank(layout.channels, grid)
    reference = reference.replace(
        pattern=np.zeros_like(reference.pattern), pattern_var=found.reference.pattern_var
    )
    reference.pattern[:, *np.ix_(*coarse.cycles)] = found.reference.pattern
    zeros = np.zeros((layout.channels, *grid.shape), np.float32)
    first: dict[str, Any] = {
        "scene": zeros,
        "matched": zeros,
        "pattern": np.fft.irfftn(reference.pattern, grid.shape, grid.axes, "ortho").astype("f4"),
        "taper": zeros + np.asarray(compiled(_edges, static=0)(grid)),
        "information": zeros,
        "inflation": np.float32(1),
    }
    template = _Template(
        **first, reference=reference, grid=grid, kept=layout.kept(len(shifts.gain))
    )
    for number in range(_MOST_PASSES):
        rows = shifts, fitted, ranges
        given = layout, template, Prior.of(shifts, radius)
        (new, level, residuals), sums = one_pass(samples, _e_step, rows, *given)
        fitted = shifts.replace(gain=new.gain)
        template, share = _m_step(template, sums, fitted.totals(), least, np.bool_(number > 0))
        fitted = fitted.normalized()
        shifts = new.replace(gain=fitted.gain) if number else fitted
        before, (shifts, fitted) = fitted, (x.expanded(np.asarray(share)) for x in (shifts, fitted))
        if number > 1 and shifts.settled(before, _TOLERANCE):
            break
    noise = np.asarray(template.reference.noise, float) * float(layout.unit) ** 2
    constant = np.sum(grid.counts * np.log(2 * np.pi * noise))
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
    )


def _centered(shifts: Shifts, radius: Float[np.ndarray, " d"]) -> Shifts:
    """Make the shifts average to zero, as far as the radius allows."""
    prior = Prior.of(shifts, radius)
    spare = (radius - abs(shifts.offset - prior.middle)[shifts.junk < 0.5].max(0, initial=0)).clip(
        0
    )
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

    With the scene's `matched` filter the noise may be coloured, so that blinking cells set no gain.
    """
    axes = tuple(range(1, frame.ndim))
    count = weights.sum(axes, keepdims=True)
    level, mean = (
        safe_divide((weights * x).sum(axes, keepdims=True), count) for x in (frame, scene)
    )
    level, mean = once((level, mean))
    varying, left = scene - mean, frame - level - gain * (scene - mean)
    if matched is None:
        matched = safe_divide(varying * count.sum(), (weights * left**2).sum())
    gain += (weights * matched * left).sum() / ((weights * matched * varying).sum().clip(0) + 1)
    return gain.clip(0), level - gain.clip(0) * mean


def _headroom(samples: Samples, layout: Layout, shifts: Shifts, ranges: Range) -> np.ndarray:
    real = np.flatnonzero(shifts.junk <= max(np.median(shifts.junk), 0.5))
    chosen = real[np.linspace(0, len(real) - 1, _PILOT).astype(int)]
    pilot = np.nan_to_num(samples.take(chosen, _frames, layout) - ranges.center[chosen])
    return headroom(pilot, shifts.offset[chosen].round().astype(int))[None]


def _frames(batch: Batch, layout: Layout) -> Float[Array, "n c ..."]:
    return layout.of(batch)


def _e_step(
    batch: Batch, rows: tuple, layout: Layout, template: _Template, prior: Prior
) -> tuple[tuple, dict[str, Array]]:
    grid, reference = template.grid, template.reference
    edges = _edges(grid)

    def one(frame: Array, now: Shifts, fitted: Shifts, within: Range) -> tuple[tuple, dict]:
        frame = within.clipped(frame) - template.pattern
        back, places, measured = moved(frame, now.offset[:, None], None, layout.complete(batch))
        seen = jnp.broadcast_to(window(places, grid.shape) * measured**4, back.shape)
        weights = template.taper * seen
        gain, level = once(brightness(back, template.scene, weights, now.gain, template.matched))
        change = back - gain * template.scene - level
        spectrum = grid.transform(weights * change)
        noise = noise_scale(spectrum, reference, grid)
        whole = (spectrum + scaled(gain, reference.scene)) * phase_correction(now.offset, grid)
        rescaled = fitted.replace(noise=noise, junk=1 - fitted.weight * noise)  # of the same weight
        new = located(whole, rescaled, now.offset, reference, prior, grid)
        # The scene that stands in for missing pixels holds the frame back, and tells nothing.
        shown = (seen * template.information).sum().clip(_LEAST_SHOWN)
        step = new.offset - now.offset
        offset = now.offset + step / jnp.where(abs(step).max() < 0.5, shown, 1)
        new = new.replace(
            offset=offset.clip(prior.middle - prior.radius, prior.middle + prior.radius),
            gain=gain,
            variance=new.variance * template.inflation / shown**2,
        )
        ramp, (weight, pull) = grid.ramp(now.offset), once((now.weight, now.weight * gain))
        return (new, level, binned(edges * seen * change, template.kept)), {
            "scene": pull * (seen + _UNSEEN) * change,
            "coverage": pull * gain * (seen + _UNSEEN),
            "coverage²": pull * gain * (seen + _UNSEEN) ** 2,
            "squares": weight * (seen * change) ** 2,
            "pattern": scaled(weight, ramp * spectrum),
            "overlap": scaled(pull, ramp.conj()),
            "power": weight * power(spectrum),
        }

    return over_frames(one, batch.present, layout.of(batch), *rows)


@compiled
def _m_step(
    old: _Template, sums: dict[str, Array], totals: Totals, least: Any, with_pattern: Any
) -> tuple[_Template, Array]:
    """Without a scene yet, the frames' edges would be taken for a pattern."""
    grid, before = old.grid, old.reference
    change = safe_divide(sums["scene"], sums["coverage"])
    scene = totals.gain * (old.scene + change)
    spectral = Sums(
        scene=grid.transform(old.taper * sums["scene"]),
        pattern=sums["pattern"],
        overlap=sums["overlap"],
        power=sums["power"],
    )
    unsure = safe_divide(sums["coverage²"], sums["coverage"] ** 2).mean() * totals.energy
    shown = (_edges(grid) ** 2 * sums["coverage²"]).mean() / totals.energy
    totals = totals.replace(thinning=safe_divide(unsure, shown))
    periodic = grid.frame(grid.counts.clip(0, 1) * grid.spectrum(scene))
    left = (sums["squares"] - (change * jnp.sqrt(sums["coverage²"])) ** 2).clip(0)
    covered = safe_divide(sums["coverage²"], sums["coverage²"].max()).clip(_UNSEEN)
    taper = _edges(grid) * whitening(left / covered, totals.count)
    keep = partial(jnp.where, with_pattern)
    start = before.replace(
        scene=grid.transform(taper * periodic) / totals.gain - spectral.scene / totals.energy,
        pattern=keep(before.pattern, 0),
        pattern_var=keep(before.pattern_var, 0),
    )
    new = maximized(start, spectral, totals, keep(least, 0), grid)
    traded = totals.gain * sums["overlap"] * (new.pattern - start.pattern) / totals.energy
    new, share = expansion(new, spectral, totals, grid)
    new = new.replace(
        pattern=keep(new.pattern, before.pattern),
        pattern_var=keep(new.pattern_var, before.pattern_var),
    )
    information, inflation = _information(
        new, periodic, taper, old.taper**2 * sums["squares"], grid
    )
    return old.replace(
        reference=new,
        scene=(scene - grid.frame(traded)) / (1 + share),
        matched=grid.frame(new.filter * new.scene),
        pattern=grid.frame(new.pattern),
        taper=taper,
        information=information,
        inflation=inflation,
    ), share


def _information(
    reference: Reference, scene: Array, taper: Array, squares: Array, grid: Grid
) -> tuple[Float[Array, "c ..."], Float[Array, ""]]:
    """Return a template's `information` and `inflation`, given the squared, tapered residuals."""
    waves = np.stack(np.meshgrid(*grid.waves, indexing="ij"))[:, None]
    white = reference.filter * reference.scene * jnp.sqrt(reference.noise)
    slopes = jax.vmap(grid.frame)((1j * waves * white[None]).astype("complex64"))
    shares = safe_divide((slopes**2).sum(0), (slopes**2).sum())

    def differences(image: Array) -> Array:
        return jnp.stack([jnp.roll(image, -1, k) - jnp.roll(image, 1, k) for k in grid.axes])

    # A shift moves the scene under the taper, while `located` takes the two to move together.
    actual, assumed = taper[None] * differences(scene), differences(taper * scene)
    response = safe_divide((slopes * actual).sum(), (slopes * assumed).sum())
    relative = safe_divide(squares, squares.mean(grid.axes, keepdims=True))
    return response * shares, (shares * relative).sum().clip(_LEAST_SHOWN**2)


def _edges(grid: Grid) -> Float[Array, "1 ..."]:
    return window([jnp.arange(size, dtype="f4") for size in grid.shape], grid.shape)
