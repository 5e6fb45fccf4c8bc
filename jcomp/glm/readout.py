"""From a state to a model, and from factors to scores whose distances mean something.

The distance between two samples' scores is that between their log rates, without what the
covariates and the sizes explain. A feature with mean μ counts by μ / (1 + μ): fully if it is well
measured, and else by what it can tell.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from ..linalg import eigh, inverse_cholesky, matmul, safe_divide
from .composition import share_to_restore
from .elbo import PlainElbo
from .elbo_posed import PosedElbo
from .initialization import regressed
from .model import Model
from .quasi import likelihood_of
from .state import Params, Rows, State


@partial(compiled, static=2)
def model_of(template: Model, params: Params, mixed: bool) -> Model:
    """Return the model with these parameters. The loadings' uncertainty goes into the intercept."""
    basis = params.basis
    if params.log_shape is not None and template.transforms is not None:
        template = template.replace(flux_shape=jnp.exp(params.log_shape))
    elif params.log_shape is not None:
        template = template.replace(family=template.family.replace(theta=jnp.exp(params.log_shape)))
    if params.log_uncertainty is not None:
        tilt = PlainElbo.of(template, params).family._tilt(basis[0, :, 0]) * template.used.ravel()
        basis = basis.at[..., 0].add(tilt[None] * jnp.exp(params.log_uncertainty).sum(-1) / 2)
    return template._with(basis, params.log_weights, mixed)


def draft_of(template: Model, state: State, mixed: bool) -> Model:
    """Return the model of a fit that is under way, with its state."""
    model = model_of(template, state.params, mixed or len(state.usage) > 1)
    return with_axes(model, state.rows).replace(state=state)


@compiled
def with_axes(model: Model, rows: Rows) -> Model:
    """Find the components along which the fitted samples' scores are uncorrelated."""
    if model.rank == 0:
        return model
    each = jax.vmap(partial(_axes, model), (0, 0, 1, 1))
    found = each(model._basis, feature_weights(model), rows.design, rows.responsibility)
    names = "components", "variances", "readout"
    shaped = {k: v.reshape(getattr(model, k).shape) for k, v in zip(names, found, strict=True)}
    return model.replace(**shaped)


def feature_weights(model: Model) -> Float[Array, "c m"]:
    """Return how much each feature counts in a distance."""
    basis = model._basis
    if model.transforms is None:
        used, family = (
            model.used.ravel(),
            likelihood_of(model.family, model.used.shape, basis.dtype),
        )
        average = jnp.where(used, model.average.ravel(), 0.5)
        information = (
            family._elbo_terms(average[None], family._link(average)[None], 0).weight * used[None]
        )
    else:
        exposure = PosedElbo.of(model, model._params).exposure(len(model.transforms))
        information = jnp.exp(basis[..., 0]) * exposure
    return information / (1 + information)


def _axes(
    model: Model,
    basis: Float[Array, "m j"],
    weights: Float[Array, " m"],
    design: Float[Array, "n j"],
    responsibility: Float[Array, " n"],
) -> tuple[Float[Array, "k m"], Float[Array, " k"], Float[Array, "j k"]]:
    known = 1 + len(model.covariate_center)
    loadings = basis[:, known:]
    if model._sized:  # a change of all the log rates alike is one of size
        level = safe_divide(matmul(weights, loadings), weights.sum())
        loadings -= level[None] * (weights > 0)[:, None]
    metric = matmul(loadings.T * weights[None], loadings)
    metric += jnp.diag(jnp.finfo(metric.dtype).eps * (16 * jnp.diagonal(metric) + 1e-6))
    inverse_root, _ = inverse_cholesky(metric)
    root = matmul(metric, inverse_root.T)
    factors, coefficients = regressed(design[:, known:], design[:, :known], responsibility)
    units, scores = matmul(loadings, inverse_root.T), matmul(factors, root)
    readout = jnp.concatenate([-matmul(coefficients, root), root])
    if model.levels:
        along = matmul(basis[:, 1:known].T * weights[None], units) - readout[1:known]
        removed = matmul(indicators := design[:, 1:known], along)
        restored = share_to_restore(
            scores, removed, indicators, responsibility, model.covariate_center
        )
        readout, scores = readout.at[1:known].add(restored * along), scores + restored * removed
    variances, rotation = eigh(
        matmul(scores.T * responsibility[None], scores) / (responsibility.sum() + 1e-6)
    )
    rotation *= jnp.where(matmul(weights, matmul(units, rotation) ** 3) < 0, -1, 1)[None]
    return matmul(units, rotation).T, jnp.maximum(variances, 0), matmul(readout, rotation)
