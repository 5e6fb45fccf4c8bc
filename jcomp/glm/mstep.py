"""The M-step without poses: variational Bayes, which prunes components.

Each column of loadings has a normal prior with a learned precision, and each loading a normal
posterior. Without that uncertainty, sparse counts are overfitted.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.control import iterate, where
from ..linalg import matmul, safe_divide
from . import mstep_batches, newton, priors, tails
from .batches import Labels
from .elbo import PlainElbo
from .expansion import expansion_step
from .model import Model
from .quasi import information_of, levels_of
from .sizes import level_step
from .state import Expansion, Params, Rows

_WEAK = 1 / 5**2  # the precision of a number's effect, for a standard deviation of it
_STRONGEST = 1e10
_MIXTURE_STEPS = 3  # of its own EM, in a round


def penalty(model: Model, params: Params) -> Float[Array, ""]:
    """Return the loadings' divergence from their prior, plus the other priors' penalties."""
    effects, strengths = params.basis[0, :, 1 : 1 + len(model.groups)], _of_effects(model, params)
    total = _divergences(model, params).sum() + matmul((effects**2).sum(0), strengths) / 2
    if params.log_effect_strength is not None:  # Occam's factor
        total += jnp.log1p(_effect_information(model) / strengths[None]).sum() / 2
    if params.size_prior is not None:
        total += params.size_prior.penalty(information_of(model).sum())
    return (
        total
        if params.mixture is None
        else total + params.mixture.penalty(labels_of(model, params))
    )


def labels_of(model: Model, params: Params) -> Labels:
    """Return the labels, with the spread of their effects."""
    return model._labels.replace(spread=1 / _of_effects(model, params))


def _of_effects(model: Model, params: Params) -> Float[Array, " c"]:
    """Return the precision of each effect's prior, which is learned for labels."""
    learned = _WEAK if params.log_effect_strength is None else jnp.exp(params.log_effect_strength)
    return jnp.where(model._labels.flags > 0, learned, _WEAK).astype(params.basis.dtype)


def _effect_information(model: Model) -> Float[Array, "m c"]:
    return information_of(model)[:, None] * model._labels.squares[None]


def gains(model: Model, params: Params, rows: Rows, statistics: Any) -> Float[Array, " k"]:
    """Return how far the ELBO would fall without each component."""
    factors, log_var = rows.factors[:, 0], rows.log_var[:, 0]
    explained, each = factors**2 * jnp.exp(-log_var) / 2, log_var / 2
    if (mixture := params.mixture) is not None:
        means = mixture.terms(model._labels, rows.covariates[:, 0], factors, log_var)[2]
        each += (jnp.log(mixture.precision)[None] - mixture.precision[None] * means**2) / 2
    if params.log_limit is not None:  # without it, the entries that it explains would be outliers
        shares = information_of(model)[:, None] * params.basis[0, :, rows.known :] ** 2 + 1e-12
        shares /= shares.sum(0, keepdims=True)
        limit = matmul(jnp.exp(params.log_limit), shares) / (shares**2).sum(0)
        explained = tails.softened(explained, limit[None])[0]
    return matmul(rows.responsibility[:, 0], explained + each) - _divergences(model, params)


def _divergences(model: Model, params: Params) -> Float[Array, " k"]:
    assert params.log_strength is not None
    assert params.log_uncertainty is not None
    loadings = params.basis[0, :, 1 + len(model.covariate_center) :]
    relative = params.log_uncertainty[0] + params.log_strength[None]
    each = jnp.exp(params.log_strength)[None] * loadings**2 + jnp.expm1(relative) - relative
    return jnp.where(model.used.reshape(-1, 1), each, 0).sum(0) / 2


def rescaled(params: Params, log_scale: Float[Array, "c k"]) -> Params:
    """Let the prior and the uncertainty follow the factors' scale."""
    assert params.log_strength is not None
    assert params.log_uncertainty is not None
    return params.replace(
        log_uncertainty=params.log_uncertainty - 2 * log_scale[:, None],
        log_strength=params.log_strength + 2 * log_scale[0],
        mixture=params.mixture
        and params.mixture.scaled(jnp.exp(params.mixture.seeded * log_scale[0])),
    )


