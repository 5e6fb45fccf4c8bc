"""The E-step of registration: one frame's shift, its gain, and whether it is junk.

The log-likelihood of every shift is one inverse transform of the cross-spectrum with the filtered
mean of the other frames. Newton's steps from the best lag need only sums of that spectrum.
"""

from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from .._base.control import iterate
from .._base.pytree import PyTree
from ..linalg import matmul, safe_divide
from ..transforms.maps import inverse
from .fourier import Grid, once, outer, power, scaled
from .reference import Reference, Totals

_DOF = 4  # of the shifts' prior, whose tails allow for a jump
_NEWTON_STEPS = 3
_CREEP = 0.15
_LEAST_REAL = 1e-3  # of a frame's weight, so that a start that fits none of them can still learn
_LEAST_NOISE = 0.1  # of the usual variance, or a blank frame would outweigh the rest
_LEAST_GAIN_VAR = 0.01


class Shifts(PyTree):
    """What is known of one frame, or of each along a leading axis."""

    offset: Any  # in pixels
    variance: Any  # of each axis' offset
    gain: Any
    noise: Any  # σ²
    junk: Any  # the probability that the gain is 0
    probability: Any  # that the shift lies near `offset`
    occam: Any  # what the shift's freedom takes from the log evidence
    forgone: Any  # the log-likelihood that a shift beyond the radius would add

    @classmethod
    def still(cls, noise: Float[np.ndarray, " n"], shape: tuple[int, ...]) -> Self:
        """Return frames that have not moved yet, though they may have by an eighth of a frame."""
        zeros, each = np.zeros_like(noise), np.ones((len(noise), len(shape)), np.float32)
        fields = dict.fromkeys(["junk", "occam", "forgone"], zeros)
        fields |= dict.fromkeys(["gain", "probability"], zeros + 1)
        variance = each * np.square(np.divide(shape, 8), dtype=np.float32)
        return cls(offset=0 * each, variance=variance, noise=noise.clip(_LEAST_NOISE), **fields)

    @property
    def real(self) -> Any:
        """How much a frame counts as one of the scene."""
        return (1 - self.junk).clip(_LEAST_REAL)

    @property
    def weight(self) -> Any:
        """Its weight w in the sums."""
        return self.real / self.noise

    def some(self, count: int) -> Int[np.ndarray, " count"]:
        """Return the numbers of frames from across the movie that are not junk."""
        real = np.flatnonzero(self.junk <= max(np.median(self.junk), 0.5))
        return real[np.linspace(0, len(real) - 1, count).astype(int)]

    def totals(self) -> Totals:
        """Add up all the frames."""
        return Totals(
            count=self.real.sum().clip(2),
            weight=self.weight.sum(),
            energy=(self.weight * self.gain**2).sum().clip(_LEAST_REAL),
            gain=np.average(self.gain, weights=self.real).clip(_LEAST_REAL),
            spread=self.offset.var(0, where=self.junk[:, None] <= max(np.median(self.junk), 0.5)),
            variance=np.median(self.variance, 0),
        )

    def expanded(self, share: Any) -> Self:
        """Make the frames differ by a share more."""
        away = self.offset - np.average(self.offset, 0, self.weight)
        return self.replace(
            offset=self.offset + share * away, gain=self.gain + share * (self.gain - 1)
        )

    def normalized(self) -> Self:
        """Leave the mean gain to the scene."""
        return self.replace(gain=self.gain / self.totals().gain)

    def settled(self, before: "Shifts", tolerance: Any) -> bool:
        """Tell whether no frame has moved among the others by its standard error and a bit more.

        Nor may their spread have changed by a small part of that, as it can creep for many steps.
        """
        moves = self.offset - before.offset
        moves = abs(moves - np.median(moves, 0)) * self.real[:, None]
        allowed = np.sqrt(np.minimum(self.variance, before.variance)) + tolerance
        creep = abs(np.sqrt(self.totals().spread) - np.sqrt(before.totals().spread))
        return bool((moves < allowed).all() and (creep < _CREEP * np.median(allowed, 0)).all())


class Prior(PyTree):
    """Student's t over each axis' shift, within a radius; a Gaussian over the gain; and junk."""

    center: Any
    scatter: Any  # the shifts' variance
    middle: Any  # of the range
    radius: Any
    gain_var: Any
    junk: Any

    @classmethod
    def of(cls, shifts: Shifts, radius: Float[np.ndarray, " d"]) -> Self:
        """Learn it from all the frames."""

        def mean(values: np.ndarray) -> np.ndarray:
            return np.average(values, 0, shifts.real)

        center, counted = mean(shifts.offset), shifts.offset[shifts.junk <= np.median(shifts.junk)]
        counted = np.concatenate([counted, shifts.offset[shifts.junk < 0.5]])
        return cls(
            center=center,
            scatter=mean((shifts.offset - center) ** 2 + shifts.variance),
            middle=(counted.min(0) + counted.max(0)) / 2,
            radius=radius,
            gain_var=mean((shifts.gain - 1) ** 2).clip(_LEAST_GAIN_VAR),
            junk=((shifts.junk.sum() + 0.5) / np.float32(len(shifts.junk) + 1)).clip(max=0.5),
        )

    @property
    def spread(self) -> Any:
        """The scale: never under a pixel, so that frames which have not moved yet can."""
        return self.scatter.clip(1) ** 0.5

    def over_lags(self, origin: Float[Array, " d"], reach: Any, grid: Grid) -> list[Array]:
        """Return each axis' log prior of the lags from `origin`."""
        found = []
        for axis, lags in enumerate(grid.lags):
            away = (origin[axis] + lags - self.center[axis]) / self.spread[axis]
            outside = abs(origin[axis] + lags - self.middle[axis]) - self.radius[axis]
            log_prior = jnp.where(
                abs(lags) > reach, -1e30, -(_DOF + 1) / 2 * jnp.log1p(away**2 / _DOF)
            )
            found.append(
                jnp.where(outside > grid.cell[axis] / 2, -1e30, jax.nn.log_softmax(log_prior))
            )
        return once(found)


