"""Samples without poses: each entry has its own log rate, and all sums are matrix products."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.pytree import static
from .._counts import Counts
from ..families import Counting
from ..linalg import matmul
from . import newton
from .chunks import Chunk
from .estep import Elbo, Evaluation, Loadings
from .model import Model
from .quasi import likelihood_of
from .state import Params, Rows

_FREE, _FIXED = 1e-6, 1e20  # precisions of a log size


class PlainElbo(Elbo):
    """The ELBO of a model without transformations, which has one cluster."""

    basis: Float[Array, "m j"]
    uncertainty: Float[Array, "m k"]
    loadings: Loadings
    family: Counting  # with its parameters for each feature
    used: Bool[Array, " m"]
    automatic: bool = static()

    @classmethod
    def of(cls, model: Model, params: Params) -> Self:
        """Prepare these parameters for a model's kind of data."""
        basis, family = params.basis[0], model.family
        loadings = basis[:, 1 + len(model.covariate_center) :]
        uncertainty = jnp.zeros_like(loadings)
        if params.log_uncertainty is not None:
            uncertainty = jnp.exp(params.log_uncertainty[0])
        if params.log_shape is not None:
            family = family.replace(theta=jnp.exp(params.log_shape))
        return cls(
            basis=basis,
            uncertainty=uncertainty,
            loadings=Loadings.of(loadings, uncertainty),
            family=likelihood_of(family, model.used.shape, basis.dtype),
            used=model.used.ravel(),
            automatic=model.size_factors == "auto",
        )

    @property
    def width(self) -> int:
        """One for each feature, or for each entry of a Hessian."""
        return max(len(self.basis), self.basis.shape[1] ** 2)

    @property
    def free(self) -> bool:
        """The factors, and automatic sizes."""
        return self.automatic or self.uncertainty.shape[1] > 0

    def constant(self, counts: Counts) -> Float[Array, " n"]:
        """Add up the peaks of the stored entries."""
        peaks = counts.values.map_at(lambda values, _, columns: self.family._peak(values, columns))
        return peaks.dot(self.used.astype(self.basis.dtype)[:, None])[:, 0] * counts.counted

    def observe(self, chunk: Chunk) -> Chunk:
        """Take the counts as they are."""
        return chunk

    def initial_rows(self, data: Chunk) -> Rows:
        """Start at the prior's mean."""
        shape = len(data.sizes), 1, self.uncertainty.shape[1]
        return Rows.of(data.known[:, None], jnp.zeros(shape, self.basis.dtype))

    def evaluate(self, data: Chunk, rows: Rows) -> Evaluation:
        """Keep each entry's slope and weight."""
        seen = data.observed & self.used[None] & data.counted[:, None]
        terms = self.family._elbo_terms(data.counts, *self._log_rates(data, rows))
        value, slope, weight, *shape = (jnp.where(seen, x, 0)[:, None] for x in terms)
        value = value.sum(-1) - rows.divergence()
        return Evaluation(
            value=value,
            magnitude=abs(value),
            shape=jnp.stack([each.sum(-1) for each in shape], -1).astype(value.dtype),
            details=(slope, weight),
        )

    def newton_step(
        self, data: Chunk, rows: Rows, evaluation: Evaluation
    ) -> tuple[Rows, Float[Array, "n c"]]:
        """Solve for the size too, if it is automatic."""

        def one(rows: Rows, slope: Array, weight: Array) -> tuple[Rows, Array]:
            size_precision = _FREE if self.automatic else _FIXED
            return self.loadings.newton_step(
                rows, matmul(slope, self.loadings.columns), weight, size_precision
            )

        axes = jax.tree.map(lambda leaf: 1 if leaf.ndim > 1 else None, rows)
        return jax.vmap(one, (axes, 1, 1), (axes, 1))(rows, *evaluation.details)

    def statistics(self, data: Chunk, rows: Rows, evaluation: Evaluation) -> dict[str, Array]:
        """Return the features' gradients and curvatures."""
        design, (slope, weight) = rows.design[:, 0], evaluation.details
        products = newton.products(design, jnp.exp(rows.log_var[:, 0]))
        return {
            "slopes": matmul(design.T * rows.responsibility.T, slope[:, 0]),
            "curvature": matmul(products * rows.responsibility.T, weight[:, 0]),
            "usage": rows.responsibility.sum(0)[:, None],
        }

    def pose(self, data: Chunk, rows: Rows, evaluation: Evaluation) -> tuple[Array, Array, Array]:
        """Return the only pose."""
        sizes = data.sizes[:, None] * jnp.exp(rows.log_size)
        return jnp.zeros(sizes.shape, jnp.int32), jnp.ones_like(sizes), sizes

    def expected(self, data: Chunk, rows: Rows) -> Float[Array, "n p"]:
        """Average the rates over the factors."""
        return self.family._expected(*self._log_rates(data, rows)) * data.counted[:, None]

    def _log_rates(self, data: Chunk, rows: Rows) -> tuple[Array, Array]:
        """Return each log rate's mean and variance."""
        variance = jnp.exp(rows.log_var[:, 0])
        left = jnp.concatenate([variance, variance + rows.factors[:, 0] ** 2], 1)
        right = jnp.concatenate([self.loadings.columns[:, 1:] ** 2, self.uncertainty], 1)
        offsets = data.log_sizes[:, None] + rows.log_size
        return matmul(rows.design[:, 0], self.basis.T) + offsets, matmul(left, right.T)
