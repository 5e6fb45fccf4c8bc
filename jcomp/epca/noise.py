"""The residual noise of each sample and each feature, and its effect on the edge.

The *lines* of the whitened data are its columns or else its rows. Their noise is in units where the
family's is 1.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.compiling import compiled, seldom
from .._base.control import iterate
from .._base.pytree import PyTree
from .._counts import in_totals
from .._counts.moments import FeatureMoments
from .._counts.residuals import Residuals, Squares
from .._data import Samples
from ..linalg import Eigenpairs, matmul, safe_divide
from .bright import find_bright
from .gaps import displaced
from .shrinkage import edge

_LONE = 0.4  # of a component's eigenvalue: a line that could make this much has made it
_ALONE = 0.7  # of a line within the components; each of two like lines would have half
_RESOLVED = 1e-4  # the least share of a line that is known to lie outside the components
_FARTHEST = 5.0  # standard errors by which pooling may lower a line's noise
_GRID = np.r_[np.linspace(0.02, 0.9, 24), 1 - np.geomspace(0.08, 1e-3, 8)].astype(np.float32)
_HEAVY = 20  # the kurtosis from which a feature's squares are too erratic to count in full


class Lines(PyTree):
    """The columns or the rows, and their parts in the top components."""

    counts: Float[Array, " m"]  # how many like lines each stands for; 0 if it does not count
    length: Float[Array, ""]  # of a line
    shares: Float[Array, "m k"]  # the squares of the components' unit vectors
    values: Float[Array, " k"]  # their eigenvalues
    fitted: Float[Array, " m"]  # the share of a line that the mean or the sizes have taken up
    errors: Float[Array, " m"]  # the variance of a line's measured noise, where that is 1
    rounding: Float[Array, " m"]  # the most that rounding may have done to it

    @property
    def live(self) -> Bool[Array, " m"]:
        """Which lines count."""
        return self.counts > 0

    def total(self, values: Float[Array, " m"]) -> Float[Array, ""]:
        """Add up over the lines that count."""
        return jnp.where(self.live, self.counts * values, 0).sum()

    @property
    def ratio(self) -> Float[Array, ""]:
        """The number of lines over their length."""
        return self.counts.sum() / self.length

    def mean(self, values: Float[Array, " m"]) -> Float[Array, ""]:
        """Average over the lines that count."""
        return self.total(values) / jnp.maximum(self.counts.sum(), 1)

    def relative(self, values: Float[Array, " m"]) -> Float[Array, " m"]:
        """Divide by the average, with outlying lines capped."""
        typical = jnp.exp(self.mean(jnp.log(jnp.maximum(values, 0.1))))
        return safe_divide(values, self.mean(jnp.minimum(values, 10 * typical)))

    @property
    def shared(self) -> Bool[Array, " k"]:
        """Which components are more than the work of single lines."""
        alone = self.shares.sum(1) > _ALONE
        return matmul(alone * self.counts, self.shares) < 0.5

    def noise(
        self, left: Float[Array, " m"], used: Bool[Array, " k"], conservative: Any
    ) -> tuple[Float[Array, " m"], Bool[Array, " m"]]:
        """Return lines' noise, given what the `used` components have `left`; and the lone.

        The noise is what is left, over the share of the dimensions that it lies in. But a *lone*
        line makes a component of its own, and then has nothing left. Its noise is the variance that
        the other lines cannot predict: the inverse of its entry in the precision matrix.

        The second is a little too high for a line with much signal, but does not depend on how the
        line was weighted. If `conservative`, all lines use it, so that the weights converge.
        """
        inverses = safe_divide(used, self.values)
        leverage, inverse = matmul(self.shares, jnp.stack([used, inverses], 1)).T
        outside = jnp.maximum(1 - self.fitted - leverage, _RESOLVED)
        plain = outside * (1 + self.ratio * leverage)  # what unit noise would leave
        left = jnp.maximum(jnp.clip(plain, left - self.rounding, left + self.rounding), 0)
        usual = 1 - (used - inverses).sum() / jnp.maximum(self.counts.sum(), 1)
        # The others' noise tilts a line's own component, which is no sign that they predict it.
        own = jnp.maximum(outside - _RESOLVED - self.ratio * inverse, 0)
        rest = own**2 / jnp.maximum(left, 1e-3 * outside)
        unpredicted = usual / jnp.maximum(inverse + rest, 1e-30)
        lone = (unpredicted + self.ratio) * inverse > _LONE * leverage
        noise = jnp.where(lone | conservative, unpredicted, left / outside)
        return noise / (1 - used.sum() / self.length), lone

    def edge_factor(self, noise: Float[Array, " m"]) -> Float[Array, ""]:
        """Return the largest eigenvalue of noise with these variances, over that for unit ones.

        By Silverstein's equation it is the least value of 1/x + ratio · mean(t / (1 − t x)).
        """
        noise = jnp.where(self.live, noise, 0)
        x = _GRID / jnp.maximum(noise.max(), 1e-6)
        terms = ((self.counts * noise)[None] / (1 - noise[None] * x[:, None])).sum(1) / self.length
        return (1 / x + terms).min() / (1 + jnp.sqrt(self.ratio)) ** 2

    def trend(self, noise: Float[Array, " m"], along: Float[Array, " m"]) -> Float[Array, " m"]:
        """Fit noise = a + b · along, robustly."""
        along = safe_divide(along, self.mean(along))

        def improve(fitted: Float[Array, " m"]) -> Float[Array, " m"]:
            precision = self.counts / (fitted**2 * (self.errors + 0.01))
            capped = jnp.minimum(noise, fitted * (2 + 4 * jnp.sqrt(self.errors)))
            shares = safe_divide(precision, precision.sum())
            centered = along - (shares * along).sum()
            slope = (shares * centered * capped).sum() / ((shares * centered**2).sum() + 1e-3)
            return jnp.maximum((shares * capped).sum() + slope * centered, 0.25)

        return iterate(improve, jnp.ones_like(noise), 8)

    def pooled(self, noise: Float[Array, " m"], expected: Array) -> Float[Array, " m"]:
        """Shrink estimates toward their expected values, by empirical Bayes."""
        errors, excess = self.errors, safe_divide(noise, expected) - 1
        precision = self.counts / (errors + 0.01) ** 2
        spread = safe_divide((precision * (excess**2 - errors)).sum(), precision.sum())
        drawn = excess * jnp.maximum(spread, 0) / (jnp.maximum(spread, 0) + errors)
        drawn = jnp.maximum(drawn, excess - _FARTHEST * jnp.sqrt(errors))
        return expected * jnp.where(self.live, jnp.maximum(1 + drawn, 0.1), 1)


class NoiseProfile(PyTree):
    """The noise, over the family's, if certain components are taken for signal."""

    sample_noise: Float[Array, " n"]  # relative to the other samples'
    feature_noise: Float[Array, " p"]  # as measured, with its sampling error
    expected: Float[Array, " p"]  # of a feature with that mean
    rise: Float[Array, ""]  # of the edge, were the data whitened by the family alone
    measured_rise: Float[Array, ""]  # of the edge as it is whitened now, by the measured noise
    bulk: Float[Array, ""]  # the same, without the lines that make components of their own


