"""Each sample's size: a factor that raises all its log rates alike, under a prior that is learned.

Where the samples are all of one size, that prior narrows until sizes cost the fit nothing.
"""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._counts import Counts, in_totals
from ..linalg import matmul, safe_divide, solve_spd
from .priors import mackay_step
from .tails import LIMIT, softened


class SizePrior(PyTree):
    """A normal prior on the logarithm of the size, with heavy tails.

    Attributes:
        mean: Its mean.
        log_var: The logarithm of its variance.
    """

    mean: Float[Array, "..."]
    log_var: Float[Array, "..."]

    @classmethod
    def broad(cls, like: Array) -> Self:
        """Return the prior from which a fit starts."""
        return cls(mean=jnp.zeros((), like.dtype), log_var=jnp.zeros((), like.dtype))

    def terms(self, log_size: Array, log_var: Array) -> tuple[Array, Array]:
        """Return each normal posterior's divergence from the prior, and the precision it meets."""
        precision = jnp.exp(-self.log_var)
        squares = (log_size - self.mean) ** 2 + jnp.exp(log_var)
        cost, weight, _ = softened(precision * squares / 2, LIMIT)
        return cost - (1 + log_var - self.log_var) / 2, weight * precision

    def penalty(self, information: Float[Array, ""]) -> Float[Array, ""]:
        """Return the cost of one more sample, as far off as noise alone would put it."""
        return (jnp.exp(-self.log_var) / information + self.log_var) / 2

    def relearned(
        self,
        residuals: Float[Array, " n"],
        log_var: Float[Array, " n"],
        precision: Float[Array, " n"],
        weights: Float[Array, " n"],
        information: Float[Array, ""],
    ) -> Self:
        """Take a step of MacKay's rule. `information` is an average sample's about its log size."""
        determined = 1 + matmul(weights, jnp.maximum(1 - precision * jnp.exp(log_var), 0))
        energy = jnp.exp(self.log_var) * matmul(weights * precision, residuals**2)
        strength = mackay_step(jnp.exp(-self.log_var), determined, energy + 1 / information)
        return self.replace(log_var=-jnp.log(strength))


def level_step(
    design: Float[Array, "n j"],
    residuals: Float[Array, " n"],
    precision: Float[Array, " n"],
    basis: Float[Array, "m j"],
    basis_precision: Float[Array, "m j"],
) -> Float[Array, " j"]:
    """Return what to add to each column of the basis, and to take from the log sizes.

    That changes no rate, so the two priors decide it.
    """
    weighted = design.T * precision[None]
    gram = matmul(weighted, design) + jnp.diag(basis_precision.sum(0))
    gram += jnp.diag(jnp.finfo(gram.dtype).eps ** 0.5 * jnp.diagonal(gram))
    return solve_spd(gram, matmul(weighted, residuals) - (basis_precision * basis).sum(0))


def with_initial_sizes(counts: Counts, mean: Float[Array, " p"]) -> Counts:
    """Set each size to about the sample's total over the mean's, from where it is to be solved.

    A sample with no counts gets the size 0, unless an average one might well have none.
    """
    ordinary = in_totals(mean).astype(mean.dtype)[:, None]
    totals = jnp.maximum(counts.values.dot(ordinary)[:, 0], 0)
    expected = counts.observed_dot(ordinary * mean[:, None])[:, 0]
    present = (totals > 0) | (expected < LIMIT) & (expected > 0)
    sizes = counts.counted * present * safe_divide(totals + 1, expected + 1)
    return counts.replace(sizes=sizes, weights=counts.weights * (sizes > 0))
