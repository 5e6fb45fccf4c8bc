"""The factors' prior where samples have labels: a mixture whose centres the batches share.

A batch's effect and a difference in its composition both move its mean. So each label has weights
of its own for the centres, an offset for all of them, and a smaller offset for each. A centre that
a batch lacks says nothing of its offset. Numbers have only an offset. The scores are the factors
less the offsets. With c the centred covariates and g the centre,

    g ~ softmax(labels · logits)       y | g ~ N(centre_g + c · (offsets + local_g), Σ)

The centres and both kinds of offset have normal priors with a multiple of Σ for their covariance.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.pytree import PyTree, static
from ..linalg import einsum, inverse_cholesky, matmul, safe_divide

CENTER_STRENGTH = 0.05  # samples, which each centre's prior is worth
PSEUDOCOUNT = 0.5  # of each label in each centre
_FIRST_STRENGTHS = 1.0, 50.0


class Labels(PyTree):
    """What the design's covariates are."""

    groups: tuple[int, ...] = static()  # as in `Model`
    shares: Float[Array, " c"]  # the covariates' mean
    count: Any  # of the samples
    spread: Any = 0.0  # while fitting, the variance of each label's effects on the features

    @property
    def flags(self) -> Float[Array, " c"]:
        """1 for a label, and 0 for a number."""
        return jnp.asarray(np.array(self.groups) > 0, self.shares.dtype)

    @property
    def squares(self) -> Float[Array, " c"]:
        """The sum of squares of each label's centred column; 0 for a number."""
        return self.count * self.flags * self.shares * (1 - self.shares)

    def indicators(self, covariates: Float[Array, "n c"]) -> Float[Array, "n c"]:
        """Undo the labels' centring, and blank the numbers."""
        return (covariates + self.shares[None]) * self.flags[None]

    def pooled(self, values: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
        """Give each column the sum over its covariate's columns."""
        return matmul(values, np.equal.outer(self.groups, self.groups).astype(values.dtype))


class Mixture(PyTree):
    """The prior on the factors, for k factors, g centres and c covariates.

    Attributes:
        centers: `(g, k)`.
        offsets: `(c, k)`: for a unit of each standardized covariate.
        local: `(g, c, k)`: what each centre adds to those.
        logits: `(c, g)`: what each label adds to the logarithm of each centre's weight.
        whitener: `(k, k)`: the lower triangular T with Σ⁻¹ = TᵀT.
        log_strength: `(2, c)`: of the priors on the offsets and on the local ones, in samples.
        seeded: 0 while a fit's start holds it at N(0, I), and then 1.
    """

    centers: Float[Array, "..."]
    offsets: Float[Array, "..."]
    local: Float[Array, "..."]
    logits: Float[Array, "..."]
    whitener: Float[Array, "..."]
    log_strength: Float[Array, "..."]
    seeded: Float[Array, "..."]

    @classmethod
    def standard(cls, centers: int, covariates: int, rank: int, dtype: Any) -> Self:
        """Return N(0, I) as a mixture."""
        return cls(
            centers=jnp.zeros((centers, rank), dtype),
            offsets=jnp.zeros((covariates, rank), dtype),
            local=jnp.zeros((centers, covariates, rank), dtype),
            logits=jnp.zeros((covariates, centers), dtype),
            whitener=jnp.eye(rank, dtype=dtype),
            log_strength=jnp.log(jnp.array([[x] * covariates for x in _FIRST_STRENGTHS], dtype)),
            seeded=jnp.zeros((), dtype),
        )

    @property
    def precision(self) -> Float[Array, " k"]:
        """The diagonal of Σ⁻¹."""
        return (self.whitener**2).sum(0)

    def log_weights(self, labels: Labels, covariates: Float[Array, "n c"]) -> Float[Array, "n g"]:
        """Return the logarithm of each centre's prior probability."""
        return jax.nn.log_softmax(matmul(labels.indicators(covariates), self.logits))

    def shifts(self, covariates: Float[Array, "n c"]) -> Float[Array, "n g k"]:
        """Return both offsets together, for each sample and centre."""
        return einsum("nc,gck->ngk", covariates, self.offsets[None] + self.local)

    def residuals(
        self, covariates: Float[Array, "n c"], factors: Float[Array, "n k"]
    ) -> Float[Array, "n g k"]:
        """Return the factors less their mean in each centre."""
        return factors[:, None] - self.centers[None] - self.shifts(covariates)

    def joint(
        self, labels: Labels, covariates: Float[Array, "n c"], residuals: Float[Array, "n g k"]
    ) -> Float[Array, "n g"]:
        """Return the logarithm of each centre's weight times its density, less a constant."""
        distances = (matmul(residuals, self.whitener.T) ** 2).sum(-1)
        return self.log_weights(labels, covariates) - distances / 2

    def terms(
        self, labels: Labels, covariates: Array, factors: Array, log_var: Array
    ) -> tuple[Float[Array, " n"], Float[Array, "n k"], Float[Array, "n k"]]:
        """Return each posterior's divergence from the prior, its gradient, and the prior's mean.

        The mean is over the centres' posterior, which is the best one for these factors.
        """
        residuals = self.residuals(covariates, factors)
        joint = self.joint(labels, covariates, residuals)
        residual = (jax.nn.softmax(joint)[..., None] * residuals).sum(1)
        spread = (self.precision[None] * jnp.exp(log_var) - log_var - 1).sum(1) / 2
        volume = jnp.log(abs(jnp.diagonal(self.whitener))).sum()
        gradient = matmul(matmul(residual, self.whitener.T), self.whitener)
        return spread - volume - jax.nn.logsumexp(joint, 1), gradient, factors - residual

    def corrected(
        self, labels: Labels, covariates: Float[Array, "n c"], factors: Float[Array, "n k"]
    ) -> Float[Array, "n k"]:
        """Return the factors less their offsets."""
        joint = self.joint(labels, covariates, self.residuals(covariates, factors))
        return factors - (jax.nn.softmax(joint)[..., None] * self.shifts(covariates)).sum(1)

    def draw(
        self, labels: Labels, covariates: Array, normal: Float[Array, "n k"], key: Array
    ) -> Float[Array, "n k"]:
        """Turn standard normal numbers into factors."""
        center = jax.random.categorical(key, self.log_weights(labels, covariates))
        means = -self.residuals(covariates, 0 * normal)[jnp.arange(len(normal)), center]
        return means + matmul(normal, inverse_cholesky(matmul(self.whitener.T, self.whitener))[0])

    def penalty(self, labels: Labels) -> Float[Array, ""]:
        """Return what the mixture's own priors cost, with Occam's factor for the offsets."""
        strengths, (copies, information) = jnp.exp(self.log_strength), self.evidence(labels)
        energy = (strengths * self.energies(labels)).sum()
        energy += CENTER_STRENGTH * (matmul(self.centers, self.whitener.T) ** 2).sum()
        occam = copies * jnp.log1p(information / strengths)
        counted = PSEUDOCOUNT * matmul(labels.flags, jax.nn.log_softmax(self.logits)).sum()
        return self.seeded * ((energy + occam.sum()) / 2 - counted)

    def broadened(self) -> Self:
        """Return N(0, I) about the offsets, which covers all the centres."""
        blank = {name: 0 * getattr(self, name) for name in ("centers", "local")}
        return self.replace(**blank, whitener=jnp.eye(len(self.whitener), dtype=self.logits.dtype))

    def recentered(self, change: Float[Array, " c"]) -> Self:
        """Return the same prior for covariates whose mean has changed by this."""
        return self.replace(centers=self.centers + self.shifts(change[None])[0])

    def scaled(self, scales: Float[Array, " k"]) -> Self:
        """Return the prior on the factors times these."""
        return self.replace(
            centers=self.centers * scales[None],
            offsets=self.offsets * scales[None],
            local=self.local * scales[None, None],
            whitener=self.whitener / scales[None],
        )

    def subset(self, kept: Any) -> Self:
        """Return the prior on some of the factors. The others must be independent of them."""
        cut = {name: getattr(self, name)[..., kept] for name in ("centers", "offsets", "local")}
        return self.replace(**cut, whitener=self.whitener[kept][:, kept])

    def evidence(self, labels: Labels) -> tuple[Any, Float[Array, "2 c"]]:
        """Return how many values each kind of offset has for a label, and each one's samples."""
        centers = np.array([[1], [len(self.centers)]], self.centers.dtype)
        return len(self.whitener) * centers, labels.squares[None] / centers

    def energies(self, labels: Labels) -> Float[Array, "2 c"]:
        """Return the squares of both kinds of offset in units of Σ, and one more label's.

        Those are as large as the effects, so that the prior vanishes only where they do.
        """
        white = (matmul(each, self.whitener.T) for each in (self.offsets[None], self.local))
        extra = (
            safe_divide(labels.spread, labels.pooled(labels.flags))[None] * self.evidence(labels)[0]
        )
        return (jnp.stack([(each**2).sum((0, 2)) for each in white]) + extra) * labels.flags[None]
