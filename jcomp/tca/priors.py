"""The settings of an M-step, and the regularizer that they define.

In standard units, where the data has mean 0 and variance 1, the objective adds

    − ½ LOADING ‖Λ‖² − ½ VARIANCE Σ (log σ² + TYPICAL / σ²) + prior_count Σ log π

with σ² running over the latent and sensor variances, and the capitalized strengths multiplied by
`regularization`. Each is worth a few observations, so its effect fades as the data grows. The mean
has no prior, so that it is the aligned images' own, and the factors center on 0.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import checks
from .._base.pytree import PyTree, static
from ..linalg import safe_divide
from .model import Standard

LOADING = 30.0
VARIANCE = 2.0
TYPICAL = 0.2
_RELATIVE_FLOOR = 1e-4
_BALANCING_STEPS = 4


class Settings(PyTree):
    """What an M-step needs besides a model and its statistics."""

    method: str = static()
    learn_prior: bool = static()
    min_var: Any
    regularization: Any
    prior_count: Any

    @classmethod
    def of(
        cls, method: str, learn_prior: bool, min_var: Any, regularization: Any, prior_count: Any
    ) -> "Settings":
        """Check the options of `fit` or `m_step`, and fill in the method's defaults."""
        checks.one_of("method", method, ("fast", "paper"))
        if method == "paper" and regularization is not None:
            raise ValueError("method='paper' is unregularized: drop regularization, or the method.")
        default = 1.0 if method == "fast" else 0.0
        numbers = {
            "min_var": min_var,
            "regularization": default if regularization is None else regularization,
            "prior_count": default if prior_count is None else prior_count,
        }
        for name, value in numbers.items():
            if value is not None:
                checks.in_range(name, value, 0)
                if jnp.ndim(value):
                    raise ValueError(f"{name} must be one number.")
        return cls(method=method, learn_prior=bool(learn_prior), **numbers)

    def floor(self, scale: Float[Array, ""]) -> Float[Array, ""]:
        """Return the smallest variance allowed, in standard units."""
        floor = _RELATIVE_FLOOR if self.min_var is None else self.min_var / scale**2
        return jnp.maximum(floor, jnp.finfo(scale.dtype).eps).astype(scale.dtype)

    def ridge(self, basis: Float[Array, "m k1"]) -> Float[Array, " k1"]:
        """Return the prior precision of each column of W."""
        strengths = jnp.full(basis.shape[1], LOADING).at[-1].set(0)
        return (self.regularization * strengths).astype(basis.dtype)

    def balanced(self, model: Standard, floor: Float[Array, ""], filled: Array) -> Standard:
        """Move variance between the sensor and all latent pixels, as the regularizer prefers.

        If every pose has `filled` the sensor, the likelihood sees only their sum, and EM would take
        dozens of steps over this. Each Newton step is damped, so that it cannot lose.
        """

        def step(model: Standard, _: None) -> tuple[Standard, None]:
            latent, sensor = model.latent_var, model.noise_var
            slope = ((latent - TYPICAL) / latent**2).sum() - ((sensor - TYPICAL) / sensor**2).sum()
            wanted = slope / (2 * TYPICAL * ((latent**-3).sum() + (sensor**-3).sum()))
            room = jnp.where(wanted > 0, latent.min(), sensor[0]) - floor
            room *= filled & (self.regularization > 0)
            moved = safe_divide(wanted * room, room + abs(wanted)).astype(latent.dtype)
            return model.replace(latent_var=latent - moved, noise_var=sensor + moved), None

        return jax.lax.scan(step, model, length=_BALANCING_STEPS)[0]

    def penalty(self, model: Standard) -> Float[Array, ""]:
        """Return what the regularizer takes from the objective for one cluster."""
        variances = jnp.concatenate([model.latent_var, model.noise_var])
        spread = (jnp.log(variances / TYPICAL) + TYPICAL / variances - 1).sum()
        size = (self.ridge(model.basis) * (model.basis**2).sum(0)).sum()
        total = (size + self.regularization * VARIANCE * spread) / 2
        if self.learn_prior:
            surprise = model.log_prior + jnp.log(len(model.log_prior))
            total -= jnp.where(self.prior_count > 0, self.prior_count * surprise, 0).sum()
        return total.astype(model.basis.dtype)
