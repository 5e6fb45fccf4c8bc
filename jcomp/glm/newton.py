"""One Newton step for one side of the product η = rows · featuresᵀ, with the other side fixed.

Each side has columns whose last k are uncertain, and the other side's first column is all ones.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from ..linalg import largest, matmul, safe_divide, solve_spd

_EXTREMES = 128  # rows of the other side on which a step's effect is measured
_BOLD = 1.3  # a step that would change a log rate by δ changes it by this times log(1 + δ) at most


def products(columns: Float[Array, "o j"], variances: Float[Array, "o k"]) -> Float[Array, "t o"]:
    """Return all that the entries' weights must be multiplied by, to give a `Curvature`."""
    rows, known = columns.T, columns.shape[1] - variances.shape[1]
    first, second = np.triu_indices(len(rows))
    squares = rows[known:] ** 2 + variances.T
    return jnp.concatenate([rows[first] * rows[second], variances.T, squares**2])


class Curvature(PyTree):
    """Sums of each entry's weight w over the other side's columns z and variances v."""

    hessian: Float[Array, "n j j"]  # Σ w z zᵀ
    spread: Float[Array, "n k"]  # Σ w v, which acts as a prior does
    quartic: Float[Array, "n k"]  # Σ w (z² + v)²

    @classmethod
    def of(cls, sums: Float[Array, "n t"], width: int) -> Self:
        """Unpack the weights times the `products` of so many columns."""
        places, upper = np.zeros((width, width), int), np.triu_indices(width)
        places[upper] = places.T[upper] = np.arange(len(upper[0]))
        spread, quartic = jnp.split(sums[:, len(upper[0]) :], 2, 1)
        return cls(hessian=sums[:, places], spread=spread, quartic=quartic)

    @property
    def known(self) -> int:
        """How many columns are certain."""
        return self.hessian.shape[-1] - self.spread.shape[-1]

    @property
    def precision(self) -> Float[Array, "n k"]:
        """What the data adds to each uncertain column's precision."""
        return jnp.diagonal(self.hessian, axis1=1, axis2=2)[:, self.known :] + self.spread

    def prior_precision(self, prior: Any) -> Float[Array, "n j"]:
        """Return a prior's precision for each column, with the spread."""
        return prior + jnp.pad(self.spread, [(0, 0), (self.known, 0)])


def extremes(columns: Float[Array, "o j"]) -> Float[Array, "e j"]:
    """Return the rows whose rates a step is likely to change most."""
    if len(columns) <= _EXTREMES:
        return columns
    squares = jax.lax.stop_gradient(columns) ** 2
    leverage = safe_divide(squares, squares.sum(0, keepdims=True)).sum(1)
    return columns[jax.lax.top_k(leverage, _EXTREMES)[1]]


def damping(steps: Float[Array, "n j"], others: Float[Array, "e j"]) -> Float[Array, "n 1"]:
    """Return each step's size, since a rate is exponential and Newton's is linear."""
    change = jnp.maximum(largest(abs(matmul(steps, others.T)), 1)[:, None], 0.1)
    return jnp.minimum(1, _BOLD * jnp.log1p(change) / change)


def with_diagonal(
    matrices: Float[Array, "n j j"], diagonal: Float[Array, "#n j"]
) -> Float[Array, "n j j"]:
    """Add to each matrix's diagonal."""
    return matrices + diagonal[..., None] * jnp.eye(matrices.shape[-1], dtype=matrices.dtype)[None]


def step(
    curvature: Curvature,
    gradient: Float[Array, "n j"],
    log_var: Float[Array, "n k"],
    prior: Float[Array, "#n j"],
    others: Float[Array, "e j"],
) -> tuple[Float[Array, "n j"], Float[Array, "n k"]]:
    """Return the change in the means, and the new log variances."""
    change = solve_spd(with_diagonal(curvature.hessian, curvature.prior_precision(prior)), gradient)
    known, variance = curvature.known, jnp.exp(log_var)
    best = 1 / (prior[:, known:] + curvature.precision)
    # A wider posterior raises the weights, and so narrows the best one.
    eased = (jnp.log(best) - log_var) / (1 + variance * best * curvature.quartic / 2)
    wider = jnp.maximum(jnp.exp(log_var + eased) - variance, 0)
    step_size = damping(wider / 2, others[:, known:] ** 2)
    widened = jnp.log(variance + step_size * wider)
    return change * damping(change, others), jnp.where(eased > 0, widened, log_var + eased)
