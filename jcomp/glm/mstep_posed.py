"""The M-step with poses: the maximum a posteriori latent images.

The prior's strengths maximize the evidence, in Laplace's approximation. During the start they
follow the data's precision. Then that is held, as `Params.levels`, so that EM has one
objective.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.varying import varying_as
from .._poses import poses_of
from ..linalg import einsum, inverse_cholesky, matmul, solve_iteratively, solve_spd
from . import newton, priors
from .elbo_posed import PosedElbo, filters_of
from .expansion import expansion_step
from .model import Model
from .state import Expansion, Params, Rows, State

_ITERATIONS = 25  # of conjugate gradients


def penalty(model: Model, params: Params) -> Float[Array, ""]:
    """Return the latent images' roughness and Occam's factor, and a pseudo-count a cluster."""
    strengths, grid = _strengths(params), model._grid
    total = (params.basis * priors.times_precision(params.basis, strengths, grid)).sum() / 2
    if params.levels is not None:
        total += len(params.basis) * priors.evidence(params.levels, strengths, grid)[1].sum()
    return total - jax.nn.log_softmax(params.log_weights).sum()


@compiled
def with_levels(model: Model, state: State) -> State:
    """End a start: hold the data's precision at what its rates and factors lead one to expect."""
    assert model.transforms is not None
    params, rows = state.params, state.rows
    rates = jnp.exp(params.basis[..., 0]) * PosedElbo.of(model, params).exposure(
        len(model.transforms)
    )
    squares = (rows.responsibility[..., None] * rows.design**2).sum(0)
    params = params.replace(levels=priors.levels_of(rates[..., None] * squares[:, None]))
    target = state.target.replace(levels=params.levels)
    return state.replace(params=params, target=target, penalty=penalty(model, params))


def gains(model: Model, params: Params, rows: Rows, statistics: dict) -> Float[Array, " k"]:
    """Return what each component adds to the evidence, in Laplace's approximation."""
    each = (rows.factors**2 * jnp.exp(-rows.log_var) + rows.log_var) / 2
    strengths, grid = _strengths(params), model._grid
    levels = priors.levels_of(_curvature(params, statistics)[1])
    occam = len(params.basis) * priors.evidence(levels, strengths, grid)[1]
    pulled = priors.times_precision(params.basis, strengths, grid)
    roughness = (params.basis * pulled).sum((0, 1)) / 2
    return (rows.responsibility[..., None] * each).sum((0, 1)) - (roughness + occam)[rows.known :]


def rescaled(params: Params, log_scale: Float[Array, "c k"]) -> Params:
    """Leave the prior as it is."""
    return params


def propose(
    model: Model, params: Params, rows: Rows, statistics: dict[str, Array], starting: Any
) -> tuple[Params, Params, Expansion]:
    """Return the parameters with their prior, where a Newton step leads, and an expansion."""
    assert model.transforms is not None
    basis, grid, known = params.basis, model._grid, rows.known
    curvature, precision = _curvature(params, statistics)
    strengths = _strengths(params)
    levels = priors.levels_of(precision) if params.levels is None else params.levels
    better = priors.relearned(basis, levels, strengths, grid)
    strengths = jnp.where(starting, better, strengths)
    params = params.replace(log_strength=jnp.log(strengths))

    spread = jnp.pad(curvature.spread, [(0, 0), (0, 0), (known, 0)])
    poses = poses_of(model.transforms, model.used, basis.dtype)
    at, slopes = varying_as((basis, statistics["filters"]), (basis, statistics, poses))
    (found,) = jax.vjp(lambda basis: filters_of(basis, poses), at)[1](slopes)
    gradient = found - curvature.hessian[:, :, 0] - spread * basis
    gradient -= priors.times_precision(basis, strengths, grid)

    # To shorten some pixels' steps would roughen the image, so their curvature is raised instead.
    hessian = jax.vmap(newton.with_diagonal)(curvature.hessian, spread + 1e-6)
    others = jax.vmap(newton.extremes, 1)(rows.counted_design)
    hessian /= jax.vmap(newton.damping)(solve_spd(hessian, gradient), others)[..., None]
    diagonal = matmul(strengths, priors.spectra(grid, basis.dtype).mean(1))[None]
    root, _ = inverse_cholesky(jax.vmap(newton.with_diagonal, (0, None))(hessian, diagonal))
    inverse = (root[..., None] * root[..., None, :]).sum(2)

    def times(images: Array) -> Array:
        return _each_pixel(hessian, images) + priors.times_precision(images, strengths, grid)

    target = basis + solve_iteratively(times, partial(_each_pixel, inverse), gradient, _ITERATIONS)
    # That step held the fluxes. If they follow, only their prior resists a change of level.
    assert params.log_shape is not None
    frames = statistics["usage"].sum(1)
    level = gradient[..., 0].sum(1) / ((frames + 1) * jnp.exp(params.log_shape))
    target = target.at[..., 0].add(jnp.clip(level, -0.5, 0.5)[:, None])

    loadings = target[..., known:]
    cross = einsum("cmk,cmj->ckj", loadings, priors.times_precision(target, strengths, grid))
    energy = einsum("tck,jt->ckj", priors.energies_of(target, grid)[..., known:], strengths)
    expansion = expansion_step(
        rows,
        cross + einsum("cmk,cmj->ckj", loadings, spread * target),
        energy + einsum("cmk,cmj->ckj", loadings**2, spread),
        jnp.diagonal(cross[..., known:], axis1=1, axis2=2),
        jnp.ones(basis.shape[-1], basis.dtype).at[0].set(0),  # the filters depend on the intercept
    )
    log_weights = jax.nn.log_softmax(jnp.log1p(frames))
    log_strength = jnp.log(strengths if params.levels is None else better)
    proposed = params.replace(basis=target, log_weights=log_weights, log_strength=log_strength)
    return params, proposed, expansion


def _strengths(params: Params) -> Float[Array, "j t"]:
    assert params.log_strength is not None
    return jnp.exp(params.log_strength)


def _curvature(params: Params, statistics: dict[str, Array]) -> tuple[newton.Curvature, Array]:
    """Return each cluster's curvature, and the data's precision for each entry of the basis."""
    width, sums = params.basis.shape[-1], statistics["curvature"]
    rank = sums.shape[1] - width * (width + 1) // 2
    curvature = jax.vmap(lambda sums: newton.Curvature.of(sums.T, width, rank, rank))(sums)
    return curvature, jnp.maximum(curvature.diagonal, 0)


def _each_pixel(matrices: Float[Array, "c m j j"], images: Float[Array, "c m j"]) -> Array:
    return (matrices * images[:, :, None]).sum(-1)
