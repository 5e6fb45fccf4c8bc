"""The M-step of registration: the scene, the fixed pattern and the noise, at each frequency.

A frame's spectrum is  Z = g e M + B + σ ε,  with its gain g and the ramp e = exp(−i k δ) of its
shift. The noise ε, the scene M and the pattern B are Gaussian, and their spectra are learned. The
pattern's is flat: were it freer, a still scene whose cells blink would pass for a pattern with a
blob that moves. Whatever else varies between the frames, such as cells that blink or bands that
scroll, raises the noise at its own frequencies, which then count for less.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from .._base.control import iterate
from .._base.pytree import PyTree
from ..linalg import safe_divide
from .fourier import Grid, power

_ROUNDS = 6  # in which the pattern and the two priors are fitted to one another
_PEAK = 8  # times its ring's power: a frequency of the scene beyond that has a prior of its own
_PRECISION = 1e-3  # of the scene's mean power: the least noise, or its edges would hold the frames


class Sums(PyTree):
    """Sums over frames of weight w, whose residuals are R = Z − g e M − B."""

    scene: Complex[Array, "c ..."]  # Σ w g e* R
    pattern: Complex[Array, "c ..."]  # Σ w R
    overlap: Complex[Array, "1 ..."]  # Σ w g e*
    power: Float[Array, "c ..."]  # Σ w |R|²


class Totals(PyTree):
    """The sums that need no pixels."""

    count: Any  # of the frames that are not junk
    weight: Any  # Σ w
    energy: Any  # Σ w g²
    gain: Any  # the mean one, which the scene takes over
    spread: Any  # the variance of each axis' shifts over the frames
    variance: Any  # the usual one of each axis' shift
    thinning: Any = np.float32(1)  # the factor by which unseen pixels add to the means' noise


class Reference(PyTree):
    """The Wiener-filtered reference."""

    scene: Complex[Array, "c ..."]  # M by least squares, so that a frame can be taken out of it
    pattern: Complex[Array, "c ..."]
    pattern_var: Float[Array, ""]
    noise: Float[Array, "c ..."]
    filter: Float[Array, "c ..."]  # the scene's Wiener gain, over the noise
    weight: Float[Array, ""]  # Σ w g²
    energy: Float[Array, ""]  # of the filtered scene, in units of the noise
    fisher: Float[Array, "d d"]  # the information that a frame has on its shift
    occam: Float[Array, ""]  # what the scene and the pattern take from the log evidence

    def showing(self, scene: Complex[Array, "c ..."], grid: Grid) -> "Reference":
        """Return the reference with this scene."""
        strength = grid.counts * power(self.filter * scene) * self.noise
        waves = np.stack(np.meshgrid(*grid.waves, indexing="ij"))
        moments = (waves[:, None] * waves[None])[:, :, None] * strength[None, None]
        fisher = moments.reshape(len(waves), len(waves), -1).sum(2)
        return self.replace(scene=scene, energy=strength.sum(), fisher=fisher)


def maximized(
    old: Reference, sums: Sums, totals: Totals, least_pattern_var: Any, grid: Grid
) -> Reference:
    """Return the reference that the sums call for. A pattern whose variance is 0 stays away."""
    energy, overlap = totals.energy / totals.gain**2, sums.overlap / totals.gain
    change = sums.scene / totals.gain / energy
    mean = totals.gain * old.scene + change + overlap * old.pattern / energy  # with no pattern
    misfit = sums.power - energy * power(change)
    floor = _PRECISION * (power(mean) + sums.power / totals.weight).mean() + 1e-12
    noise = _noise(jnp.maximum(misfit / (totals.count - 1), floor), totals.count - 1, grid)
    # What the frames' motion and gains tell of the pattern, whatever the scene is.
    told = jnp.maximum(totals.weight - power(overlap) / energy, 0)
    shown = sums.pattern - overlap.conj() * change + told * old.pattern
    usable, unsure = grid.counts > 0, totals.thinning * noise / energy
    # Shifts that are fitted to a wave of the reference make the frames' noise agree with it.
    leverage = old.filter * old.noise * jnp.minimum(grid.phase_variance(totals.variance), 1)
    waves = np.arange(usable.size).reshape(usable.shape) > 0  # the level is each frame's own
    honest = jnp.exp(-2 * leverage)

    def settle(state: tuple) -> tuple:
        pattern, variance = state[:2]
        measured = honest * power(mean - overlap * pattern / energy)
        signal = _signal(measured, unsure, totals.count, grid)
        doubt = unsure / (unsure + signal)
        precision = (told + power(overlap) / energy * doubt) / (energy * unsure)
        spread = 1 + precision * variance
        score = waves * (shown + overlap.conj() * mean * doubt) / (energy * unsure)
        pull = score / spread
        growth = safe_divide(grid.total(power(pull)), grid.total(precision / spread))
        learned = jnp.maximum(variance * growth, least_pattern_var)  # by MacKay's rule
        # The evidence is taken under the pattern's own spectrum, or a smooth one would cost too
        # much. It rises only as far as would leave the pattern as it is.
        own = _pattern_spectrum(power(score), precision, variance, grid).clip(max=variance * spread)
        occam = jnp.log((1 + precision * own) / doubt) - own * power(score) / (1 + precision * own)
        return variance * pull, learned, signal, occam + variance * power(pull) * (1 + spread)

    first = jnp.maximum(old.pattern_var, least_pattern_var)
    pattern, variance, signal, occam = iterate(settle, (old.pattern, first, noise, noise), _ROUNDS)
    scene = mean - overlap * pattern / energy
    others = unsure * totals.count / (totals.count - 1)
    return old.replace(
        pattern=pattern,
        pattern_var=variance,
        noise=noise,
        filter=usable * signal / (signal + others) / noise,
        weight=energy,
        occam=grid.total(occam + power(scene) / (signal + unsure)) / 2,
    ).showing(scene, grid)


def _pattern_spectrum(scores: Array, precision: Array, flat: Array, grid: Grid) -> Array:
    """Learn the pattern's variance in each ring, by MacKay's rule."""

    def step(variance: Array) -> Array:
        spread = 1 + precision * variance
        sums = grid.ring_means(scores / spread**2), grid.ring_means(precision / spread)
        return variance * safe_divide(*sums)

    return iterate(step, flat + jnp.zeros_like(scores), _ROUNDS)


def expansion(
    reference: Reference, sums: Sums, totals: Totals, grid: Grid
) -> tuple[Reference, Float[Array, ""]]:
    """Return the reference for shifts that are larger by some share, and the best such share.

    Small shifts show only the scene's slope times their size. So larger shifts of a fainter scene
    fit as well, if the pattern takes the rest, and EM would creep along that ridge. The pattern's
    prior decides: it has no reason to resemble the scene.
    """
    moved = sums.overlap.conj() / totals.weight / totals.gain * reference.scene
    kept, phases = reference.filter * reference.noise, grid.phase_variance(totals.spread)
    curved = reference.weight * reference.filter * phases**2 / (2 + phases)
    resistance = kept * power(moved) + reference.pattern_var * curved * power(reference.scene)
    likeness = grid.total(kept * (reference.pattern.conj() * moved).real)
    share = safe_divide(-likeness, grid.total(kept * resistance)).clip(-0.3, 0.5)
    fainter = reference.replace(pattern=reference.pattern + moved * share / (1 + share))
    return fainter.showing(reference.scene / (1 + share), grid), share


def blank(channels: int, grid: Grid) -> Reference:
    """Return a reference that shows nothing."""
    zeros, zero = np.zeros((channels, *grid.counts.shape[1:]), np.float32), np.float32(0)
    fields: dict[str, Any] = dict.fromkeys(["scene", "pattern"], zeros.astype(np.complex64))
    fields |= {"noise": zeros + 1, "filter": zeros, "pattern_var": zero}
    fields |= {"fisher": np.zeros((len(grid.shape),) * 2, np.float32)}
    fields |= {"weight": np.float32(np.inf), "energy": zero, "occam": zero}
    return Reference(**fields)


def _noise(measured: Float[Array, "c ..."], count: Any, grid: Grid) -> Float[Array, "c ..."]:
    """Give a frequency its ring's noise, unless its own is three standard errors above that."""
    usual = jnp.exp(grid.ring_means(jnp.log(measured)) + 1 / (2 * count))  # no one wave sets it
    return jnp.maximum(usual, measured / (1 + 3 * jax.lax.rsqrt(count) + 3 / count))


def _signal(measured: Float[Array, "c ..."], noise: Array, count: Any, grid: Grid) -> Array:
    """Return the scene's prior variance: its ring's power beyond the noise, or a lattice's peak.

    A peak must show in single frames, since shifts can bring any one wave of noise into phase.
    """
    usual = noise / grid.ring_means(noise).clip(1e-30)
    chance = noise * np.sqrt(2 / grid.ring_sizes)  # the standard error of its power
    ring = jnp.maximum(grid.ring_means((measured - noise) / usual.clip(1)) - chance, chance / 10)
    return jnp.maximum(ring, measured / _PEAK - count * noise)
