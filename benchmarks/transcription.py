"""One step of the TCA paper's EM as it is written there, with `vmap` for its sums.

It takes the posterior of the latent image z for every image and transformation. To be fair to it,
what does not depend on the image is computed once, and Γ and Γᵀ are both gathers.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jcomp import transforms

BATCH = 16  # images at a time


def index_tables(shifts: transforms.Transforms) -> tuple[np.ndarray, np.ndarray]:
    """Return each observed pixel's source, and each latent pixel's copy (past the end if none)."""
    size = np.prod(shifts.latent_shape)
    numbered = np.arange(size, dtype=np.float32).reshape(shifts.latent_shape)
    sources = np.asarray(shifts.apply(numbered), np.int32).reshape(len(shifts), -1)
    copies = np.full((len(shifts), size), sources.shape[1], np.int32)
    np.put_along_axis(copies, sources, np.arange(sources.shape[1])[None], axis=1)
    return sources, copies


@jax.jit
@jax.default_matmul_precision("highest")
def step(
    params: dict[str, Array],
    images: Float[Array, "t ..."],
    sources: Int[Array, "l n"],
    copies: Int[Array, "l m"],
) -> dict[str, Array]:
    """Return the next parameters, given those of a `tca.Model`."""
    mean, phi, psi = (params[name].ravel() for name in ("mean", "latent_var", "noise_var"))
    loadings = params["loadings"].reshape(-1, len(mean)).T
    count, rank = len(images), loadings.shape[1]

    def covariances(copy: Array) -> tuple:
        omega = 1 / (1 / phi + jnp.append(1 / psi, 0)[copy])
        precision = jnp.eye(rank) + loadings.T @ (((1 - omega / phi) / phi)[:, None] * loadings)
        return omega, jnp.linalg.inv(precision), -jnp.linalg.slogdet(precision)[1]

    omegas, betas, log_dets = jax.lax.map(covariances, copies)

    def posterior(x: Array, source: Array, copy: Array, omega: Array, beta: Array) -> tuple:
        residual, variance = x - mean[source], phi[source] + psi
        pull = omega * jnp.append(residual / psi, 0)[copy]
        evidence = (pull / phi) @ loadings
        y = beta @ evidence
        z = mean + pull + omega / phi * (loadings @ y)
        fit = y @ evidence - (residual**2 / variance + jnp.log(variance)).sum()
        return fit, jnp.append(y, 1), z, (x - z[source]) ** 2

    def expectations(x: Array) -> tuple:
        fit, y, z, errors = jax.vmap(posterior, (None, 0, 0, 0, 0))(
            x, sources, copies, omegas, betas
        )
        r = jax.nn.softmax(params["log_prior"] + (fit + log_dets) / 2)
        return r, (r[:, None] * y).T @ y, z.T @ (r[:, None] * y), r @ z**2, r @ errors

    sums = jax.lax.map(
        lambda batch: [total.sum(0) / count for total in jax.vmap(expectations)(batch)],
        images.reshape(count // BATCH, BATCH, -1),
    )
    shares, yy, zy, zz, errors = (total.sum(0) for total in sums)

    gains = (omegas / phi[None])[..., None] * loadings[None]
    cov_zy = gains @ betas
    var_z = omegas + (cov_zy * gains).sum(-1)
    yy = yy.at[:rank, :rank].add(jnp.tensordot(shares, betas, 1))
    zy = zy.at[:, :rank].add(jnp.tensordot(shares, cov_zy, 1))
    weights = jnp.linalg.solve(yy, zy.T).T
    new = {
        "mean": weights[:, -1],
        "loadings": weights[:, :-1].T,
        "latent_var": zz + shares @ var_z - (weights * zy).sum(1),
        "noise_var": errors + shares @ jnp.take_along_axis(var_z, sources, 1),
    }
    return {name: value.reshape(params[name].shape) for name, value in new.items()}
