"""One Newton step for one side of the product η = rows · featuresᵀ, with the other side fixed.

Each side has columns whose last k are uncertain, and the other side's first column is all ones.
Only the Hessian's first few rows and its diagonal are summed, so a count costs in proportion to
the rank. Once those rows are eliminated, the Schur complement is taken to be diagonal. For normal
factors and Poisson counts it is so, since the rates then only shift the factors' mean.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from ..linalg import inverse_cholesky, largest, matmul, safe_divide

COUPLED = 3  # factors whose rows of the Hessian are exact
_EXTREMES = 128  # rows of the other side on which a step's effect is measured
_STEP_LIMIT = (
    1.3  # a step that would change a log rate by δ changes it by this times log(1 + δ) at most
)


def _pairs(width: int, exact: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in the Hessian that are summed."""
    first, second = np.triu_indices(width)
    summed = (first < exact) | (first == second)
    return first[summed], second[summed]


def products(
    columns: Float[Array, "o j"], variances: Float[Array, "o k"], coupled: int = COUPLED
) -> Float[Array, "t o"]:
    """Return all that the entries' weights must be multiplied by, to give a `Curvature`."""
    rows, width = columns.T, columns.shape[1]
    first, second = _pairs(width, width - variances.shape[1] + coupled)
    return jnp.concatenate([rows[first] * rows[second], variances.T])


class Curvature(PyTree):
    """Sums of each entry's weight w over the other side's columns z and variances v."""

    hessian: Float[Array, "n e j"]  # the first rows of Σ w z zᵀ
    diagonal: Float[Array, "n j"]  # Σ w z²
    spread: Float[Array, "n k"]  # Σ w v, which acts as a prior does

    @classmethod
    def of(cls, sums: Float[Array, "n t"], width: int, rank: int, coupled: int = COUPLED) -> Self:
        """Unpack the weights times the `products` of so many columns."""
        places, pairs = np.zeros((width, width), int), _pairs(width, width - rank + coupled)
        places[pairs] = places.T[pairs] = np.arange(len(pairs[0]))
        return cls(
            hessian=sums[:, places[: width - rank + coupled]],
            diagonal=sums[:, places.diagonal()],
            spread=sums[:, len(pairs[0]) :],
        )

    @property
    def known(self) -> int:
        """How many columns are certain."""
        return self.diagonal.shape[-1] - self.spread.shape[-1]

    @property
    def precision(self) -> Float[Array, "n k"]:
        """What the data adds to each uncertain column's precision."""
        return self.diagonal[:, self.known :] + self.spread

    def prior_precision(self, prior: Any) -> Float[Array, "n j"]:
        """Return a prior's precision for each column, with the spread."""
        return prior + jnp.pad(self.spread, [(0, 0), (self.known, 0)])

    def solve(
        self, prior: Float[Array, "n j"], gradient: Float[Array, "n j"]
    ) -> Float[Array, "n j"]:
        """Divide by the Hessian, with a prior's precision on its diagonal."""
        exact = self.hessian.shape[1]
        root, _ = inverse_cholesky(with_diagonal(self.hessian[..., :exact], prior[:, :exact]))
        coupling = (root[..., None] * self.hessian[:, None, :, exact:]).sum(2)
        first = (root * gradient[:, None, :exact]).sum(2)
        diagonal = self.diagonal[:, exact:]
        rounding = jnp.finfo(diagonal.dtype).eps ** 0.5 * diagonal
        schur = jnp.maximum(diagonal - (coupling**2).sum(1), rounding) + prior[:, exact:]
        rest = (gradient[:, exact:] - (coupling * first[..., None]).sum(1)) / schur
        first -= (coupling * rest[:, None]).sum(2)
        return jnp.concatenate([(root * first[..., None]).sum(1), rest], 1)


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
    return jnp.minimum(1, _STEP_LIMIT * jnp.log1p(change) / change)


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
    change = curvature.solve(curvature.prior_precision(prior), gradient)
    known, variance, precision = curvature.known, jnp.exp(log_var), curvature.precision
    best = 1 / (prior[:, known:] + precision)
    # A wider posterior raises the weights, and so narrows the best one. Σ w z⁴ is as for normal z.
    quartic = 3 * precision * safe_divide(precision, curvature.diagonal[:, :1])
    eased = (jnp.log(best) - log_var) / (1 + variance * best * quartic / 2)
    wider = jnp.maximum(jnp.exp(log_var + eased) - variance, 0)
    step_size = damping(wider / 2, others[:, known:] ** 2)
    widened = jnp.log(variance + step_size * wider)
    return change * damping(change, others), jnp.where(eased > 0, widened, log_var + eased)
