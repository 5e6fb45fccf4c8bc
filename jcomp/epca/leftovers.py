"""What the top components leave of each sample and each feature, and the noise that it implies."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled, seldom
from .._base.pytree import PyTree
from .._counts import in_totals
from .._counts.moments import Moments
from .._counts.residuals import Residuals, Squares
from .._data import Samples, padded_rows
from ..linalg import Eigenpairs, matmul, safe_divide
from .bright import find_bright
from .profile import Lines
from .shrinkage import edge

_HEAVY = 20  # the kurtosis from which a feature's squares are too erratic to count in full


class Findings(PyTree):
    """The noise, over the family's, if certain components are taken for signal."""

    sample_noise: Float[Array, " n"]  # relative to the other samples'
    feature_noise: Float[Array, " p"]  # as it fell, chance included
    expected: Float[Array, " p"]  # of a feature with that mean
    rise: Float[Array, ""]  # of the edge, were the data whitened by the family alone
    fallen: Float[Array, ""]  # of the edge as it is whitened now, by the noise as it fell
    bulk: Float[Array, ""]  # the same, without the lines that make components of their own


class Rows(PyTree):
    """What is known of each sample."""

    outside: Squares  # of the components, under each emphasis
    squares: Float[Array, "n k"]  # of its scores
    observed: Float[Array, " n"]  # the share of its entries
    sizes: Float[Array, " n"]
    weights: Float[Array, " n"]
    present: Bool[Array, " n"]  # False for padding


class Leftovers(PyTree):
    """The whitened data's squares along the components that may be signal, and outside them."""

    moments: Moments
    rows: Rows
    columns: Squares
    across: Lines  # the samples
    down: Lines  # the features
    emphasis: Float[Array, "p 2"]
    brightness: Float[Array, " p"]  # mean² / V: overdispersion adds a multiple of it to the noise

    @classmethod
    def of(
        cls, moments: Moments, values: Array, vectors: Array, rows: Rows, columns: Squares
    ) -> "Leftovers":
        """Set out what `take_leftovers` returns."""
        rows = rows.replace(weights=jnp.where(rows.sizes > 0, rows.weights, 1))
        emphasis, kurtosis = _emphasis(moments), _kurtosis(moments)
        ratios = safe_divide(moments.mean**2, moments.noise_var) * moments.design.noise._discrete
        return cls(
            moments=moments,
            rows=rows,
            columns=columns,
            across=_across(moments, values, rows, emphasis[:, 1], kurtosis),
            down=_down(moments, values, vectors, rows, columns, kurtosis),
            emphasis=emphasis,
            brightness=jnp.minimum(ratios, (ratios * ~find_bright(ratios)).max()),  # or one decides
        )

    def findings(self, used: Bool[Array, " k"], wary: Any) -> Findings:
        """Measure the noise outside the `used` components. `Lines.noise` explains `wary`."""
        moments, rows, across, down = self.moments, self.rows, self.across, self.down
        put_back, emphasis = 1 - used.astype(down.values.dtype), self.emphasis
        masses = matmul(down.shares.T, emphasis) * put_back[:, None]
        by_row = rows.outside.sums + matmul(rows.squares, masses)
        by_row *= safe_divide(moments.count, emphasis.sum(0))[None]
        (as_fell, steady), (lone_rows, _) = jax.vmap(across.noise, (1, None, None))(
            by_row, used, wary
        )
        by_column = self.columns.sums + matmul(down.shares, put_back * down.values)
        by_column, lone_columns = down.noise(by_column, used, wary)

        # A whitened feature's noise is partly that of its missing entries, which is not inflated.
        own = safe_divide(moments.effective_noise, moments.noise)
        inflation = moments.inflation + (by_column - 1) * own
        expected = down.trend(inflation, self.brightness)
        steady, heavy = (across.relative(each / rows.weights) for each in (steady, as_fell))
        sample_noise = across.pooled(steady, jnp.ones_like(steady))

        def rise(of_rows: Float[Array, " n"], of_columns: Float[Array, " p"]) -> Float[Array, ""]:
            unevenness = across.edge_factor(across.relative(of_rows)) - 1
            return down.edge_factor(of_columns) + down.mean(of_columns) * unevenness

        rises = jax.vmap(rise)(
            jnp.stack([sample_noise, as_fell, jnp.where(lone_rows, 1, as_fell)]),
            jnp.stack(
                [down.pooled(inflation, expected), by_column, jnp.where(lone_columns, 1, by_column)]
            ),
        )
        return Findings(
            # A chance count in a rare feature is no reason to equalize, but is weighed down if so.
            sample_noise=jnp.maximum(sample_noise, heavy - 4 * jnp.sqrt(2 / across.length)),
            feature_noise=inflation,
            expected=expected,
            **dict(zip(("rise", "fallen", "bulk"), jax.lax.stop_gradient(rises), strict=True)),
        )


