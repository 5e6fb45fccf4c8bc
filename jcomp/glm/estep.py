"""The variational E-step, with or without poses, through the `Elbo` interface."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.control import rematerialized, scan, unless_idle, where
from .._base.pytree import PyTree, static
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
    coupled: int = static()

    @classmethod
    def of(
        cls, loadings: Float[Array, "m k"], uncertainty: Float[Array, "m k"], coupled: int
    ) -> Self:
        """Prepare them, with so many factors whose rows of the Hessian are exact."""
        columns = jnp.pad(loadings, [(0, 0), (1, 0)], constant_values=1)
        products, extremes = (
            newton.products(columns, uncertainty, coupled),
            newton.extremes(columns),
        )
        return cls(columns=columns, products=products, extremes=extremes, coupled=coupled)

    def newton_step(
        self,
        rows: Rows,
        slopes: Float[Array, "n j"],
        weights: Float[Array, "n m"],
        precision: Float[Array, "#n j"],
    ) -> tuple[Rows, Float[Array, " n"]]:
        """Return where a Newton step takes this cluster's rows, and about what it gains.

        The `slopes` include the prior's, whose `precision` is for the log size and each factor.
        """
        width = self.columns.shape[1]
        curvature = newton.Curvature.of(
            matmul(weights, self.products.T), width, width - 1, self.coupled
        )
        gradient = slopes - jnp.pad(curvature.spread * rows.factors, [(0, 0), (1, 0)])
        change, log_var = newton.step(curvature, gradient, rows.log_var, precision, self.extremes)
        size_var = -jnp.log(curvature.diagonal[:, 0] + precision[:, 0])
        target = rows.replace(
            design=rows.design + jnp.pad(change[:, 1:], [(0, 0), (rows.known, 0)]),
            log_var=log_var,
            log_size=rows.log_size + change[:, 0],
            log_size_var=None if rows.log_size_var is None else size_var,
            prior_precision=precision[:, 1:] + curvature.spread,
        )
        return target, (change * gradient).sum(1) + ((log_var - rows.log_var) ** 2).sum(1)


class Elbo(PyTree, abc.ABC):
    """The evidence lower bound of a model, prepared for one pass over the counts."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The size of the largest array for one sample."""

    @property
    def shared(self) -> int:
        """The size of the largest array that every chunk reads."""
        return 0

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

    def finished(self, statistics: dict[str, Array]) -> dict[str, Array]:
        """Complete the sums over a batch's chunks."""
        return statistics

    def tempered(self, evaluation: Evaluation, lead: Any) -> Evaluation:
        """Flatten each posterior over poses, until the best leads the average by these nats."""
        return evaluation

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

    def annealed(self, step: Any) -> tuple[Self, Any, Any]:
        """Return the ELBO for this step of solving, whether it is the true one, and if it is new.

        One that is not new is at least that of the step before, for any rows.
        """
        return self, True, False

    def solved(self, data: Any, start: Rows | None = None) -> Rows:
        """Step until each sample has converged. Its result does not depend on the others."""
        first = 0 if start is None else _MOST_STEPS
        start = self.initial_rows(data) if start is None else start.unmeasured()
        if not self.free:
            return start.replace(value=self.evaluate(data, start).value)
        enough = jnp.finfo(start.step_size.dtype).eps ** 0.75

        def step(rows: Rows, target: Rows, number: Array) -> tuple[Rows, Rows]:
            elbo, final, new = self.annealed(number)
            evaluation = elbo.evaluate(data, moved := rows.toward(target))
            better = _no_worse(evaluation, rows.value) | (rows.value == -jnp.inf) | new
            better &= rows.step_size > 0
            onward, gain = elbo.newton_step(data, moved, evaluation)
            step_size = line_search.next_step_size(rows.step_size, better)
            done = better & (gain < enough) | (step_size < _SLOWEST)
            step_size = jnp.where(done & final, 0, step_size) * (rows.step_size > 0)
            moved = moved.replace(value=evaluation.value)
            rows, target = where(better, (moved, onward), (rows, target))
            return rows.replace(step_size=step_size), target

        @rematerialized
        def unless_done(pair: tuple[Rows, Rows], number: Array) -> tuple[tuple[Rows, Rows], None]:
            going = pair[0].step_size.any()
            return unless_idle(going, lambda: step(*pair, number), lambda: pair), None

        (rows, _), _ = scan(unless_done, (start, start), first + jnp.arange(_MOST_STEPS))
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