def propose(
    model: Model, params: Params, rows: Rows, statistics: dict[str, Array], starting: Any
) -> tuple[Params, Params, Expansion]:
    """Return the parameters with their new limits, where a Newton step leads, and an expansion."""
    if params.log_limit is not None:
        limit = tails.lowered(params.log_limit, statistics["roots"], statistics["seen"])
        params = params.replace(log_limit=limit)
    assert params.log_strength is not None
    assert params.log_uncertainty is not None
    basis, known, used = params.basis[0], rows.known, model.used.reshape(-1, 1)
    loadings, log_uncertainty = basis[:, known:], params.log_uncertainty[0]
    curvature = newton.Curvature.of(statistics["curvature"].T, basis.shape[1], loadings.shape[1])
    strength = _relearned(jnp.exp(params.log_strength), loadings, curvature.precision)
    proposed = _with_effect_strength(model, params).replace(log_strength=jnp.log(strength))
    prior = jnp.pad(jnp.concatenate([_of_effects(model, proposed), strength]), (1, 0))[None]
    prior_precision = curvature.prior_precision(prior)
    gradient = statistics["slopes"].T - prior_precision * basis

    # A larger variance raises a feature's rates. The step holds them level, by the intercept.
    tilt = PlainElbo.of(model, params).family._tilt(basis[:, 0])
    lean = safe_divide(tilt, curvature.hessian[:, 0, 0])[:, None]
    gradient = gradient.at[:, known:].add(-gradient[:, :1] * lean * curvature.spread * loadings)
    others = newton.extremes(rows.counted_design[:, 0])
    change, log_new = newton.step(curvature, gradient, log_uncertainty, prior + ~used, others)
    target = basis + change
    raised = curvature.spread * (target[:, known:] ** 2 - loadings**2)
    raised += curvature.precision * (jnp.exp(log_new) - jnp.exp(log_uncertainty))
    target = target.at[:, 0].add(-(lean * raised).sum(1) / 2)

    proposed = proposed.replace(
        basis=target[None], log_uncertainty=jnp.where(used, log_new, log_uncertainty)[None]
    )
    proposed, level = _with_sizes(model, proposed, rows, prior_precision * used)

    loadings = proposed.basis[0, :, known:]
    cross = matmul(loadings.T, prior_precision * proposed.basis[0])[None]
    energy = matmul(loadings.T**2, prior_precision)[None]
    expansion = expansion_step(rows, cross, energy, 0 * strength[None], jnp.ones_like(prior[0]))
    if (mixture := params.mixture) is not None:  # once seeded, it learns the factors' mixing
        labels, factors = labels_of(model, proposed), mstep_batches.Factors.of(rows)
        better = iterate(
            lambda x: mstep_batches.improved(x, labels, factors), mixture, _MIXTURE_STEPS
        )
        proposed = proposed.replace(mixture=where(mixture.seeded > 0, better, mixture))
        expansion = expansion.replace(mixing=(1 - mixture.seeded) * expansion.mixing)
    return params, proposed, expansion.replace(level=level)


def _with_sizes(
    model: Model, params: Params, rows: Rows, basis_precision: Float[Array, "m j"]
) -> tuple[Params, Float[Array, " j"] | None]:
    """Learn the sizes' prior, and give the basis what it can explain of them, with their mean."""
    if (prior := params.size_prior) is None:
        return params, None
    assert rows.log_size_var is not None
    design, weights, basis = rows.design[:, 0], rows.responsibility[:, 0], params.basis[0]
    logs, log_var = rows.log_size[:, 0], rows.log_size_var[:, 0]
    precision, residuals = prior.terms(logs, log_var)[1], logs - prior.mean
    level = level_step(design, residuals, weights * precision, basis, basis_precision)
    residuals -= matmul(design, level)
    prior = prior.relearned(residuals, log_var, precision, weights, information_of(model).sum())
    whole = residuals + prior.mean + matmul(design, levels_of(model, basis + level[None]))
    mean = jax.nn.logsumexp(jnp.where(weights > 0, whole, 0), b=weights / weights.sum())
    level = level.at[0].add(mean)
    basis += level[None] * model.used.reshape(-1, 1)
    return params.replace(
        basis=basis[None], size_prior=prior.replace(mean=prior.mean - mean)
    ), level


def _with_effect_strength(model: Model, params: Params) -> Params:
    """Take a step of MacKay's rule for each covariate's labels together."""
    if params.log_effect_strength is None:
        return params
    labels, information = model._labels, _effect_information(model)
    strength, effects = _of_effects(model, params), params.basis[0, :, 1 : 1 + len(model.groups)]
    determined = labels.pooled((information / (information + strength[None])).sum(0))
    if (mixture := params.mixture) is not None:  # whose priors follow the effects' spread
        expected = jnp.exp(mixture.log_strength) * mixture.evidence(labels)[0]
        determined += mixture.seeded * expected.sum(0) / strength
    better = priors.mackay_step(strength, determined, labels.pooled((effects**2).sum(0)))
    return params.replace(
        log_effect_strength=jnp.log(jnp.minimum(better, _STRONGEST)) * labels.flags
    )


def _relearned(
    strength: Float[Array, " k"], loadings: Float[Array, "m k"], precision: Float[Array, "m k"]
) -> Float[Array, " k"]:
    """Return each column's prior precision after one step of MacKay's rule."""
    determined = (precision / (precision + strength[None])).sum(0)
    return jnp.minimum(priors.mackay_step(strength, determined, (loadings**2).sum(0)), _STRONGEST)
