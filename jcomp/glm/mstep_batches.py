"""EM for the mixture prior, given the samples' posteriors, and its start by annealing."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.control import scan
from .._base.pytree import PyTree
from ..linalg import einsum, inverse_cholesky, matmul, safe_divide
from .batches import CENTER_STRENGTH, PSEUDOCOUNT, Labels, Mixture
from .priors import mackay_step
from .state import Rows

_SAMPLES_A_CENTER, _CENTERS = 50, (4, 20)
_HELD = 1e8  # the strength of a prior that holds a value at 0
_STAGES = 15, 15, 30, 20  # steps: with a round Σ, with no offsets, of annealing, and plain
_HOTTEST = 2  # times Σ


class Factors(PyTree):
    """The samples' posteriors."""

    covariates: Float[Array, "n c"]
    means: Float[Array, "n k"]
    variances: Float[Array, "n k"]
    weights: Float[Array, " n"]

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Take them from the only cluster."""
        return cls(
            covariates=rows.covariates[:, 0],
            means=rows.factors[:, 0],
            variances=jnp.exp(rows.log_var[:, 0]),
            weights=rows.responsibility[:, 0],
        )


def center_count(samples: int) -> int:
    """Return how many centres so many samples get."""
    return int(np.clip(samples // _SAMPLES_A_CENTER, *_CENTERS))


def seeded(
    mixture: Mixture,
    labels: Labels,
    factors: Factors,
    metric: Float[Array, "k k"],
    chance: Float[Array, ""],
) -> Mixture:
    """Fit the centres with no offsets, from a Σ that is round in the metric. Then anneal.

    Σ is doubled, widened by `chance`, and narrowed again. That is the variance that the labels'
    effects have along any direction in the metric. Groups that lie much farther apart stay apart.
    """
    total, unit = factors.weights.sum(), _inverse(metric)
    covariance = matmul(factors.means.T * factors.weights[None], factors.means) / total
    draws = np.random.default_rng(0).normal(0, 0.5, mixture.centers.shape).astype(unit.dtype)
    centers = matmul(draws, matmul(inverse_cholesky(covariance)[0], covariance))

    def step(state: tuple[Mixture, Array], row: dict) -> tuple[tuple[Mixture, Array], None]:
        now, within = state
        used = jnp.where(row["round"], (metric * within).sum() / len(unit) * unit, within)
        strength = jnp.where(row["held"], np.log(_HELD).item(), mixture.log_strength)
        now = now.replace(
            whitener=inverse_cholesky(
                used * _HOTTEST ** row["heat"] + row["heat"] ** 4 * chance * unit
            )[0],
            log_strength=jnp.where(row["free"], now.log_strength, strength),
            logits=jnp.where(row["held"], 0, now.logits),
        )
        now = improved(now, labels, factors)
        found = _inverse(matmul(now.whitener.T, now.whitener))
        return (now, jnp.where(row["held"] | row["free"], found, within)), None

    stage = np.repeat(np.arange(4), _STAGES)
    heat = np.zeros(len(stage), unit.dtype)
    heat[stage == 2] = np.linspace(1, 0, _STAGES[2])
    rows = {"round": stage == 0, "held": stage < 2, "heat": heat, "free": stage == 3}
    start = mixture.replace(centers=centers, seeded=1 + mixture.seeded)
    return scan(step, (start, covariance), rows)[0][0]


def improved(mixture: Mixture, labels: Labels, factors: Factors) -> Mixture:
    """Take one step of EM, and of MacKay's rule for the offsets' priors."""
    given, strengths = (factors.covariates, factors.means), jnp.exp(mixture.log_strength)
    joint = mixture.joint(labels, factors.covariates, mixture.residuals(*given))
    shares = jax.nn.softmax(joint) * factors.weights[:, None]
    mixture = _with_means(mixture, labels, factors, shares)

    residuals, held = mixture.residuals(*given), strengths * labels.flags[None]
    scatter = einsum("ngj,ngk->jk", shares[..., None] * residuals, residuals)
    scatter += jnp.diag(matmul(factors.weights, factors.variances))
    scatter += CENTER_STRENGTH * matmul(mixture.centers.T, mixture.centers)
    scatter += matmul(mixture.offsets.T * held[:1], mixture.offsets)
    scatter += einsum("gcj,gck->jk", mixture.local * held[None, 1, :, None], mixture.local)
    mixture = mixture.replace(whitener=inverse_cholesky(scatter / factors.weights.sum())[0])

    copies, information = mixture.evidence(labels)
    determined = labels.pooled(copies * information / (information + strengths))
    better = mackay_step(strengths, determined, labels.pooled(mixture.energies(labels)))
    return mixture.replace(
        logits=_logits(mixture, labels, factors, shares),
        log_strength=jnp.log(jnp.clip(better, 1 / _HELD, _HELD)),
    )


def _with_means(
    mixture: Mixture, labels: Labels, factors: Factors, shares: Float[Array, "n g"]
) -> Mixture:
    """Solve for the centres and all the offsets at once, by eliminating each centre's own."""
    design = jnp.pad(factors.covariates, [(0, 0), (1, 0)], constant_values=1)
    both = jnp.concatenate([design, factors.means], 1)
    moments = einsum("ngi,nj->gij", shares[..., None] * design[:, None], both)
    gram, sums = jnp.split(moments, [design.shape[1]], 2)
    strengths, flags = jnp.exp(mixture.log_strength), labels.flags > 0
    ridge = jnp.pad(jnp.where(flags, strengths[1], _HELD), (1, 0), constant_values=CENTER_STRENGTH)
    inverse = _inverse(gram + jnp.diag(ridge)[None])
    left = ridge[None, 1:, None] * inverse[:, 1:]  # what each centre's own terms leave
    shared = matmul(left, gram[..., 1:]).sum(0) + jnp.diag(jnp.where(flags, strengths[0], 1e-3))
    offsets = matmul(_inverse(shared), matmul(left, sums).sum(0))
    own = matmul(inverse, sums - matmul(gram[..., 1:], offsets))
    local = own[:, 1:] * labels.flags[None, :, None]
    return mixture.replace(centers=own[:, 0], offsets=offsets, local=local)


def _logits(
    mixture: Mixture, labels: Labels, factors: Factors, shares: Float[Array, "n g"]
) -> Float[Array, "c g"]:
    """Take a step of iterative scaling, which is exact where each sample has one label."""
    indicators = labels.indicators(factors.covariates)
    prior = jnp.exp(mixture.log_weights(labels, factors.covariates)) * factors.weights[:, None]
    found = matmul(indicators.T, shares) + PSEUDOCOUNT
    expected = matmul(indicators.T, prior)
    expected += PSEUDOCOUNT * shares.shape[1] * jax.nn.softmax(mixture.logits)
    most = jnp.maximum((indicators.sum(1) * (factors.weights > 0)).max().round(), 1)
    logits = mixture.logits + jnp.log(safe_divide(found, expected)) / most
    return (logits - logits.mean(1, keepdims=True)) * labels.flags[:, None]


def _inverse(matrices: Float[Array, "*b i i"]) -> Float[Array, "*b i i"]:
    root, _ = inverse_cholesky(matrices)
    return matmul(root.mT, root)
