"""The features' side of a model without poses: variational Bayes, which prunes components.

Each column of loadings has a normal prior with a learned precision, and each loading a normal
posterior. Without that uncertainty, sparse counts are overfitted.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..linalg import matmul, safe_divide
from . import newton, priors
from .elbo import PlainElbo
from .expansion import expansion_step
from .model import Model
from .state import Expansion, Params, Rows

_EFFECT_PRECISION = 1 / 5**2  # enough for a feature that one label never shows
_STRONGEST = 1e10


def penalty(model: Model, params: Params) -> Float[Array, ""]:
    """Return the loadings' divergence from their prior, and the effects' weak penalty."""
    effects = params.basis[..., 1 : 1 + len(model.covariate_center)]
    return _divergences(model, params).sum() + _EFFECT_PRECISION * (effects**2).sum() / 2


def costs(model: Model, params: Params, statistics: Any) -> Float[Array, " k"]:
    """Return what each component's loadings cost the ELBO."""
    return _divergences(model, params)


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
    )


def propose(
    model: Model, params: Params, rows: Rows, statistics: dict[str, Array], starting: Any
) -> tuple[Params, Params, Expansion]:
    """Return the parameters as they are, where a Newton step leads, and an expansion."""
    assert params.log_strength is not None
    assert params.log_uncertainty is not None
    basis, known, used = params.basis[0], rows.known, model.used.reshape(-1, 1)
    loadings, log_uncertainty = basis[:, known:], params.log_uncertainty[0]
    curvature = newton.Curvature.of(statistics["curvature"].T, basis.shape[1])
    strength = _relearned(jnp.exp(params.log_strength), loadings, curvature.precision)
    weak = jnp.full(known, _EFFECT_PRECISION, basis.dtype).at[0].set(0)
    prior = jnp.concatenate([weak, strength])[None]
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

    loadings = target[:, known:]
    cross = matmul(loadings.T, prior_precision * target)[None]
    energy = matmul(loadings.T**2, prior_precision)[None]
    expansion = expansion_step(rows, cross, energy, 0 * strength[None], jnp.ones_like(prior[0]))
    proposed = params.replace(
        basis=target[None],
        log_uncertainty=jnp.where(used, log_new, log_uncertainty)[None],
        log_strength=jnp.log(strength),
    )
    return params, proposed, expansion


def _relearned(
    strength: Float[Array, " k"], loadings: Float[Array, "m k"], precision: Float[Array, "m k"]
) -> Float[Array, " k"]:
    """Return each column's prior precision after one step of MacKay's rule."""
    determined = (precision / (precision + strength[None])).sum(0)
    return jnp.minimum(priors.mackay_step(strength, determined, (loadings**2).sum(0)), _STRONGEST)
