"""Parameter expansion: changes of the factors' coordinates, which alter the priors and no rate.

Factors can be scaled, mixed, or given some of a covariate, if the basis undoes it. Alternating
steps on the two sides creep along these directions, so each round adds a Newton step along them.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..linalg import einsum, inverse_cholesky, matmul, safe_divide, solve_spd
from .newton import with_diagonal
from .state import Expansion, Rows

_COUPLED = 0.95  # equally strong factors rotate freely, which leaves a pair's system singular
_MOST_MIXING = 0.5


def expansion_step(
    rows: Rows,
    cross: Float[Array, "c k j"],
    energy: Float[Array, "c k j"],
    stiffness: Float[Array, "c k"],
    movable: Float[Array, " j"],
) -> Expansion:
    """Return the step.

    Args:
        rows: The samples' side.
        cross: Λ_iᵀ Q_j W_j, where Q_j is the precision that pulls the basis' column j toward 0.
        energy: Λ_iᵀ Q_j Λ_i.
        stiffness: Λ_iᵀ K_i Λ_i, for any part K_i of the prior that does not follow the scale.
        movable: 0 for a column that is to give nothing to the factors.
    """
    known, responsibility = rows.known, rows.responsibility[..., None]
    prior_precision, fixed = responsibility * rows.prior_precision, rows.design[..., :known]
    gradient = cross - einsum("nck,ncj->ckj", prior_precision * rows.factors, rows.design)
    gradient *= movable[None, None]
    gram = einsum("nck,nci,ncj->ckij", prior_precision, fixed, fixed)
    gram = jax.vmap(with_diagonal)(gram, energy[..., :known] + 1e-3)
    given = solve_spd(gram, gradient[..., :known]) * movable[None, None, :known]

    # Each pair of factors has a 2 × 2 system.
    slope, energy = gradient[..., known:], energy[..., known:]
    own = einsum("nck,ncj->ckj", prior_precision, rows.factors**2) + energy
    both, diagonal = own * own.mT, jnp.diagonal(energy, axis1=1, axis2=2)
    coupling = diagonal[:, None] + diagonal[:, :, None]
    coupling = jnp.minimum(coupling, _COUPLED * jnp.sqrt(both + 1e-12))
    mixing = safe_divide(own.mT * slope - coupling * slope.mT, both - coupling**2)
    mixing *= 1 - jnp.eye(mixing.shape[1], dtype=mixing.dtype)[None]
    reach = abs(mixing).sum(1) + abs(mixing).sum(2)
    mixing /= jnp.maximum(jnp.maximum(reach[:, None], reach[:, :, None]) / _MOST_MIXING / 2, 1)

    squares = (responsibility * (rows.factors**2 + jnp.exp(rows.log_var))).sum(0)
    ratio = (responsibility.sum(0) + 2 * stiffness + 1) / (squares + stiffness + 1)
    log_scale = jnp.log(jnp.clip(ratio, 1 / 4, 4)) / 2
    return Expansion(mixing=jnp.concatenate([given, mixing], -1), log_scale=log_scale)


def expanded(
    basis: Float[Array, "c m j"], rows: Rows, expansion: Expansion
) -> tuple[Float[Array, "c m j"], Rows]:
    """Change the coordinates on both sides. The basis has taken the sizes' `level` already."""
    known, scale, level = rows.known, jnp.exp(expansion.log_scale), expansion.level
    factors = (rows.factors + einsum("ckj,ncj->nck", expansion.mixing, rows.design)) * scale[None]
    given, mixing = jnp.split(expansion.mixing, [known], -1)
    mixing += jnp.eye(mixing.shape[1], dtype=mixing.dtype)[None]
    root, _ = inverse_cholesky(matmul(mixing.mT, mixing))
    loadings = matmul(basis[..., known:], matmul(matmul(root.mT, root), mixing.mT))
    parts = basis[..., :known] - matmul(loadings, given), loadings / scale[:, None]
    return jnp.concatenate(parts, -1), rows.replace(
        design=jnp.concatenate([rows.design[..., :known], factors], -1),
        log_var=rows.log_var + 2 * expansion.log_scale[None],
        log_size=rows.log_size - (0 if level is None else matmul(rows.design, level)),
    )
