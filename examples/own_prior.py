"""Add a prior: a Laplace prior on the loadings, which favours sparse components."""

import jax
import numpy as np
import optax
from jaxtyping import Array, Float
from scipy.linalg import subspace_angles

import jcomp
from jcomp import tca, transforms


def with_sparse_loadings(model: tca.Model, images: np.ndarray, scale: float) -> tca.Model:
    """Return the maximum a posteriori model, found by gradient descent from a fitted one."""
    params, rebuild = jcomp.unconstrained(model)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, 200))

    def loss(loadings: Array) -> Float[Array, ""]:
        candidate = rebuild(params | {"loadings": loadings})
        return abs(candidate.loadings).sum() / scale - tca.log_prob(candidate, images).sum()

    @jax.jit
    def step(loadings: Array, state: optax.OptState) -> tuple:
        updates, state = optimizer.update(jax.grad(loss)(loadings), state)
        return optax.apply_updates(loadings, updates), state

    loadings, state = params["loadings"], optimizer.init(params["loadings"])
    for _ in range(200):
        loadings, state = step(loadings, state)
    return rebuild(params | {"loadings": loadings})


def main() -> tuple[float, float]:
    """Return the degrees between the fitted and the true component, without and with the prior."""
    rng = np.random.default_rng(0)
    shifts = transforms.shifts((64,), 1, boundary="wrap")
    peak = 2 * np.exp(-((np.arange(64) - 20) ** 2) / 4)
    latent = rng.normal(0, 2, 64) + rng.normal(size=(60, 1)) * peak
    traces = np.stack([np.roll(z, rng.integers(-1, 2)) for z in latent])
    traces += rng.normal(0, 0.7, traces.shape)

    plain, _ = tca.fit(traces, shifts, rank=1, regularization=0)
    sparse = with_sparse_loadings(plain, traces, scale=0.1)

    def angle(model: tca.Model) -> float:
        return float(np.degrees(subspace_angles(model.loadings.T, peak[:, None])[0]))

    return angle(plain), angle(sparse)


if __name__ == "__main__":
    print(main())