class RowSums(PyTree):
    """What is known of each sample."""

    outside: Squares  # of the components, under each emphasis
    squares: Float[Array, "n k"]  # of its scores
    observed: Float[Array, " n"]  # the share of its entries
    shown: Float[Array, " n"]  # the share of its signal, which is 1 if that is imputed
    displaced: Float[Array, " n"]  # the variance that its gaps move out of the components
    sizes: Float[Array, " n"]
    weights: Float[Array, " n"]
    precisions: Float[Array, " n"]


class ResidualSquares(PyTree):
    """The whitened data's squares along the components that may be signal, and outside them."""

    moments: FeatureMoments
    rows: RowSums
    columns: Squares
    across: Lines  # the samples
    down: Lines  # the features
    emphasis: Float[Array, "p 2"]
    brightness: Float[Array, " p"]  # mean² / V: overdispersion adds a multiple of it to the noise

    @classmethod
    def of(
        cls, moments: FeatureMoments, values: Array, vectors: Array, rows: RowSums, columns: Squares
    ) -> "ResidualSquares":
        """Set out what `residual_squares` returns."""
        rows = rows.replace(precisions=jnp.where(rows.sizes > 0, rows.precisions, 1))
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

    def profile(self, used: Bool[Array, " k"], conservative: Any) -> NoiseProfile:
        """Measure the noise outside the `used` components, as `Lines.noise` does."""
        moments, rows, across, down = self.moments, self.rows, self.across, self.down
        put_back, emphasis = 1 - used.astype(down.values.dtype), self.emphasis
        masses = matmul(down.shares.T, emphasis) * put_back[:, None]
        by_row = rows.outside.sums + matmul(rows.squares, masses)
        by_row *= safe_divide(moments.count, emphasis.sum(0))[None]
        (measured, steady), (lone_rows, _) = jax.vmap(across.noise, (1, None, None))(
            by_row, used, conservative
        )
        by_column = self.columns.sums + matmul(down.shares, put_back * down.values)
        by_column, lone_columns = down.noise(by_column, used, conservative)

        # A whitened feature's noise is partly that of its missing entries, which is not inflated.
        own = safe_divide(moments.effective_noise, moments.noise)
        own *= jnp.where(moments.imputed, moments.observed, 1)
        inflation = moments.inflation + (by_column - 1) * own
        expected = down.trend(inflation, self.brightness)
        steady, heavy = (across.relative(each / rows.precisions) for each in (steady, measured))
        sample_noise = across.pooled(steady, jnp.ones_like(steady))

        def rise(of_rows: Float[Array, " n"], of_columns: Float[Array, " p"]) -> Float[Array, ""]:
            unevenness = across.edge_factor(across.relative(of_rows)) - 1
            return down.edge_factor(of_columns) + down.mean(of_columns) * unevenness

        rises = jax.vmap(rise)(
            jnp.stack([sample_noise, measured, jnp.where(lone_rows, 1, measured)]),
            jnp.stack(
                [down.pooled(inflation, expected), by_column, jnp.where(lone_columns, 1, by_column)]
            ),
        )
        return NoiseProfile(
            # A chance count in a rare feature is no reason to equalize, but is weighed down if so.
            sample_noise=jnp.maximum(sample_noise, heavy - 4 * jnp.sqrt(2 / across.length)),
            feature_noise=inflation,
            expected=expected,
            **dict(
                zip(("rise", "measured_rise", "bulk"), jax.lax.stop_gradient(rises), strict=True)
            ),
        )


