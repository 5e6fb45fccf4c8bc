"""A model as free real arrays, for optimizers; and a fit's state likewise, for EM itself."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from .._em import History
from ..families import NegativeBinomial
from .model import Model
from .state import Params, Rows, State

_LEAST_DEVIATION = 1e-8
_PRIORS = "size_prior", "mixture"


def free(model: Model) -> dict[str, Array]:
    """Return every parameter of the likelihood, in a form that may take any real value."""
    params = {"basis": model._basis, "log_weights": model.log_weights.reshape(-1)}
    for name in _PRIORS:
        params |= {f"{name}.{k}": v for k, v in _leaves(getattr(model, name)).items()}
    if model.flux_shape is not None:
        params["log_flux_shape"] = jnp.log(model.flux_shape)
    if isinstance(model.family, NegativeBinomial):
        params["log_theta"] = jnp.log(jnp.asarray(model.family.theta, model.intercept.dtype))
    return params


def with_free(model: Model, params: dict[str, Array]) -> Model:
    """Undo `free`. The scores keep their `readout`, and the components their fitted values."""
    log_weights = jax.nn.log_softmax(params["log_weights"])
    kept = {name: getattr(model, name) for name in ("components", "variances", "readout")}
    model = model._with(params["basis"], log_weights, model.log_weights.ndim > 0).replace(**kept)
    for name in _PRIORS:
        if own := {k: params[f"{name}.{k}"] for k in _leaves(getattr(model, name))}:
            model = model.replace(**{name: getattr(model, name).replace(**own)})
    if "log_flux_shape" in params:
        model = model.replace(flux_shape=jnp.exp(params["log_flux_shape"]))
    if "log_theta" in params:
        model = model.replace(family=model.family.replace(theta=jnp.exp(params["log_theta"])))
    return model.replace(state=None)


def _leaves(prior: Any) -> dict[str, Array]:
    """Return a prior's parameters, without those of the priors on them."""
    fields = {} if prior is None else vars(prior)
    return {k: v for k, v in fields.items() if k not in ("log_strength", "seeded")}


def with_history(model: Model, state: State) -> State:
    """Return a state whose steps are to be accelerated."""
    return state.replace(history=History.at(flat(model, state.params, state.rows)).forgotten())


def flat(model: Model, params: Params, rows: Rows) -> dict[str, Array]:
    """Return all that a plain step changes: a vector for the features, and a row for each sample.

    Variances are given by their deviations, which settle at 0 where their logarithms would drift.
    """
    own = [rows.factors, _deviation(rows.log_var)]
    if _has_sizes(model):
        own.append(rows.log_size[..., None])
    if rows.log_size_var is not None:
        own.append(_deviation(rows.log_size_var)[..., None])
    counted = rows.responsibility.sum(1) > 0
    return {
        "features": ravel_pytree(_shared(model, params))[0],
        "rows": jnp.where(counted[:, None, None], jnp.concatenate(own, -1), 0),
    }


def with_flat(model: Model, params: Params, rows: Rows, point: dict[str, Array]) -> tuple:
    """Undo `flat`."""
    shared, used = ravel_pytree(_shared(model, params))[1](point["features"]), _used(model)
    params = params.replace(
        basis=jnp.where(used, shared["basis"], params.basis),
        log_weights=jax.nn.log_softmax(shared["log_weights"]),
        log_strength=_log_unit(params) - _log_variance(jnp.tan(shared["prior"])),
        log_shape=None if params.log_shape is None else -_log_variance(shared["shape"]),
    )
    if params.log_uncertainty is not None:
        uncertainty = jnp.where(used, _log_variance(shared["uncertainty"]), params.log_uncertainty)
        params = params.replace(log_uncertainty=uncertainty)
    if params.log_effect_strength is not None:
        params = params.replace(log_effect_strength=-_log_variance(jnp.tan(shared["effects"])))
    for name in _PRIORS:
        if (prior := getattr(params, name)) is not None:
            params = params.replace(**{name: prior.replace(**shared[name])})
    if params.mixture is not None:
        strength = -_log_variance(jnp.tan(shared["offsets"]))
        params = params.replace(mixture=params.mixture.replace(log_strength=strength))
    rank = rows.log_var.shape[-1]
    factors, deviations, sizes = jnp.split(point["rows"], [rank, 2 * rank], -1)
    return params, rows.replace(
        design=jnp.concatenate([rows.design[..., : rows.known], factors], -1),
        log_var=_log_variance(deviations),
        log_size=sizes[..., 0] if _has_sizes(model) else rows.log_size,
        log_size_var=None if rows.log_size_var is None else _log_variance(sizes[..., 1]),
    )


def _shared(model: Model, params: Params) -> dict[str, Any]:
    assert params.log_strength is not None
    shared = {
        "basis": params.basis * _used(model),
        "log_weights": params.log_weights,
        "prior": jnp.arctan(_deviation(_log_unit(params) - params.log_strength)),
    }
    if params.log_uncertainty is not None:
        shared["uncertainty"] = _deviation(params.log_uncertainty) * _used(model)
    if params.log_shape is not None:
        shared["shape"] = _deviation(-params.log_shape)
    if params.log_effect_strength is not None:
        shared["effects"] = jnp.arctan(_deviation(-params.log_effect_strength))
    if params.mixture is not None:
        shared["offsets"] = jnp.arctan(_deviation(-params.mixture.log_strength))
    return shared | {name: _leaves(getattr(params, name)) for name in _PRIORS}


def _log_unit(params: Params) -> Any:
    """Return the strength at which a prior matters. It may settle far above that, or far below."""
    return 0 if params.levels is None else jnp.log1p(params.levels.mean(0))[:, None]


def _has_sizes(model: Model) -> bool:
    return model._sized and model.transforms is None


def _used(model: Model) -> Any:
    """Tell which rows of the basis are learned."""
    return model.used.reshape(1, -1, 1) if model.transforms is None else True


def _deviation(log_variance: Array) -> Array:
    return jnp.exp(log_variance / 2)


def _log_variance(deviation: Array) -> Array:
    return 2 * jnp.log(jnp.maximum(abs(deviation), _LEAST_DEVIATION))
