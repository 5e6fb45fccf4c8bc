"""The likelihood-based baseline.

It is the Poisson case of Collins, Dasgupta and Schapire, "A Generalization of Principal Component
Analysis to the Exponential Family": the logarithm of the rates has low rank. To give it a fair
chance it also gets an offset for each pixel, and a choice of ridge penalties.
"""

import time
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jcomp import epca

from .config import XfelConfig
from .denoisers import fit_epca
from .sweep import Sample

Params = dict[str, Array]
EXAMPLES = 4  # patterns kept for the figure


def initial(counts: Float[np.ndarray, "n p"], rank: int, rng: np.random.Generator) -> Params:
    """Start from the mean image, with small random factors."""
    n, p = counts.shape
    return {
        "offset": jnp.asarray(np.log((counts.sum(0, keepdims=True) + 0.5) / n)),
        "scores": jnp.asarray(0.01 * rng.standard_normal((n, rank), np.float32)),
        "loadings": jnp.asarray(0.01 * rng.standard_normal((rank, p), np.float32)),
    }


def log_rates(params: Params, rows: int | None = None) -> Float[Array, "n p"]:
    """Return the natural parameters of the first `rows` samples."""
    product = jnp.matmul(params["scores"][:rows], params["loadings"], precision="highest")
    return params["offset"] + product


def loss(params: Params, counts: Float[Array, "n p"], penalty: float) -> Float[Array, ""]:
    """Return the Poisson negative log-likelihood, up to a constant, plus the ridge penalty.

    Each pixel's loadings are weighted by its mean count, so that the penalty meets noise of one
    size at every pixel. Its unit is √n + √p, the largest singular value of such noise.
    """
    natural, (n, p) = log_rates(params), counts.shape
    weights = jnp.maximum(counts.mean(0, keepdims=True), 1 / n)
    size = (params["scores"] ** 2).sum() + (weights * params["loadings"] ** 2).sum()
    return (jnp.exp(natural) - counts * natural).sum() + penalty * (n**0.5 + p**0.5) * size / 2


@partial(jax.jit, static_argnames=("steps", "learning_rate"))
def fit(
    params: Params,
    counts: Float[Array, "n p"],
    clean: Float[Array, "scored p"],
    penalty: float,
    *,
    steps: int,
    learning_rate: float,
) -> tuple[Float[Array, "scored p"], Float[Array, " steps"]]:
    """Minimize the loss by Adam.

    Returns:
        The rates of the first samples at the step where they were nearest to `clean`, and their
        mean squared error at every step. Stopping by the truth favours the baseline.
    """
    optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, steps))

    def step(carry: tuple, _: None) -> tuple[tuple, Array]:
        params, state, best, least = carry
        updates, state = optimizer.update(jax.grad(loss)(params, counts, penalty), state)
        params = optax.apply_updates(params, updates)
        rates = jnp.exp(log_rates(params, len(clean)))
        error = jnp.mean((rates - clean) ** 2)
        return (params, state, jnp.where(error < least, rates, best), jnp.fmin(error, least)), error

    start = params, optimizer.init(params), jnp.zeros_like(clean), jnp.inf
    (_, _, best, _), errors = jax.lax.scan(step, start, length=steps)
    return best, errors


def compare(sample: Sample, config: XfelConfig, rng: np.random.Generator) -> dict[str, Any]:
    """Fit the baseline unpenalized and at each penalty, and ePCA. Times exclude compilation."""
    settings, counts = config.collins, sample.counts.toarray()
    arguments = initial(counts, config.rank, rng), jnp.asarray(counts), sample.clean
    compiled = fit.lower(
        *arguments, 0.0, steps=settings.steps, learning_rate=settings.learning_rate
    ).compile()
    rates, curves, seconds = [], [], []
    for penalty in (0.0, *settings.penalties):
        began = time.perf_counter()
        best, errors = jax.block_until_ready(compiled(*arguments, penalty))
        seconds.append(time.perf_counter() - began)
        rates.append(np.asarray(best))
        curves.append(np.asarray(errors).tolist())
    model = fit_epca(counts, config.rank)
    denoised = np.asarray(epca.denoise(model, sample.noisy))
    return {
        "errors": curves,
        "epca_error": sample.error(denoised),
        "seconds": seconds,
        "epca_seconds": time_epca(counts, config.rank, 1)[0],
        "examples": {
            "clean": sample.clean[:EXAMPLES].tolist(),
            "noisy": sample.noisy[:EXAMPLES].tolist(),
            "collins": min(rates, key=sample.error)[:EXAMPLES].tolist(),
            "eblp": denoised[:EXAMPLES].tolist(),
        },
    }


def time_epca(counts: Float[np.ndarray, "n p"], rank: int, calls: int) -> list[float]:
    """Return the seconds that each of several fits takes, after one that compiles."""
    seconds = []
    for _ in range(1 + calls):
        began = time.perf_counter()
        jax.block_until_ready(fit_epca(counts, rank))
        seconds.append(time.perf_counter() - began)
    return seconds[1:]
