"""The search for shifts of any size, on spectra that are taken once and kept.

It takes the frames to be periodic, which is wrong at their edges, and leaves the rest to `refine`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float

from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from .._data import Batch, Samples
from .._data.batches import padded_rows
from .evidence import compared, log_evidence
from .fourier import Grid, once, power, scaled
from .frames import Layout, over_frames
from .reference import Reference, Sums, Totals, blank, expansion, maximized
from .robust import Range
from .shifts import Prior, Shifts, located, noise_scale

_FEWEST_STEPS, _MOST_STEPS = 3, 20
_TOLERANCE = 0.1  # of the lags' spacing
_SEED = 1e-4  # of the mean's power: the least variance of a pattern, from which it can grow
_COMPONENTS = 16


class Found(NamedTuple):
    """The shifts from one start."""

    shifts: Shifts
    reference: Reference
    least_pattern_var: np.float32
    residuals: Complex[np.ndarray, "n c ..."]  # of the frames that are `compared`, on one scale


class Band(PyTree):
    """A `Grid`, as a pass takes it."""

    grid: Grid = static()


def search(
    samples: Samples,
    layout: Layout,
    grid: Grid,
    radius: Float[np.ndarray, " d"],
    background: bool | None,
) -> tuple[Found, Range]:
    """Register from up to three starts, and keep the best. Return the frames' ranges too.

    The starts differ in how much of the frames' mean they take for the sensor's pattern: nothing,
    its white floor, or all of it. The last one leaves the gains at 1. Its scene begins as a frame's
    change, and the gains that would suit that take hundreds of steps to leave.
    """
    spectra, ranges = jax.device_get(samples.collect(_transformed, layout, Band(grid=grid)))
    variances = (ranges.limit**2).reshape(len(spectra), -1).sum(1)
    usual = np.median(variances[variances > 0]) if variances.any() else np.float32(1)
    still = Shifts.still(variances / usual, grid.shape)
    present, held = jax.device_put(padded_rows((np.ones(len(spectra), bool), spectra)))
    del spectra

    def step(shifts: Shifts, reference: Reference, least: Any, move: bool, gains: bool) -> tuple:
        prior = Prior.of(shifts, radius)
        given: Any = padded_rows(shifts), reference, prior, np.bool_(move), np.bool_(gains)
        rows, sums = _e_step(grid, present, held, *given)
        shifts, residuals = jax.tree.map(lambda leaf: np.asarray(leaf)[: len(variances)], rows)
        shifts = shifts if move else still
        reference, share = _m_step(reference, sums, shifts.totals(), least, grid)
        return shifts.normalized().expanded(np.asarray(share)), reference, residuals

    def fitted(reference: Reference, least: Any, rows: Any = None, gains: bool = True) -> Found:
        shifts = still
        for number in range(1, _MOST_STEPS + 1):
            before = shifts
            shifts, reference, residuals = step(shifts, reference, least, move=True, gains=gains)
            if number >= _FEWEST_STEPS and shifts.settled(before, _TOLERANCE * grid.cell):
                break
        rows = compared(shifts) if rows is None else rows
        scales = np.sqrt(still.noise).reshape(ranges.limit[:, :1].shape)
        return Found(shifts, reference, least, residuals[rows] / scales[rows])

    _, mean, spectra = step(still, blank(layout.channels, grid), np.float32(0), False, False)
    mean = jax.device_get(mean)
    steady = np.float32((grid.counts * power(mean.scene)).mean())
    least = {None: _SEED * np.median(mean.noise) / mean.weight, False: 0, True: steady}[background]
    least, single = np.float32(least), _one_frame(spectra, mean.replace(pattern_var=steady), grid)
    del spectra
    best = fitted(single if background else mean, least, gains=not background)
    if background is not None:
        return best, ranges
    rows = compared(best.shifts)

    def evidence(found: Found, rank: int) -> float:
        return log_evidence(found.shifts, found.reference, found.residuals, rows, rank, grid)

    # A few components would explain small shifts as well as the shifts do.
    white = fitted(_white_floor(mean, grid), least, rows)
    best = max(best, white, key=partial(evidence, rank=1))
    strong = fitted(single, steady, rows, gains=False)
    return max(best, strong, key=partial(evidence, rank=_COMPONENTS)), ranges


def _transformed(batch: Batch, layout: Layout, band: Band) -> tuple[Array, Range]:
    def one(frame: Array) -> tuple[tuple, None]:
        found = Range.of(frame)
        return (band.grid.spectrum(found.normalized(frame)), found), None

    return over_frames(one, batch.present, layout.of(batch))[0]


@partial(compiled, static=0)
def _e_step(
    grid: Grid,
    present: Bool[Array, " n"],
    spectra: Complex[Array, "n c ..."],
    shifts: Shifts,
    reference: Reference,
    prior: Prior,
    move: Bool[Array, ""],
    gains: Bool[Array, ""],
) -> tuple[tuple[Shifts, Array], Sums]:
    def one(spectrum: Array, old: Shifts) -> tuple[tuple, Sums]:
        spectrum -= reference.pattern
        new = located(spectrum, old, jnp.zeros_like(old.offset), reference, prior, grid)
        new = new.replace(gain=jnp.where(gains, new.gain, 1))
        ramp = grid.ramp(move * new.offset)
        residual = once(spectrum - scaled(new.gain, ramp * reference.scene))
        new = new.replace(noise=noise_scale(residual, reference, grid))
        new = jax.tree.map(lambda *both: jnp.where(move, *both), new, old)
        weight = once(new.weight)
        back = scaled(weight * new.gain, ramp.conj())
        return (new, residual), Sums(
            scene=back * residual,
            pattern=scaled(weight, residual),
            overlap=back,
            power=weight * power(residual),
        )

    return over_frames(one, present, spectra, shifts)


@partial(compiled, static=4)
def _m_step(
    old: Reference, sums: Sums, totals: Totals, least: Any, grid: Grid
) -> tuple[Reference, Array]:
    return expansion(maximized(old, sums, totals, least, grid), sums, totals, grid)


def _one_frame(spectra: Complex[np.ndarray, "n c ..."], mean: Reference, grid: Grid) -> Reference:
    """Take the mean for the pattern, and for the scene the change of a frame that is typical."""
    changes = spectra - mean.scene[None]
    sizes = power(changes).reshape(len(changes), -1).sum(1)
    scene, usable = changes[np.argsort(sizes)[len(sizes) // 2]], grid.counts > 0
    white = 1 / np.mean(1 / mean.noise)  # as the scene moves, it adds to the noise
    gains = usable * (1 - white / mean.noise).clip(0.01)
    start = mean.replace(pattern=mean.scene, filter=gains / mean.noise)
    return _showing(start.replace(weight=np.float32(np.inf)), scene, grid)


def _white_floor(mean: Reference, grid: Grid) -> Reference:
    """Take for the pattern what the mean has at all frequencies alike, as pixels' offsets do."""
    unsure, gains = mean.noise / mean.weight, mean.filter * mean.noise
    signal = unsure * gains / (1 - gains).clip(1e-7)
    floor = np.float32(np.quantile(signal, 0.25))
    share = floor / np.maximum(signal, floor + np.float32(1e-30))
    start = mean.replace(pattern=share * mean.scene, pattern_var=floor)
    return _showing(start.replace(filter=(1 - share) * mean.filter), (1 - share) * mean.scene, grid)


_showing: Any = compiled(Reference.showing, static=2)
