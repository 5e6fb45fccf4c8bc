"""The prior over a trace's warp, and the number of its knots.

The knots' displacements are Gaussian about 0, with a correlation that falls exponentially with
distance, and a natural cubic spline joins them. So far from any evidence, a trace is held still.
A trace with the gain g has the log-likelihood  yᵀu − g² uᵀHu / 2  for displacements u at the nodes,
taken against the mean of the other traces. Integrating u out gives its held-out likelihood.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._base.types import Anywhere
from .._poses import loose_prior
from ..linalg import matmul
from .choice import simplest

_LENGTHS = 2.0 ** np.arange(-8, 5, 2)  # of the correlation, in axes
_DEVIATIONS = 2.0 ** np.arange(-8, 0.5, 0.5)  # in reaches
_NEGLIGIBLE = 1  # nat a trace


class WarpPrior(PyTree):
    """A prior, with the modes in which both it and the likelihood are diagonal."""

    deviation: Any
    length: Any
    modes: Float[Anywhere, "j j"]  # as columns of the nodes; spare ones are 0
    strengths: Float[Anywhere, " j"]  # the likelihood's curvature along each

    @classmethod
    def loose(cls, size: int, nodes: int, reach: int) -> Self:
        """Return one that lets a trace's parts move by themselves."""
        zeros = np.zeros((nodes, nodes), np.float32)
        deviation, length = map(np.float32, loose_prior(size, reach))
        return cls(deviation=deviation, length=length, modes=zeros, strengths=zeros[0])

    def under(self, curvature: Float[np.ndarray, "j j"], size: int, knots: int) -> Self:
        """Find the modes."""
        strengths, modes = _modes(curvature, knots, self.length / size)
        spare = len(curvature) - knots
        return self.replace(
            modes=np.pad(self.deviation * modes, [(0, 0), (0, spare)]).astype(np.float32),
            strengths=np.pad(self.deviation**2 * strengths, (0, spare)).astype(np.float32),
        )

    def solved(self, evidence: Float[Array, " j"], weight: Array) -> Float[Array, " j"]:
        """Return the posterior mean of the displacements, given y and g²."""
        return matmul(self.modes, matmul(evidence, self.modes) / (1 + weight * self.strengths))

    def variance_of(self, average: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, " n"]:
        """Return the posterior variance of a weighted mean of each trace's displacements."""
        spread = (average @ self.modes) ** 2 / (1 + np.outer(weights, self.strengths))
        return spread.sum(1, dtype=np.float32)


def best_prior(
    evidence: Float[np.ndarray, "n j"],
    weights: Float[np.ndarray, " n"],
    curvature: Float[np.ndarray, "j j"],
    size: int,
    reach: int,
    counts: Sequence[int] | None,
) -> tuple[WarpPrior, int]:
    """Return the likeliest prior, and the fewest of these knots that do as well as any."""
    nodes, every = len(curvature), slice(None, None, -(-len(weights) // 256))
    if counts is None:
        counts = [1, *(2**k + 1 for k in range(((nodes - 1) // 2).bit_length()))]

    def best(knots: int) -> tuple[np.ndarray, float, float]:
        found = []
        for length in _LENGTHS:
            strengths, modes = _modes(curvature, knots, length)
            squares, firmness = (evidence[every] @ modes) ** 2, np.outer(weights[every], strengths)
            for deviation in reach * _DEVIATIONS:
                spread = 1 + deviation**2 * firmness
                gains = deviation**2 * squares / spread - np.log(spread)
                found.append((gains.sum(1) / 2, deviation, length * size))
        return max(found, key=lambda each: each[0].mean())

    tried = [best(knots) for knots in counts]
    place = simplest(np.transpose([each[0] for each in tried]), _NEGLIGIBLE)
    knots, (deviation, length) = counts[place], map(np.float32, tried[place][1:])
    return WarpPrior.loose(size, nodes, reach).replace(deviation=deviation, length=length), knots


def _modes(curvature: np.ndarray, knots: int, length: float) -> tuple[np.ndarray, np.ndarray]:
    """Diagonalize the curvature in a basis whose prior is white, for a deviation of 1."""
    places, basis = np.linspace(0, 1, knots), np.ones((len(curvature), 1))
    if knots > 1:
        spline = scipy.interpolate.CubicSpline(places, np.eye(knots), bc_type="natural")
        basis = spline(np.linspace(0, 1, len(curvature)))
    basis = basis @ np.linalg.cholesky(np.exp(-abs(places[:, None] - places) / length))
    strengths, axes = np.linalg.eigh(basis.T @ curvature @ basis)
    return strengths.clip(0), basis @ axes
