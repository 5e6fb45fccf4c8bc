"""A model as free real arrays, in units of the data's scale: for optimizers, and for EM itself."""

from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from .model import Either, Mixture


def free(model: Any) -> dict[str, Array]:
    """Return every parameter of the likelihood, in a form that may take any real value."""
    center, scale = model.center, model.scale
    params = {
        "mean": (model.mean - center) / scale,
        "loadings": model.loadings / scale,
        "log_latent_var": jnp.log(model.latent_var / scale**2),
        "log_noise_var": jnp.log(model.noise_var / scale**2),
        "log_prior": model.log_prior,
    }
    if isinstance(model, Mixture):
        params["log_weights"] = model.log_weights
    if model.background is not None:
        params["background"] = model.background / scale
    if model.noise_spectrum is not None:
        params["log_noise_spectrum"] = jnp.log(model.noise_spectrum)
    if (nuisance := model.nuisance) is not None:
        gain, level = jnp.unstack(nuisance.brightness, axis=-2)
        params["brightness"] = jnp.stack([gain, (level + gain * center) / scale], -2)
        params["log_tail"] = jnp.log(nuisance.tail - 1)  # the tails' area is finite above 1
        params["logit_junk"] = jax.scipy.special.logit(nuisance.junk)
        if nuisance.dof is not None:
            params["log_dof"] = jnp.log(nuisance.dof)
    return params


def with_free(model: Either, params: dict[str, Array]) -> Either:
    """Undo `free`."""
    center, scale = model.center, model.scale
    fields: dict[str, Any] = {
        "mean": center + scale * params["mean"],
        "loadings": scale * params["loadings"],
        "latent_var": scale**2 * jnp.exp(params["log_latent_var"]),
        "noise_var": scale**2 * jnp.exp(params["log_noise_var"]),
        "log_prior": jax.nn.log_softmax(params["log_prior"]),
    }
    if isinstance(model, Mixture):
        fields["log_weights"] = jax.nn.log_softmax(params["log_weights"])
    if model.background is not None:
        fields["background"] = scale * params["background"]
    if model.noise_spectrum is not None:
        fields["noise_spectrum"] = jnp.exp(params["log_noise_spectrum"])
    if model.nuisance is not None:
        gain, level = jnp.unstack(params["brightness"], axis=-2)
        fields["nuisance"] = model.nuisance.replace(
            brightness=jnp.stack([gain, scale * level - gain * center], -2),
            tail=1 + jnp.exp(params["log_tail"]),
            junk=jax.nn.sigmoid(params["logit_junk"]),
            dof=jnp.exp(params["log_dof"]) if "log_dof" in params else None,
        )
    return cast(Either, model.replace(**fields))


def flat(mixture: Mixture, learn_prior: bool) -> Float[Array, " d"]:
    """Return all that a plain step changes, as one vector."""
    return ravel_pytree(_changing(mixture, learn_prior))[0]


def with_flat(mixture: Mixture, vector: Float[Array, " d"], learn_prior: bool) -> Mixture:
    """Undo `flat`."""
    params = ravel_pytree(_changing(mixture, learn_prior))[1](vector)
    mixture = with_free(mixture, {"log_prior": mixture.log_prior} | params)
    if mixture.smoothness is not None:
        mixture = mixture.replace(smoothness=jnp.clip(params["smoothness"], 0, 1))
    return mixture


def _changing(mixture: Mixture, learn_prior: bool) -> dict[str, Any]:
    params = free(mixture) | {"smoothness": mixture.smoothness}
    return {name: value for name, value in params.items() if learn_prior or name != "log_prior"}


def flat_images(mixture: Mixture) -> Float[Array, " d"]:
    """Return the means, the loadings and the background as one vector, to be extrapolated.

    The variances are left to the plain steps, since the objective has no term for their prior.
    """
    return ravel_pytree(_images(mixture))[0] / mixture.scale


def with_flat_images(mixture: Mixture, vector: Float[Array, " d"]) -> Mixture:
    """Undo `flat_images`."""
    fields = ravel_pytree(_images(mixture))[1](vector * mixture.scale)
    return mixture.replace(**fields | {"mean": fields["mean"] + mixture.center})


def _images(mixture: Mixture) -> dict[str, Any]:
    mean = mixture.mean - mixture.center
    return {"mean": mean, "loadings": mixture.loadings, "background": mixture.background}
