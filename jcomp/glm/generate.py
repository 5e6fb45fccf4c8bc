"""Draw counts from a model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .. import families
from .._base import checks
from .._base.compiling import compiled
from .._base.types import Key
from .._data import per_sample
from ..linalg import einsum
from .loading import checked_sizes, encoded_for, standardized
from .model import Model, check_model
from .quasi import likelihood_of


def sample(
    model: Model,
    n: int,
    *,
    key: Key,
    size_factors: ArrayLike | None = None,
    covariates: Any = None,
    noise: bool = True,
    transform: bool = True,
) -> Float[Array, "n ..."]:
    """Draw `n` samples.

    Args:
        model: The model to draw from.
        n: How many samples.
        key: A JAX random key, or a seed.
        size_factors: `(n,)`, on the scale of the fit's. By default all are of average size.
        covariates: The samples' covariates. By default they are at their mean in the fit.
        noise: Draw counts. Otherwise return their expectation.
        transform: Draw a pose and a flux, if the model has them. Otherwise the images are latent.
    """
    check_model(model)
    n = checks.whole("n", n, 1)
    if noise and not hasattr(model.family, "sample"):
        raise ValueError("The family has no sample(key, mean) to draw with. Pass noise=False.")
    sizes = per_sample("size_factors", checked_sizes(size_factors, model.family, False))
    numbers = None if covariates is None else encoded_for(model, covariates)
    for name, given in ("size factors", sizes), ("covariates", numbers):
        if given is not None and len(given) != n:
            raise ValueError(f"There are {n} samples but {len(given)} {name}. Give one for each.")
    return _sample(model, checks.random_key(key), sizes, numbers, n, noise, transform)


@partial(compiled, static=(4, 5, 6))
def _sample(
    model: Model, key: Array, sizes: Any, covariates: Any, n: int, noise: bool, transform: bool
) -> Float[Array, "n ..."]:
    basis, transforms = model._basis, model.transforms
    keys, dtype = jax.random.split(key, 5), basis.dtype
    known = jnp.zeros((n, len(model.covariate_center)), dtype)
    known = known if covariates is None else standardized(covariates.astype(dtype), model)
    factors = jax.random.normal(keys[0], (n, model.rank), dtype)
    if model.mixture is not None:
        factors = model.mixture.draw(model._labels, known, factors, keys[2])
    design = jnp.concatenate([jnp.ones((n, 1), dtype), known, factors], 1)
    cluster = jax.random.categorical(keys[1], model.log_weights.reshape(-1), shape=(n,))
    logs = einsum("nc,nj,cmj->nm", jax.nn.one_hot(cluster, len(basis), dtype=dtype), design, basis)
    if transforms is None:
        rates = likelihood_of(model.family, model.used.shape, dtype)._expected(logs, 0)
        rates = jnp.where(model.used.reshape(1, -1), rates, model.average.reshape(1, -1))
    else:
        rates = jnp.exp(logs)
    rates *= 1 if sizes is None else (sizes / model.size_reference).astype(dtype)[:, None]
    if transforms is not None and transform:
        assert model.flux_shape is not None
        rates *= families.Gamma(model.flux_shape).sample(keys[2], jnp.ones((n, 1), dtype))
        poses = jax.random.randint(keys[3], (n,), 0, len(transforms))
        rates = jax.vmap(transforms.apply)(rates.reshape(n, *transforms.latent_shape), poses)
    else:
        rates = rates.reshape(n, *model._latent_shape)
    return model.family.sample(keys[4], rates).astype(dtype) if noise else rates