def take_leftovers(
    residuals: Samples, moments: Moments, pairs: Eigenpairs, kept: int
) -> tuple[Float[Array, " k"], Float[Array, "p k"], Rows, Squares]:
    """Take one pass over the data, with the first `kept` pairs."""
    values, vectors = _candidates(moments, pairs, kept)
    rows, columns = residuals.collect_and_sum(_measure, moments, vectors)
    return values, vectors, padded_rows(rows), columns


def _across(moments: Moments, values: Array, rows: Rows, steady: Array, kurtosis: Array) -> Lines:
    shallow = jnp.maximum(safe_divide(1, rows.sizes), 1)
    spread = 2 * (steady**2).sum() + (steady**2 * kurtosis).sum() * shallow
    errors = safe_divide(spread, steady.sum() ** 2 * rows.observed)
    return Lines(
        live=rows.sizes * rows.observed > 0,
        length=jnp.maximum(moments.live.sum(), 1).astype(errors.dtype),
        shares=safe_divide(rows.squares, values[None]),
        values=safe_divide(values, moments.gamma),
        fitted=_shares(rows.weights * rows.sizes),
        errors=jnp.where(errors > 0, errors, 1),
        rounding=safe_divide(rows.outside.rounding[:, 0], moments.gamma),
    )


def _down(
    moments: Moments, values: Array, vectors: Array, rows: Rows, columns: Squares, kurtosis: Array
) -> Lines:
    count = moments.count
    kurtosis *= safe_divide(1, rows.sizes).sum() / count
    summed = in_totals(moments.mean) & (moments.design.sizing == "auto")
    return Lines(
        live=moments.live,
        length=count,
        shares=vectors**2,
        values=values,
        fitted=_shares(moments.effective_noise * summed),
        errors=jnp.where(moments.live, safe_divide(2 + kurtosis, moments.observed * count), 1),
        rounding=columns.rounding,
    )


@partial(compiled, static=2)
def _candidates(moments: Moments, pairs: Eigenpairs, kept: int) -> tuple[Array, Array]:
    """Return the eigenvalues that may be signal, and their vectors; the others are 0."""
    most = jnp.minimum(moments.count, moments.live.sum()) / 2
    above = (pairs.values[:kept] > edge(moments.gamma)) & (jnp.arange(kept) < most)
    return pairs.values[:kept] * above, pairs.vectors[:, :kept] * above[None]


@seldom
def _measure(
    residuals: Residuals, moments: Moments, vectors: Float[Array, "p k"]
) -> tuple[Rows, Squares]:
    counts, whitener, emphasis = residuals.counts, moments.whitener, _emphasis(moments)
    scores = residuals.dot(whitener[:, None] * vectors)
    by_row, by_column = residuals.squares_outside(whitener, scores, vectors, emphasis)
    rows = Rows(
        outside=by_row,
        squares=scores**2,
        observed=safe_divide(counts.observed_dot(emphasis[:, :1])[:, 0], emphasis[:, 0].sum()),
        sizes=counts.sizes,
        weights=counts.weights,
        present=counts.index >= 0,
    )
    return rows, by_column


def _shares(amounts: Float[Array, " m"]) -> Float[Array, " m"]:
    return safe_divide(amounts, amounts.sum())


def _kurtosis(moments: Moments) -> Float[Array, " p"]:
    """Return roughly the excess kurtosis of each feature's noise."""
    rare = safe_divide(moments.design.noise._discrete, moments.noise_var)
    return rare + 6 * safe_divide(jnp.maximum(moments.terms[2], 0), moments.mean**2)


def _emphasis(moments: Moments) -> Float[Array, "p 2"]:
    """Weigh the features of a sample in two ways: alike, and with rare counts played down."""
    steady = 1 / (1 + _kurtosis(moments) / _HEAVY)
    return moments.live[:, None] * jnp.stack([jnp.ones_like(steady), steady], 1)