def noise_scale(residual: Complex[Array, "c ..."], reference: Reference, grid: Grid) -> Array:
    """Return a frame's σ², from the lower frequencies, which resampling leaves as they are."""
    counts = grid.counts * outer([abs(wave) <= np.pi / 2 for wave in grid.waves])
    size = max(len(residual) * float(counts.sum()), 1)
    return ((counts * power(residual) / reference.noise).sum() / size).clip(_LEAST_NOISE)


def located(
    spectrum: Complex[Array, "c ..."],
    fitted: Shifts,
    origin: Float[Array, " d"],
    reference: Reference,
    prior: Prior,
    grid: Grid,
    reach: Any = np.inf,
) -> Shifts:
    """Match a frame that is free of the pattern, and has been moved back by `origin` already.

    It went into the reference as `fitted`, and is taken out of it again, or it would match its own
    noise. Its noise scale is left as it was. No lag beyond `reach` is tried.
    """
    rest = jnp.maximum(reference.weight - fitted.weight * fitted.gain**2, _LEAST_REAL)
    share = fitted.weight * fitted.gain / rest
    whole, own = once(((1 + share * fitted.gain) / fitted.noise, share / fitted.noise))
    cross = scaled(whole * reference.filter, reference.scene.conj() * spectrum)
    cross -= scaled(own * reference.filter * power(spectrum), grid.ramp(fitted.offset - origin))
    cross = once(cross.sum(0))
    energy, fisher = reference.energy / fitted.noise, reference.fisher / fitted.noise
    sureness = energy + 1 / prior.gain_var

    unsure, least = once((1 / sureness, 1 / prior.gain_var))
    cost = once(least + jnp.log(sureness * prior.gain_var))

    def gain_at(correlation: Array) -> Array:
        return jnp.maximum(correlation + least, 0) * unsure

    def log_likelihood(correlation: Array) -> Array:  # over junk's, with the gain integrated out
        return (sureness * gain_at(correlation) ** 2 - cost) / 2

    correlation = grid.correlation(cross)
    log_priors = prior.over_lags(origin, reach, grid)
    lag, marginals, log_evidence, best = _searched(log_likelihood(correlation), log_priors, grid)

    def newton(state: tuple) -> tuple:
        value, slope = grid.correlation_at(cross, state[0])
        away = origin + state[0] - prior.center
        held = (_DOF + 1) / (_DOF * prior.spread**2 + away**2)
        curvature = (
            gain_at(value) * jnp.maximum(safe_divide(value, energy), gain_at(value)) * fisher
        )
        covariance = inverse(
            (curvature * (1 + 1e-5 * np.eye(len(lag), dtype="f4")) + jnp.diag(held))[None]
        )[0]
        step = matmul(covariance, gain_at(value) * slope - held * away)
        step /= jnp.maximum(2 * abs(step / grid.cell).max(), 1)
        return state[0] + step, value, jnp.diagonal(covariance)

    lag, value, variance = iterate(newton, (lag, energy, lag), _NEWTON_STEPS)
    rivals, further = [], []
    for axis, (lags, marginal) in enumerate(zip(grid.lags, marginals, strict=True)):
        distance = abs(lags - lag[axis])
        far = marginal * (distance > grid.cell[axis] + 3 * jnp.sqrt(variance[axis]))
        rivals.append(far.sum())
        further.append((far * distance**2).sum())
    log_evidence += jnp.maximum(log_likelihood(value) - best, 0)
    # The others move toward this frame as it moves toward them, so each goes a part of the way.
    offset = fitted.offset + (origin + lag - fitted.offset) / (1 + share * fitted.gain)
    return fitted.replace(
        offset=jnp.clip(offset, prior.middle - prior.radius, prior.middle + prior.radius),
        variance=variance + jnp.stack(further),
        gain=gain_at(value),
        junk=jax.nn.sigmoid(jnp.log(prior.junk / (1 - prior.junk)) - log_evidence),
        probability=1 - jnp.stack(rivals).max(),
        occam=jnp.log(prior.scatter / variance).clip(0).sum() / 2,
        forgone=log_likelihood(correlation.max()) - best,
    )


def _searched(
    log_likelihood: Float[Array, "..."], priors: list[Array], grid: Grid
) -> tuple[Float[Array, " d"], list[Array], Array, Array]:
    """Return the best lag, each axis' posterior, the log evidence, and that lag's likelihood."""
    joint = reduce(jnp.add, jnp.meshgrid(*priors, indexing="ij", sparse=True), log_likelihood)
    index: list[Array] = []
    for _ in grid.shape:  # an axis at a time, as `argmax` is slow
        part = joint[tuple(index)]
        index.append(part.reshape(len(part), -1).max(1).argmax())
    peak = joint[tuple(index)]
    shares = jnp.exp((joint - peak).clip(-60))
    others = [tuple(k for k in range(joint.ndim) if k != axis) for axis in range(joint.ndim)]
    marginals = [shares.sum(axes) for axes in others]
    total = marginals[0].sum()
    lag = jnp.stack([jnp.asarray(lags)[k] for lags, k in zip(grid.lags, index, strict=True)])
    best = log_likelihood[tuple(index)]
    return lag, [each / total for each in marginals], peak + jnp.log(total), best
