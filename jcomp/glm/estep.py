"""The samples' posteriors given the features, with poses or without: an `Elbo` says which."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.control import iterate, unless_idle, where
from .._base.pytree import PyTree
from .._counts import Counts
from ..linalg import matmul
from . import line_search, newton
from .chunks import Chunk
from .state import Rows

_MOST_STEPS = 60
_SLOWEST = 2**-10  # the step size at which a sample's steps are lost in rounding


class Evaluation(PyTree):
    """How well some rows explain their counts."""

    value: Float[Array, "n c"]  # as in `Rows`
    magnitude: Float[Array, "n c"]  # of its largest terms
    shape: Float[Array, "n c 2"]  # the value's slope along `Params.log_shape`, and the information
    details: Any  # whatever else the `Elbo` needs, with the same leading axes


class Loadings(PyTree):
    """One cluster's features, as a sample's Newton step needs them."""

    columns: Float[Array, "m j"]  # ones for the size, and then the loadings
    products: Float[Array, "t m"]
    extremes: Float[Array, "e j"]

    @classmethod
    def of(cls, loadings: Float[Array, "m k"], uncertainty: Float[Array, "m k"]) -> Self:
        """Prepare them."""
        columns = jnp.pad(loadings, [(0, 0), (1, 0)], constant_values=1)
        products = newton.products(columns, uncertainty)
        return cls(columns=columns, products=products, extremes=newton.extremes(columns))

    def newton_step(
        self,
        rows: Rows,
        slopes: Float[Array, "n j"],
        weights: Float[Array, "n m"],
        size_precision: Any,
    ) -> tuple[Rows, Float[Array, " n"]]:
        """Return where a Newton step takes this cluster's rows, and about what it gains.

        `size_precision` keeps the log size where it is.
        """
        width = self.columns.shape[1]
        curvature = newton.Curvature.of(matmul(weights, self.products.T), width)
        prior = jnp.ones((1, width), slopes.dtype).at[0, 0].set(size_precision)
        prior_precision = 1 + curvature.spread
        gradient = slopes - jnp.pad(prior_precision * rows.factors, [(0, 0), (1, 0)])
        change, log_var = newton.step(curvature, gradient, rows.log_var, prior, self.extremes)
        target = rows.replace(
            design=rows.design + jnp.pad(change[:, 1:], [(0, 0), (rows.known, 0)]),
            log_var=log_var,
            log_size=rows.log_size + change[:, 0],
            prior_precision=prior_precision,
        )
        return target, (change * gradient).sum(1) + ((log_var - rows.log_var) ** 2).sum(1)


class Elbo(PyTree, abc.ABC):
    """The evidence lower bound of a model, prepared for one pass over the counts."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The size of the largest array for one sample."""

    @property
    @abc.abstractmethod
    def free(self) -> bool:
        """Whether the rows have anything to solve for."""

    @abc.abstractmethod
    def constant(self, counts: Counts) -> Float[Array, " n"]:
        """Return the part of each log-likelihood that no rate changes."""

    @abc.abstractmethod
    def observe(self, chunk: Chunk) -> Any:
        """Return the `data` that the other methods take."""

    @abc.abstractmethod
    def initial_rows(self, data: Any) -> Rows:
        """Return the rows from which to solve."""

    @abc.abstractmethod
    def evaluate(self, data: Any, rows: Rows) -> Evaluation:
        """Measure the ELBO."""

    @abc.abstractmethod
    def newton_step(
        self, data: Any, rows: Rows, evaluation: Evaluation
    ) -> tuple[Rows, Float[Array, "n c"]]:
        """Do as `Loadings.newton_step` does, for every cluster."""

    @abc.abstractmethod
    def statistics(self, data: Any, rows: Rows, evaluation: Evaluation) -> dict[str, Array]:
        """Return the sums that the features' step needs, with `usage` as in `State`."""

    @abc.abstractmethod
    def pose(self, data: Any, rows: Rows, evaluation: Evaluation) -> tuple[Array, Array, Array]:
        """Return each sample's likeliest pose in each cluster, its probability, and the size."""

    @abc.abstractmethod
    def expected(self, data: Any, rows: Rows) -> Float[Array, "n p"]:
        """Return the posterior mean of the expected counts."""

    def improved(self, data: Any, rows: Rows) -> tuple[Rows, Evaluation]:
        """Try one step for each sample, and keep it where it does not lower the ELBO."""
        evaluation = self.evaluate(data, rows)
        if self.free:
            moved = rows.toward(self.newton_step(data, rows, evaluation)[0])
            better = _no_worse(tried := self.evaluate(data, moved), evaluation.value)
            rows, evaluation = where(better, (moved, tried), (rows, evaluation))
            rows = rows.replace(step_size=line_search.next_step_size(rows.step_size, better))
        return rows.replace(value=evaluation.value), evaluation

    def stepped(self, data: Any, rows: Rows) -> tuple[Rows, Evaluation]:
        """Take a whole step for each sample, with no guard."""
        if self.free:
            rows = self.newton_step(data, rows, self.evaluate(data, rows))[0]
        evaluation = self.evaluate(data, rows)
        return rows.replace(value=evaluation.value), evaluation

    def solved(self, data: Any) -> Rows:
        """Step until each sample has converged. Its result does not depend on the others."""
        start = self.initial_rows(data)
        if not self.free:
            return start.replace(value=self.evaluate(data, start).value)
        enough = jnp.finfo(start.step_size.dtype).eps ** 0.75

        def step(rows: Rows, target: Rows) -> tuple[Rows, Rows]:
            evaluation = self.evaluate(data, moved := rows.toward(target))
            better = _no_worse(evaluation, rows.value) | (rows.value == -jnp.inf)
            better &= rows.step_size > 0
            onward, gain = self.newton_step(data, moved, evaluation)
            step_size = line_search.next_step_size(rows.step_size, better)
            step_size = jnp.where(better & (gain < enough) | (step_size < _SLOWEST), 0, step_size)
            moved = moved.replace(value=evaluation.value)
            rows, target = where(better, (moved, onward), (rows, target))
            return rows.replace(step_size=step_size), target

        @jax.checkpoint
        def unless_done(pair: tuple[Rows, Rows]) -> tuple[Rows, Rows]:
            return unless_idle(pair[0].step_size.any(), lambda: step(*pair), lambda: pair)

        rows, _ = iterate(unless_done, (start, start), _MOST_STEPS)
        return rows.replace(step_size=start.step_size)


def with_responsibilities(rows: Rows, log_weights: Float[Array, " c"], chunk: Chunk) -> Rows:
    """Give each sample's clusters their probabilities, times its weight."""
    posterior = jax.nn.softmax(rows.value + log_weights[None])
    return rows.replace(
        responsibility=jnp.where(chunk.counted[:, None], chunk.weights[:, None] * posterior, 0)
    )


def _no_worse(evaluation: Evaluation, before: Float[Array, "n c"]) -> Array:
    least = line_search.least_accepted(before, evaluation.magnitude)
    return jnp.isfinite(evaluation.value) & (evaluation.value >= least)
