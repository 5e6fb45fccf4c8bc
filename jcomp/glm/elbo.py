"""Samples without poses: each entry has its own log rate, and all sums are matrix products."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.control import where
from .._base.pytree import static
from .._counts import Counts
from ..families import Counting
from ..linalg import matmul
from . import newton
from .batches import Labels, Mixture
from .chunks import Chunk
from .estep import Elbo, Evaluation, Loadings
from .model import Model
from .quasi import information_of, levels_of, likelihood_of
from .sizes import SizePrior
from .state import Params, Rows
from .tails import softened

_FLAT, _FIXED = 1e-6, 1e20  # precisions of a log size that has no prior
_BROAD_STEPS = 3  # of solving, before a sample is drawn to any centre of a mixture


class PlainElbo(Elbo):
    """The ELBO of a model without transformations, which has one cluster."""

    basis: Float[Array, "m j"]
    uncertainty: Float[Array, "m k"]
    loadings: Loadings
    family: Counting  # with its parameters for each feature
    used: Bool[Array, " m"]
    information: Float[Array, " m"]
    levels: Float[Array, " j"]
    limit: Float[Array, " m"] | None
    size_prior: SizePrior | None
    mixture: Mixture | None
    labels: Labels
    automatic: bool = static()

    @classmethod
    def of(cls, model: Model, params: Params, coupled: int = newton.COUPLED) -> Self:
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
            loadings=Loadings.of(loadings, uncertainty, coupled),
            family=likelihood_of(family, model.used.shape, basis.dtype),
            used=model.used.ravel(),
            information=information_of(model),
            levels=levels_of(model, basis) * model._sized,
            limit=None if params.log_limit is None else jnp.exp(params.log_limit),
            size_prior=params.size_prior,
            mixture=params.mixture,
            labels=model._labels,
            automatic=model._sized,
        )

    @property
    def width(self) -> int:
        """One for each feature, or for each of a sample's sums."""
        return max(len(self.basis), len(self.loadings.products))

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
        """Start with the factors at 0."""
        shape = len(data.sizes), 1, self.uncertainty.shape[1]
        rows = Rows.of(data.known[:, None], jnp.zeros(shape, self.basis.dtype))
        return rows if self.size_prior is None else rows.with_sizes(data.sizes)

    def annealed(self, step: Any) -> tuple[Self, Any, Any]:
        """Take no count for an outlier while the rates may be far off, and choose no centre."""
        final: Any = True
        elbo, new = self, False
        if self.limit is not None:
            loosened = self.information * 4.0 ** jnp.asarray(1 - step, self.limit.dtype)
            limit = jnp.maximum(self.limit, loosened)
            elbo, final = elbo.replace(limit=limit), (limit == self.limit).all()
        if self.mixture is not None:
            mixture = where(step < _BROAD_STEPS, self.mixture.broadened(), self.mixture)
            elbo, new = elbo.replace(mixture=mixture), step == _BROAD_STEPS
            final &= step >= _BROAD_STEPS
        return elbo, final, new

    def evaluate(self, data: Chunk, rows: Rows) -> Evaluation:
        """Keep each entry's slope and weight, and the root of its cost."""
        seen = data.observed & self.used[None] & data.counted[:, None]
        value, *terms = self.family._elbo_terms(data.counts, *self._log_rates(data, rows))
        cost, share, root = (
            (-value, 1, 0) if self.limit is None else softened(-value, self.limit[None])
        )
        cost, root, slope, weight, *shape = (
            jnp.where(seen, x, 0)[:, None] for x in (cost, root, *(share * x for x in terms))
        )
        value = -cost.sum(-1) - self._prior(rows)[0][:, None]
        return Evaluation(
            value=value,
            magnitude=abs(value),
            shape=jnp.stack([each.sum(-1) for each in shape], -1).astype(value.dtype),
            details=(slope, weight, root),
        )

    def newton_step(
        self, data: Chunk, rows: Rows, evaluation: Evaluation
    ) -> tuple[Rows, Float[Array, "n c"]]:
        """Solve for the size too, if it is automatic."""
        _, gradient, precision = self._prior(rows)

        def one(rows: Rows, slope: Array, weight: Array) -> tuple[Rows, Array]:
            slopes = matmul(slope, self.loadings.columns) - gradient
            return self.loadings.newton_step(rows, slopes, weight, precision)

        axes = jax.tree.map(lambda leaf: 1 if leaf.ndim > 1 else None, rows)
        return jax.vmap(one, (axes, 1, 1), (axes, 1))(rows, *evaluation.details[:2])

    def statistics(self, data: Chunk, rows: Rows, evaluation: Evaluation) -> dict[str, Array]:
        """Return the features' gradients and curvatures, and what their limits follow."""
        design, (slope, weight, root) = rows.design[:, 0], evaluation.details
        products, shares = newton.products(design, jnp.exp(rows.log_var[:, 0])), rows.responsibility
        return {
            "slopes": matmul(design.T * shares.T, slope[:, 0]),
            "curvature": matmul(products * shares.T, weight[:, 0]),
            "roots": matmul(shares[:, 0], root[:, 0]),
            "seen": (shares * data.observed).sum(0),
            "usage": shares.sum(0)[:, None],
        }

    def pose(self, data: Chunk, rows: Rows, evaluation: Evaluation) -> tuple[Array, Array, Array]:
        """Return the only pose."""
        logs = self._log_sizes(data, rows) + matmul(rows.design, self.levels)
        sizes = jnp.exp(logs) * data.counted[:, None]
        return jnp.zeros(sizes.shape, jnp.int32), jnp.ones_like(sizes), sizes

    def expected(self, data: Chunk, rows: Rows) -> Float[Array, "n p"]:
        """Average the rates over the factors."""
        return self.family._expected(*self._log_rates(data, rows)) * data.counted[:, None]

    def _prior(self, rows: Rows) -> tuple[Float[Array, " n"], Array, Array]:
        """Return the divergence, and its gradient and curvature in the log size and the factors."""
        factors, log_size = rows.factors[:, 0], rows.log_size[:, 0]
        divergence, gradient, precision = rows.divergence()[:, 0], factors, jnp.ones_like(factors)
        if self.mixture is not None:
            given = self.labels, rows.covariates[:, 0], factors, rows.log_var[:, 0]
            divergence, gradient, _ = self.mixture.terms(*given)
            precision *= self.mixture.precision[None]
        pull, held = 0 * log_size, jnp.full_like(log_size, _FLAT if self.automatic else _FIXED)
        if self.size_prior is not None:
            assert rows.log_size_var is not None
            own, held = self.size_prior.terms(log_size, rows.log_size_var[:, 0])
            divergence, pull = divergence + own, held * (log_size - self.size_prior.mean)
        return divergence, jnp.column_stack([pull, gradient]), jnp.column_stack([held, precision])

    def _log_sizes(self, data: Chunk, rows: Rows) -> Float[Array, "n 1"]:
        return rows.log_size + (data.log_sizes[:, None] if self.size_prior is None else 0)

    def _log_rates(self, data: Chunk, rows: Rows) -> tuple[Array, Array]:
        """Return each log rate's mean and variance."""
        variance = jnp.exp(rows.log_var[:, 0])
        left = jnp.concatenate([variance, variance + rows.factors[:, 0] ** 2], 1)
        right = jnp.concatenate([self.loadings.columns[:, 1:] ** 2, self.uncertainty], 1)
        of_size = 0 if rows.log_size_var is None else jnp.exp(rows.log_size_var)
        mean = matmul(rows.design[:, 0], self.basis.T) + self._log_sizes(data, rows)
        return mean, matmul(left, right.T) + of_size
