"""From a state to a model, and from factors to scores.

The distance between two samples' scores is that between their log rates, without what the
covariates and the sizes explain. A feature with mean μ has the weight μ / (1 + μ), which is
near 1 if it is well measured.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from ..linalg import eigh, inverse_cholesky, matmul, safe_divide
from .elbo_posed import PosedElbo
from .initialization import regressed
from .model import Model
from .quasi import information_of, likelihood_of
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
        variances = jnp.exp(params.log_uncertainty[0])
        basis = basis.at[0, :, 0].add(_mean_effect(template, basis, variances))
        template = template.replace(loading_var=variances.T.reshape(-1, *template.used.shape))
    if params.log_limit is not None:
        template = template.replace(
            outlier_limit=jnp.exp(params.log_limit).reshape(template.used.shape)
        )
    template = template.replace(
        size_prior=params.size_prior, mixture=params.mixture, ceiling=params.ceiling
    )
    return template._with(basis, params.log_weights, mixed)


@compiled
def uncertain_params(model: Model) -> Params:
    """Undo `model_of`. Under these, a sample's own noise does not raise its scores."""
    params = model._params
    if model.loading_var is None:
        return params
    variances = model.loading_var.reshape(model.rank, model.used.size).T
    basis = params.basis.at[0, :, 0].add(-_mean_effect(model, params.basis, variances))
    return params.replace(basis=basis, log_uncertainty=jnp.log(variances)[None])


def _mean_effect(model: Model, basis: Array, variances: Float[Array, "m k"]) -> Float[Array, " m"]:
    family = likelihood_of(model.family, model.used.shape, basis.dtype)
    return family._tilt(basis[0, :, 0]) * model.used.ravel() * variances.sum(1) / 2


def corrected_design(model: Model, rows: Rows) -> Float[Array, "n c j"]:
    """Return the design, whose factors are without the offsets of a mixture prior."""
    if model.mixture is None:
        return rows.design
    factors = model.mixture.corrected(model._labels, rows.covariates[:, 0], rows.factors[:, 0])
    return jnp.concatenate([rows.design[..., : rows.known], factors[:, None]], -1)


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
    found = each(
        model._basis, feature_weights(model), corrected_design(model, rows), rows.responsibility
    )
    names = "components", "variances", "readout"
    shaped = {k: v.reshape(getattr(model, k).shape) for k, v in zip(names, found, strict=True)}
    return model.replace(**shaped)


def feature_weights(model: Model) -> Float[Array, "c m"]:
    """Return how much each feature counts in a distance."""
    basis = model._basis
    if model.transforms is None:
        information = information_of(model)[None]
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
    regressors = known if model.mixture is None else 1  # which has offsets of its own
    factors, coefficients = regressed(design[:, known:], design[:, :regressors], responsibility)
    units, scores = matmul(loadings, inverse_root.T), matmul(factors, root)
    coefficients = jnp.pad(coefficients, [(0, known - regressors), (0, 0)])
    readout = jnp.concatenate([-matmul(coefficients, root), root])
    variances, rotation = eigh(
        matmul(scores.T * responsibility[None], scores) / (responsibility.sum() + 1e-6)
    )
    rotation *= jnp.where(matmul(weights, matmul(units, rotation) ** 3) < 0, -1, 1)[None]
    return matmul(units, rotation).T, jnp.maximum(variances, 0), matmul(readout, rotation)
