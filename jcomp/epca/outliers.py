"""Single entries, such as cosmic rays, that are far above what the components predict."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.control import scan, unless_idle
from .._base.pytree import PyTree, static
from .._counts import Counts, sized_by_total, sized_relative
from .._counts.residuals import Residuals
from ..linalg import Matrix, safe_divide, safe_sqrt, solve_spd
from .gaps import gram_in_gaps

_SHADOW = 0.2  # of a sample's worst entry: what is smaller may be an echo of it
_RIDGE = 1e-4  # for a component that lies wholly in a sample's gaps


class OutlierTest(PyTree):
    """A robust fit, against which entries are tested."""

    mean: Float[Array, " p"]
    vectors: Float[Array, "p k"]  # orthonormal after whitening, or 0
    whitening_var: Float[Array, " p"]
    terms: Float[Array, "3 p"]  # an entry's variance is a + b s + c s², at s times the mean
    limit: Float[Array, ""]  # in deviations of the noise
    size_reference: Float[Array, ""]
    automatic: bool = static()  # whether a sample's size is its total
    discrete: bool = static()


def limit_for(samples: Float[Array, ""], features: Array) -> Float[Array, ""]:
    """Return the limit: an entry of (n p)^¼ deviations makes a component by itself."""
    return jnp.maximum(0.7 * (samples * features) ** 0.25, 10)


def excesses(counts: Counts, test: OutlierTest) -> Matrix:
    """Return how far each outlier lies above its prediction, in deviations, and 0 elsewhere."""
    counts, test = jax.lax.stop_gradient((counts, test))

    def judge(found: Matrix, shadow: Array) -> Matrix:
        scores = _scores(counts, without(counts, found), test)
        least = jnp.maximum(test.limit, shadow * scores.row_max())
        return scores.map_at(lambda z, rows, _: jnp.where(z >= least[rows], z, 0))

    def one_round(found: Matrix, shadow: Array) -> tuple[Matrix, None]:
        needed = (shadow > 0) | found.entries.any()
        return unless_idle(needed, lambda: judge(found, shadow), lambda: found), None

    # An outlier bends its own sample's prediction, so the worst go first.
    nothing = counts.values.map(jnp.zeros_like)
    return scan(one_round, nothing, jnp.array([_SHADOW, 0], test.mean.dtype))[0]


def without(counts: Counts, outliers: Matrix) -> Counts:
    """Mark outliers as missing."""
    marks = outliers.flags(lambda z: z > 0)
    return counts.replace(
        values=counts.values.combine(marks, lambda y, marked: jnp.where(marked, 0, y)),
        missing=marks if counts.missing is None else counts.missing.combine(marks, jnp.add),
    )


def _scores(counts: Counts, trusted: Counts, test: OutlierTest) -> Matrix:
    """Return each entry's excess over the trusted ones' prediction, in deviations; 0 if small."""
    if test.automatic:
        trusted = sized_by_total(trusted, test.mean)
    else:
        trusted = sized_relative(trusted, test.size_reference)
    sizes, deviation = trusted.sizes, safe_sqrt(test.whitening_var)[:, None]
    residuals = Residuals.of(trusted.unweighted, test.mean, large=False)
    factors = residuals.dot(safe_divide(test.vectors, deviation)) * safe_sqrt(sizes)[:, None]
    if (missing := counts.missing) is not None:
        regressed = partial(_on_observed, factors, missing, test.vectors)
        factors = unless_idle(missing.entries.any(), regressed, lambda: factors)

    loadings = deviation * test.vectors
    reach, spread = (jnp.linalg.norm(each, axis=1) for each in (factors, loadings))

    def noise(level: Array, terms: Array, columns: Array) -> Array:
        a, b, c = (term[columns] for term in terms)
        return jnp.maximum(a + level * (b + level * c), 0) + test.discrete  # a count at least

    def suspect(y: Array, rows: Array, columns: Array) -> Array:
        """Tell the entries that could pass the limit, whatever their prediction."""
        most = y - sizes[rows] * test.mean[columns] + reach[rows] * spread[columns]
        least = noise(sizes[rows], test.terms * (test.terms >= 0).all(0)[None], columns)
        return (y != 0) & (sizes[rows] > 0) & (most >= test.limit * jnp.sqrt(least))

    def score(y: Array, rows: Array, columns: Array, signal: Array) -> Array:
        mean = test.mean[columns]
        level = sizes[rows] + jnp.maximum(safe_divide(signal, mean), 0)
        variance = noise(level, test.terms, columns)
        return safe_divide(y - sizes[rows] * mean - signal, safe_sqrt(variance))

    return counts.values.map_product(score, factors, loadings, suspect)


def _on_observed(projections: Array, missing: Matrix, vectors: Array) -> Float[Array, "n k"]:
    """Turn projections on orthonormal vectors into a regression on a sample's observed entries."""
    whole = (1 + _RIDGE) * jnp.eye(vectors.shape[1], dtype=vectors.dtype)
    return solve_spd(whole[None] - gram_in_gaps(missing, vectors, vectors), projections)