def residual_squares(
    residuals: Samples, moments: FeatureMoments, pairs: Eigenpairs, kept: int
) -> tuple[Float[Array, " k"], Float[Array, "p k"], RowSums, Squares]:
    """Take one pass over the data, with the first `kept` pairs."""
    values, vectors = _candidates(moments, pairs, kept)
    rows, columns = residuals.collect_and_sum(_measure, moments, values, vectors, padded=True)
    return values, vectors, rows, columns


def _across(
    moments: FeatureMoments, values: Array, rows: RowSums, steady: Array, kurtosis: Array
) -> Lines:
    shallow, exposure = jnp.maximum(safe_divide(1, rows.sizes), 1), rows.precisions * rows.sizes
    spread = 2 * (steady**2).sum() + (steady**2 * kurtosis).sum() * shallow
    errors = safe_divide(spread, steady.sum() ** 2 * rows.observed)
    return Lines(
        counts=rows.weights * (rows.observed > 0),
        length=jnp.maximum(moments.live.sum(), 1).astype(errors.dtype),
        shares=safe_divide(rows.squares, values[None]),
        values=safe_divide(values, moments.gamma),
        fitted=safe_divide(exposure, matmul(rows.weights, exposure)),
        errors=jnp.where(errors > 0, errors, 1),
        rounding=safe_divide(rows.outside.rounding[:, 0], moments.gamma),
    )


def _down(
    moments: FeatureMoments,
    values: Array,
    vectors: Array,
    rows: RowSums,
    columns: Squares,
    kurtosis: Array,
) -> Lines:
    count = moments.count
    kurtosis *= safe_divide(rows.weights, rows.sizes).sum() / count
    summed = in_totals(moments.mean) & (moments.design.sizing == "auto")
    return Lines(
        counts=moments.live.astype(count.dtype),
        length=count,
        shares=vectors**2,
        values=values,
        fitted=_shares(moments.effective_noise * summed),
        errors=jnp.where(moments.live, safe_divide(2 + kurtosis, moments.observed * count), 1),
        rounding=columns.rounding,
    )


@partial(compiled, static=2)
def _candidates(moments: FeatureMoments, pairs: Eigenpairs, kept: int) -> tuple[Array, Array]:
    """Return the eigenvalues that may be signal, and their vectors; the others are 0."""
    most = jnp.minimum(moments.count, moments.live.sum()) / 2
    above = (pairs.values[:kept] > edge(moments.gamma)) & (jnp.arange(kept) < most)
    return pairs.values[:kept] * above, pairs.vectors[:, :kept] * above[None]


@seldom
def _measure(
    residuals: Residuals, moments: FeatureMoments, values: Array, vectors: Array
) -> tuple[RowSums, Squares]:
    counts, whitener, emphasis = residuals.counts, moments.whitener, _emphasis(moments)
    scores = residuals.dot(whitener[:, None] * vectors)
    by_row, by_column = residuals.squares_outside(whitener, scores, vectors, emphasis)
    weights, shares = counts.weights[:, None], safe_divide(emphasis, emphasis.sum(0)[None])
    lacking = 0 * counts.sizes if counts.missing is None else counts.missing.dot(shares)[:, 0]
    # Where the signal is imputed, a sample's noise is that of each entry that it has.
    entries = counts.observed_dot(safe_divide(shares, moments.observed[:, None]))
    entries = jnp.where(moments.imputed, entries, 1)
    rows = RowSums(
        outside=jax.tree.map(lambda sums: safe_divide(sums, weights * entries), by_row),
        squares=safe_divide(scores**2, weights),
        observed=counts.observed_dot(shares[:, :1])[:, 0],
        shown=1 - ~moments.imputed * lacking,
        displaced=displaced(counts, moments, values, vectors),
        sizes=counts.sizes,
        weights=counts.weights,
        precisions=counts.precisions,
    )
    return rows, by_column


def _shares(amounts: Float[Array, " m"]) -> Float[Array, " m"]:
    return safe_divide(amounts, amounts.sum())


def _kurtosis(moments: FeatureMoments) -> Float[Array, " p"]:
    """Return roughly the excess kurtosis of each feature's noise."""
    rare = safe_divide(moments.design.noise._discrete, moments.noise_var)
    return rare + 6 * safe_divide(jnp.maximum(moments.terms[2], 0), moments.mean**2)


def _emphasis(moments: FeatureMoments) -> Float[Array, "p 2"]:
    """Weigh the features of a sample in two ways: alike, and with rare counts played down."""
    steady = 1 / (1 + _kurtosis(moments) / _HEAVY)
    return moments.live[:, None] * jnp.stack([jnp.ones_like(steady), steady], 1)
