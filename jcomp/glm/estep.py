"""The samples' posteriors given the features, with poses or without: a `View` says which."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._counts import Counts
from ..linalg import matmul
from . import line_search, newton
from .chunks import Chunk
from .state import Rows, where

_MOST_STEPS = 60
_SLOWEST = 2**-10  # the pace at which a sample's steps are lost in rounding


class Fit(PyTree):
    """How well some rows explain their counts."""

    value: Float[Array, "n c"]  # as in `Rows`
    magnitude: Float[Array, "n c"]  # of its largest terms
    shape: Float[Array, "n c 2"]  # the value's slope along `Params.log_shape`, and the information
    details: Any  # whatever else the view needs, with the same leading axes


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

    def aim(
        self, rows: Rows, slopes: Float[Array, "n j"], weights: Float[Array, "n m"], hold: Any
    ) -> tuple[Rows, Float[Array, " n"]]:
        """Return where a Newton step takes this cluster's rows, and about what it gains.

        `hold` is the precision that keeps the log size where it is.
        """
        width = self.columns.shape[1]
        curvature = newton.Curvature.of(matmul(weights, self.products.T), width)
        prior, pull = jnp.ones((1, width), slopes.dtype).at[0, 0].set(hold), 1 + curvature.spread
        gradient = slopes - jnp.pad(pull * rows.factors, [(0, 0), (1, 0)])
        change, log_var = newton.step(curvature, gradient, rows.log_var, prior, self.extremes)
        target = rows.replace(
            design=rows.design + jnp.pad(change[:, 1:], [(0, 0), (rows.known, 0)]),
            log_var=log_var,
            log_size=rows.log_size + change[:, 0],
            pull=pull,
        )
        return target, (change * gradient).sum(1) + ((log_var - rows.log_var) ** 2).sum(1)


class View(PyTree, abc.ABC):
    """A model, prepared for one pass over the counts."""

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
    def guess(self, data: Any) -> Rows:
        """Return the rows from which to solve."""

    @abc.abstractmethod
    def evaluate(self, data: Any, rows: Rows) -> Fit:
        """Measure the bound."""

    @abc.abstractmethod
    def aim(self, data: Any, rows: Rows, fit: Fit) -> tuple[Rows, Float[Array, "n c"]]:
        """Do as `Loadings.aim` does, for every cluster."""

    @abc.abstractmethod
    def statistics(self, data: Any, rows: Rows, fit: Fit) -> dict[str, Array]:
        """Return the sums that the features' step needs, with `usage` as in `State`."""

    @abc.abstractmethod
    def pose(self, data: Any, rows: Rows, fit: Fit) -> tuple[Array, Array, Array]:
        """Return each sample's likeliest pose in each cluster, its probability, and the size."""

    @abc.abstractmethod
    def expected(self, data: Any, rows: Rows) -> Float[Array, "n p"]:
        """Return the posterior mean of the expected counts."""

    def improved(self, data: Any, rows: Rows) -> tuple[Rows, Fit]:
        """Try one step for each sample, and keep it where it does not lower the bound."""
        fit = self.evaluate(data, rows)
        if self.free:
            moved = rows.toward(self.aim(data, rows, fit)[0])
            better = _no_worse(tried := self.evaluate(data, moved), fit.value)
            rows, fit = where(better, (moved, tried), (rows, fit))
            rows = rows.replace(pace=line_search.next_step_size(rows.pace, better))
        return rows.replace(value=fit.value), fit

    def solved(self, data: Any) -> Rows:
        """Step until each sample has converged. Its result does not depend on the others."""
        start = self.guess(data)
        if not self.free:
            return start.replace(value=self.evaluate(data, start).value)
        enough = jnp.finfo(start.pace.dtype).eps ** 0.75

        def step(rows: Rows, target: Rows) -> tuple[Rows, Rows]:
            fit = self.evaluate(data, moved := rows.toward(target))
            better = (_no_worse(fit, rows.value) | (rows.value == -jnp.inf)) & (rows.pace > 0)
            onward, gain = self.aim(data, moved, fit)
            pace = line_search.next_step_size(rows.pace, better)
            pace = jnp.where(better & (gain < enough) | (pace < _SLOWEST), 0, pace)
            rows, target = where(better, (moved.replace(value=fit.value), onward), (rows, target))
            return rows.replace(pace=pace), target

        @jax.checkpoint
        def unless_done(pair: tuple[Rows, Rows], _: None) -> tuple[tuple[Rows, Rows], None]:
            return jax.lax.cond(pair[0].pace.any(), step, lambda *same: same, *pair), None

        rows, _ = jax.lax.scan(unless_done, (start, start), length=_MOST_STEPS)[0]
        return rows.replace(pace=start.pace)


def shared_out(rows: Rows, log_weights: Float[Array, " c"], chunk: Chunk) -> Rows:
    """Give each sample's clusters their probabilities."""
    shares = jax.nn.softmax(rows.value + log_weights[None])
    return rows.replace(share=jnp.where(chunk.counted[:, None], shares, 0))


def _no_worse(fit: Fit, before: Float[Array, "n c"]) -> Array:
    return jnp.isfinite(fit.value) & (
        fit.value >= line_search.least_accepted(before, fit.magnitude)
    )
