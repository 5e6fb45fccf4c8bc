"""The M-step of the refinement: the scene and the pattern, in pixels and by frequency."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from ..linalg import safe_divide
from .fourier import Grid, power, scaled
from .reference import Reference, Sums, Totals, blank, expansion, maximized
from .resampling import window
from .robust import whitening

UNSEEN = 1e-3  # the weight of a pixel that a frame does not show, which keeps the scene smooth
LEAST_SHOWN = 0.25  # of the scene's information on a shift


class Template(PyTree):
    """A reference, with what a pass needs of it in pixels."""

    reference: Reference
    scene: Float[Array, "c ..."]
    matched: Float[Array, "c ..."]  # the scene's matched filter, under the taper
    pattern: Float[Array, "c ..."]
    taper: Float[Array, "c ..."]  # of the scene and the residuals: at the edges, and where noisy
    precision: Float[Array, "c ..."]  # of each pixel, relative to the usual
    information: Float[Array, "c ..."]  # each pixel's share of that on a shift
    inflation: Float[Array, ""]  # the noise where that lies, over the noise that the spectra show
    length: Float[Array, ""]  # of the residuals' correlation, in pixels
    grid: Grid = static()
    kept: int = static()


def first_template(searched: Reference, coarse: Grid, kept: int) -> Template:
    """Return a template with no scene yet, and with the pattern that the search has found."""
    grid, channels = Grid(coarse.shape, coarse.shape), len(searched.pattern)
    reference, zeros = blank(channels, grid), np.zeros((channels, *grid.shape), np.float32)
    pattern: Any = np.zeros_like(reference.pattern)
    pattern[:, *np.ix_(*coarse.cycles)] = searched.pattern
    fields: dict[str, Any] = dict.fromkeys(["scene", "matched", "information"], zeros) | {
        "pattern": np.fft.irfftn(pattern, grid.shape, grid.axes, "ortho").astype("f4"),
        "taper": zeros + np.asarray(edge_taper(grid)),
        "precision": zeros + np.asarray(edge_taper(grid)),
        "inflation": np.float32(1),
        "length": np.float32(0),
    }
    reference = reference.replace(pattern=pattern, pattern_var=searched.pattern_var)
    return Template(**fields, reference=reference, grid=grid, kept=kept)


@compiled
def improved(
    old: Template, sums: dict[str, Array], totals: Totals, least: Any, with_pattern: Any
) -> tuple[Template, Array]:
    """Return the template that a pass' sums call for, and the share of `expansion`.

    The first is not `with_pattern`: without a scene, the frames' edges would be taken for one.
    Its residuals alone are not whitened, and so give the correlation length.
    """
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
    shown = (edge_taper(grid) ** 2 * sums["coverage²"]).mean() / totals.energy
    totals = totals.replace(thinning=safe_divide(unsure, shown))
    periodic = grid.frame(grid.counts.clip(0, 1) * grid.spectrum(scene))
    left = (sums["squares"] - (change * jnp.sqrt(sums["coverage²"])) ** 2).clip(0)
    covered = safe_divide(sums["coverage²"], sums["coverage²"].max()).clip(UNSEEN)
    keep = partial(jnp.where, with_pattern)
    misfit = spectral.power - power(spectral.scene) / totals.energy
    length = keep(old.length, _correlation_length(misfit, grid))
    # A taper that changed within a cell would add features of its own, which do not move.
    white = whitening(left / covered, totals.count)
    inner = grid.smoothed(white, length)
    taper = edge_taper(grid) * inner
    precision = edge_taper(grid) * white**2
    # The level is that of the steady pixels, or the taper would print itself on the scene.
    periodic -= jnp.average(periodic, grid.axes, precision, keepdims=True)
    tapered = _tapered_at_edges(inner * periodic, before.noise, grid)
    start = before.replace(
        scene=tapered / totals.gain - spectral.scene / totals.energy,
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
        precision=precision,
        matched=taper * grid.frame(new.filter * new.scene),
        pattern=grid.frame(new.pattern),
        taper=taper,
        information=information,
        inflation=inflation,
        length=length,
    ), share


def _tapered_at_edges(scene: Float[Array, "c ..."], noise: Array, grid: Grid) -> Array:
    """Return the spectrum of a scene that is prewhitened, tapered, and coloured again.

    A broad cell would otherwise print the taper on the high frequencies. That would count as a
    sharp and steady feature, and pull each frame in which the cell is dark or bright.
    """
    deviation = jnp.sqrt(noise)
    white = grid.frame(scaled(1 / deviation, grid.transform(scene)))
    return scaled(deviation, grid.transform(edge_taper(grid) * white))


def _correlation_length(spectrum: Float[Array, "c ..."], grid: Grid) -> Float[Array, ""]:
    """Return the deviation of the Gaussian that covers as many pixels as an autocorrelation."""
    shares = safe_divide(spectrum.sum(0, keepdims=True), grid.total(spectrum))
    pixels = grid.total(shares**2) * grid.counts.sum()
    return pixels ** (1 / len(grid.shape)) / math.sqrt(math.pi)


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
    actual, assumed = taper[None] * differences(scene), differences(grid.frame(reference.scene))
    response = safe_divide((slopes * actual).sum(), (slopes * assumed).sum())
    relative = safe_divide(squares, squares.mean(grid.axes, keepdims=True))
    return response * shares, (shares * relative).sum().clip(LEAST_SHOWN**2)


@partial(compiled, static=0)
def edge_taper(grid: Grid) -> Float[Array, "1 ..."]:
    """Return the window that softens a frame's edges."""
    return window([jnp.arange(size, dtype="f4") for size in grid.shape], grid.shape)
