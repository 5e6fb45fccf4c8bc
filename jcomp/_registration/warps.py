"""Time warping of traces, such as NMR spectra and chromatograms.

A pass finds each trace's best path against the mean of the others, and takes Gauss–Newton steps
from it. That leaves a Gaussian likelihood of the displacements, from which `knots` learns their
prior and the number of knots.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from .._base.control import iterate
from .._base.pytree import PyTree, static
from .._base.types import Anywhere
from .._data import Batch, Samples
from .._poses import best_path, node_count
from ..linalg import matmul
from .frames import Layout, binned, one_pass, over_frames
from .knots import WarpPrior, best_prior
from .refine import Registered, brightness
from .resampling import moved, window
from .robust import Range
from .shifts import Shifts

# The first passes have a loose prior, the next a learned one, and the last the chosen knots.
_LOOSE_PASSES, _FREE_PASSES, _PASSES = 2, 4, 6
_NEWTON_STEPS = 4
_REACH = 1.5, 1 / 32  # times the largest shift, and a share of the axis: how far a warp can go
_USUAL = 5  # times the median shift
_SMOOTH = 1 / 32, 16  # of the axis, and peak widths: the least length of a gain's correlation
_UNTRUSTED = 0.1  # of what those explain: a peak whose height changes may change its shape too
_LEAST_SLOPE_POWER = (
    3  # times the power of the noise's slope, below which the scene's tells nothing
)


class _Template(PyTree):
    scene: Float[Anywhere, "c p"]
    precision: Float[Anywhere, "c p"]
    slope: Float[Anywhere, "c p"]  # times the precision
    others: Float[Anywhere, "2 c p"]  # what a change of a trace's gain, and of its baseline, adds
    smoother: Float[
        Anywhere, "2j 2j"
    ]  # from the pulls on those at the nodes to their posterior mean
    curvature: Float[Anywhere, "j j"]  # of the log-likelihood by the displacements, at a gain of 1
    prior: WarpPrior
    energy: Any  # Σ gain²
    moves: Any  # whether the traces are warped in this pass, or only added up
    radius: int = static()
    kept: int = static()


def warped(
    samples: Samples,
    layout: Layout,
    shifts: Shifts,
    ranges: Range,
    radius: float | None,
    knots: int | None,
) -> Registered:
    """Go on from whole traces' shifts. The result may have one knot, which is a shift."""
    (size,), count = layout.space, len(shifts.gain)
    # Where peaks move by themselves, a whole trace's best shift can put one peak on another.
    start = shifts.offset - np.median(shifts.offset)
    start *= abs(start) <= _USUAL * np.median(abs(start)) + _REACH[1] * size
    largest = abs(start).max() if radius is None else radius
    reach = 8 * int(np.ceil((_REACH[0] * largest + _REACH[1] * size) / 8))
    nodes = max(node_count(size, reach), knots or 0)
    hats, width = _hats(size, nodes), max(2 * size // nodes, 8)
    warps, gain = start.repeat(nodes, 1), np.ones(count, np.float32)
    ranges, zeros = (
        ranges.replace(limit=ranges.limit + np.inf),
        np.zeros((layout.channels, size), "f4"),
    )
    template = _Template(
        scene=zeros,
        precision=zeros + 1,
        slope=zeros,
        others=np.stack([zeros] * 2),
        smoother=np.zeros((2 * nodes, 2 * nodes), np.float32),
        curvature=np.zeros((nodes, nodes), np.float32),
        prior=WarpPrior.loose(size, nodes, reach),
        energy=np.float32(count),
        moves=np.bool_(False),
        radius=reach,
        kept=layout.kept(count),
    )

    def sharpness(warps: np.ndarray) -> np.ndarray:
        sums = one_pass(samples, _e_step, (warps, gain, ranges), layout, template)[1]
        slopes = np.gradient(_moments(zeros, sums, count, width)[0], axis=1)
        return scipy.ndimage.uniform_filter1d(
            (slopes**2).sum(0), int(2 * largest + 3 * size / nodes)
        )

    # Wherever the shifts would blur the mean, the traces start as they were measured.
    helped = (sharpness(warps) > sharpness(0 * warps))[np.linspace(0, size - 1, nodes).astype(int)]
    warps, chosen = warps * scipy.ndimage.uniform_filter1d(helped.astype("f4"), 3), nodes // 2 + 1
    for number in range(_PASSES + 1):
        rows, sums = one_pass(samples, _e_step, (warps, gain, ranges), layout, template)
        warps, gain, evidence = rows["warp"], rows["gain"], rows["evidence"]
        scene, variance, difference = _moments(np.asarray(template.scene), sums, count, width)
        if number == _PASSES:
            break
        scale = max(gain.mean(), np.float32(1e-3))
        center, curvature = warps.mean(0), np.asarray(template.curvature, float)
        prior = template.prior
        if number >= _LOOSE_PASSES:
            evidence = evidence - np.outer(gain**2, curvature @ center)
            counts = [chosen] if number != _FREE_PASSES else [knots] if knots else None
            prior, chosen = best_prior(evidence, gain**2, curvature, size, reach, counts)
        # The scene goes to the traces' mean place, so that a peak that never moved stays put.
        places = np.arange(size) - hats @ center
        scene, variance, difference = (_read(x, places) for x in (scene, variance, difference))
        warps, gain = warps - center, gain / scale
        slope = _slope(scale * scene, scale * difference, width)
        precision = (_independent(sums, variance) if number else 1) / variance
        arrays = _linearized(scale * scene, slope, precision, hats)
        curvature = arrays["curvature"]
        template = template.replace(
            **{name: each.astype(np.float32) for name, each in arrays.items()},
            prior=prior.under(curvature, size, chosen),
            energy=(gain**2).sum(),
            moves=np.bool_(True),
        )
    constant = np.log(2 * np.pi * float(layout.unit) ** 2 / template.precision.astype(float)).sum()
    return Registered(
        displacements=warps[:, None],
        shifts=shifts.replace(
            offset=warps @ np.asarray(hats.mean(0), np.float32)[:, None],
            variance=template.prior.variance_of(np.asarray(hats.mean(0)), gain**2)[:, None],
            gain=gain,
            noise=np.ones_like(gain),
            forgone=np.zeros_like(gain),
        ),
        ranges=ranges,
        level=rows["level"],
        scene=scene.astype(np.float32),
        pattern=zeros,
        residuals=rows["residual"],
        log_likelihood=-(constant + rows["misfit"]) / 2,
        converged=True,
        steps=_PASSES + 1,
        knots=chosen,
    )


def _e_step(batch: Batch, rows: tuple, layout: Layout, template: _Template) -> tuple[Any, Any]:
    (size,), nodes, prior = layout.space, len(template.curvature), template.prior
    below, above = np.divmod(np.linspace(0, nodes - 1 - 1e-4, size), 1)

    ends, shares = np.array([below, below + 1], "i4"), np.array([1 - above, above], "f4")

    def at_nodes(values: Float[Array, "k p"]) -> Float[Array, "k j"]:
        return jnp.zeros((len(values), nodes), "f4").at[:, ends].add(values[:, None] * shares[None])

    def unexplained(residual: Float[Array, "c p"]) -> tuple[Array, Float[Array, " p"]]:
        """Take away a smooth change of the gain, which is returned, and one of the baseline."""
        pulls = at_nodes((template.others * (template.precision * residual)[None]).sum(1))
        smooth = matmul(template.smoother, pulls.ravel()).reshape(2, nodes)
        smooth = (smooth[:, ends] * shares[None]).sum(1)
        return residual - (smooth[:, None] * template.others).sum(0), smooth[0]

    def one(trace: Array, odd: Array, warp: Array, gain: Array, within: Range) -> tuple[Any, Any]:
        trace = within.clipped(trace)

        def compared(warp: Array, scene: Any) -> tuple[Array, Array, Array, Array]:
            back, places, measured = moved(trace, warp[None], None, layout.complete(batch))
            seen = window(places, (size,), feathered=False) * measured * jnp.ones_like(back)
            found, level = brightness(back, scene, seen * template.precision, gain)
            return back - level - found * scene, seen, found, level

        change, seen, fitted, _ = compared(warp, template.scene)
        share = fitted / jnp.maximum(template.energy - fitted**2, 1e-3)
        others = template.scene - share * seen * change
        whole = moved(trace, jnp.zeros((1, 1), "f4"), None, layout.complete(batch))[0]
        path = best_path(whole, fitted * others, template.radius, nodes)

        def newton(state: tuple) -> tuple:
            change, seen, gain, _ = compared(state[0], others)
            left, more = unexplained(seen * change)
            taller = jnp.maximum(1 + more / jnp.maximum(gain, 1e-3), 1)  # or a step would overshoot
            pulls = at_nodes(
                gain * (template.slope * seen * left).sum(0, keepdims=True) / taller[None]
            )
            evidence = gain**2 * matmul(template.curvature, state[0]) - pulls[0]
            step = (prior.solved(evidence, gain**2)).clip(-template.radius, template.radius)
            return step, evidence

        smooth = prior.solved(fitted**2 * matmul(template.curvature, path), fitted**2)
        found, evidence = iterate(newton, (smooth, path), _NEWTON_STEPS)
        warp = jnp.where(template.moves, found, warp)
        change, seen, gain, level = compared(warp, template.scene)
        residual, halves = seen * change, jnp.stack([1 - odd, odd])[:, None, None]
        left = seen * unexplained(residual)[0]
        return {
            "warp": warp,
            "gain": gain,
            "level": level,
            "evidence": evidence,
            "misfit": (template.precision * left**2).sum(),
            "residual": binned(residual, template.kept),
        }, {
            "change": halves * (gain * (seen + 1e-3) * change)[None],
            "coverage": halves * (gain**2 * (seen + 1e-3))[None],
            "squares": left**2,
            "heights": residual**2,
            "steps": jnp.diff(left, append=left[:, -1:]) ** 2,
        }

    odd = (batch.index % 2).astype("f4")
    return over_frames(one, batch.present, layout.of(batch), odd, *rows)


def _moments(
    scene: np.ndarray, sums: dict[str, np.ndarray], count: int, width: int
) -> tuple[np.ndarray, ...]:
    """Return the new scene, each point's variance, and half of what odd and even traces differ."""
    change, coverage = sums["change"].astype(float), sums["coverage"].astype(float) + 1e-30
    mean = change.sum(0) / coverage.sum(0)
    squares = sums["squares"] + _UNTRUSTED * sums["heights"].astype(float)
    variance = scipy.ndimage.uniform_filter1d(squares / (count - 1), width).clip(0)
    variance += np.median(variance, 1, keepdims=True) + 1e-4 * variance.mean() + 1e-12
    return scene + mean, variance, np.subtract(*(change / coverage)) / 2


def _independent(sums: dict[str, np.ndarray], variance: np.ndarray) -> float:
    """Return the share of the points that count, since neighbours' residuals are alike."""
    alike = 1 - (sums["steps"] / variance).sum() / (2 * (sums["squares"] / variance).sum() + 1e-30)
    return float(np.clip((1 - alike) / (1 + alike + 1e-30), 0.01, 1))


def _slope(scene: np.ndarray, noise: np.ndarray, width: int) -> np.ndarray:
    """Return the scene's slope where it stands out of that of its noise."""

    def near(values: np.ndarray) -> np.ndarray:
        return scipy.ndimage.uniform_filter1d(values**2, width).clip(0)

    slope = np.gradient(scene, axis=1)
    chance = np.median(near(np.gradient(noise, axis=1)), 1, keepdims=True)
    return slope * (1 - _LEAST_SLOPE_POWER * chance / (near(slope) + 1e-30)).clip(0)


def _linearized(
    scene: np.ndarray, slope: np.ndarray, precision: np.ndarray, hats: Any
) -> dict[str, np.ndarray]:
    """Return the template's arrays, with a smooth gain and baseline of each trace integrated out.

    Without them, a peak that is taller than usual would be taken for one that is wider.
    """

    def gram(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (hats.T @ hats.multiply((precision * left * right).sum(0)[:, None])).toarray()

    places, others = np.linspace(0, 1, hats.shape[1]), [scene, np.full_like(scene, scene.std())]
    # A gain that tilts across one peak would stand in for its shift.
    width = scene.std() / (np.gradient(scene, axis=1).std() + 1e-30)
    length = max(_SMOOTH[0], _SMOOTH[1] * width / scene.shape[1])
    prior = np.kron(np.eye(2), np.exp(-(((places[:, None] - places) / length) ** 2) / 2))
    mixed = np.vstack([gram(each, slope) for each in others])
    own = np.block([[gram(row, column) for column in others] for row in others])
    smoother = np.linalg.solve(prior @ own + np.eye(len(own)), prior)
    return {
        "scene": scene,
        "precision": precision,
        "slope": precision * slope,
        "others": np.stack(others),
        "smoother": smoother,
        "curvature": gram(slope, slope) - mixed.T @ smoother @ mixed,
    }


def _hats(size: int, nodes: int) -> Any:
    """Return the sparse matrix that interpolates from the nodes to the points."""
    knots = np.r_[0, np.linspace(0, size - 1, nodes), size - 1]
    return scipy.interpolate.BSpline.design_matrix(np.arange(size, dtype=float), knots, 1)


def _read(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    found = [scipy.ndimage.map_coordinates(row, places[None], mode="nearest") for row in values]
    return np.clip(found, values.min(1, keepdims=True), None)
