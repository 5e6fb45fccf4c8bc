"""A fit's state from a model that was fitted before, to these counts or to others."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._base.compiling import compiled
from .._data import Samples
from .inference import solve
from .model import Model, check_model
from .priors import first_strengths
from .quasi import likelihood_of
from .sizes import SizePrior
from .state import CERTAIN, Params, State

_NO_LIMIT = 1e20


def check_start(start: Model, template: Model, rank: int | None, clusters: int) -> None:
    """Refuse a start that does not suit the fit."""
    check_model(start)
    found, needed = (
        (size, count, model._latent_shape, len(model.groups))
        for size, count, model in (
            (start.rank, start.log_weights.size, start),
            (start.rank if rank is None else rank, clusters, template),
        )
    )
    if found != needed:
        raise ValueError(
            f"start has (rank, clusters, latent shape, covariates) = {found}, but the fit has "
            f"{needed}. Use the options of the earlier fit, or leave out start."
        )


def continued(samples: Samples, template: Model, start: Model, learn_theta: bool) -> State:
    """Return a state with the start's features, and the samples' posteriors under them."""
    params = _params_of(template, start, learn_theta)
    rows, _ = samples.collect(solve, template, params, None, padded=True)
    return State.at(params, rows, 1 if template.transforms is None else len(template.transforms))


@partial(compiled, static=2)
def _params_of(template: Model, start: Model, learn_theta: bool) -> Params:
    """Carry the features over to the new samples' average size and covariates."""
    dtype, known = template.average.dtype, 1 + len(template.covariate_center)
    basis, log_weights = start._basis.astype(dtype), start.log_weights.reshape(-1).astype(dtype)
    slopes = basis[..., 1:known] / start.covariate_scale[None, None]
    moved = (template.covariate_center - start.covariate_center)[None, None]
    intercept = basis[..., 0] + (slopes * moved).sum(-1)
    if start.size_factors == template.size_factors == "given":
        intercept += jnp.log(template.size_reference / start.size_reference)
    effects, loadings = slopes * template.covariate_scale[None, None], basis[..., known:]

    def joined(intercept: jnp.ndarray) -> jnp.ndarray:
        return jnp.concatenate([intercept[..., None], effects, loadings], -1).astype(dtype)

    if template.transforms is not None:
        strengths = np.tile(first_strengths(template._grid), (basis.shape[-1], 1))
        return Params(
            basis=joined(intercept),
            log_weights=log_weights,
            log_strength=jnp.asarray(np.log(strengths), dtype),
            ceiling=None if start.ceiling is None else start.ceiling.astype(dtype),
            log_shape=jnp.log(
                jnp.asarray(1 if start.flux_shape is None else start.flux_shape, dtype)
            ),
        )
    used, family = template.used.ravel(), likelihood_of(template.family, template.used.shape, dtype)
    own = family._link(jnp.where(used, template.average.ravel(), 0.5))
    theta = getattr(start.family, "theta", template.family.theta) if learn_theta else None
    limit = jnp.full_like(own, _NO_LIMIT) if start.outlier_limit is None else start.outlier_limit
    labels, cast = template._labels, partial(jax.tree.map, lambda leaf: leaf.astype(dtype))
    spread = labels.pooled((effects[0] ** 2).sum(0)) / labels.pooled(used.sum() + 0 * labels.flags)
    return Params(
        basis=joined(jnp.where(start.used.ravel(), intercept[0], own)[None]) * used[None, :, None],
        log_weights=log_weights,
        log_uncertainty=jnp.full(loadings.shape, CERTAIN, dtype),
        log_strength=-jnp.log((loadings[0] ** 2).sum(0) / used.sum() + np.exp(CERTAIN).item()),
        log_shape=None if theta is None else jnp.log(jnp.asarray(theta, dtype).mean()),
        log_limit=jnp.log(limit).astype(dtype).ravel(),
        log_effect_strength=-jnp.log(spread + np.exp(CERTAIN).item()) * labels.flags,
        size_prior=cast(start.size_prior or SizePrior.broad(own)) if template._sized else None,
        mixture=cast(
            start.mixture and start.mixture.recentered(moved[0, 0] / start.covariate_scale)
        ),
    )
