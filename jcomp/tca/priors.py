"""The settings of an M-step, the prior on the variances, and what the priors take from the ELBO."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base import checks
from .._base.pytree import PyTree, static
from ..linalg import safe_divide
from .model import Mixture, alive, cluster_sizes, latent_variances, pixel_variances, standardize
from .schedule import Stage
from .smoothness import by_pixel, complexity

_RELATIVE_FLOOR = 1e-4
_WIDEST = 30  # times the geometric mean: a wider variance, as of a hot pixel, moves no other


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

    def floor(self, scale: Float[Array, ""], share: Any = 1) -> Float[Array, ""]:
        """Return the smallest standard variance allowed, where this share of the data's moves."""
        floor = _RELATIVE_FLOOR * share if self.min_var is None else self.min_var / scale**2
        return jnp.maximum(floor, jnp.finfo(scale.dtype).eps).astype(scale.dtype)

    def shrunk(
        self, variances: Float[Array, " m"], counts: Float[Array, " m"], stage: Stage
    ) -> Array:
        """Shrink the pixels' estimated variances toward their mean, by linear empirical Bayes.

        The more of their spread chance explains, the more they are shrunk.
        """
        shares = safe_divide(counts, counts.sum())
        logs = jnp.log(jnp.maximum(variances, jnp.finfo(variances.dtype).tiny))
        usual = jnp.minimum(variances, _WIDEST * jnp.exp((shares * logs).sum()))
        mean = (shares * usual).sum()
        chance = 2 * (shares * usual**2).sum()  # the sampling variance of a single observation
        spread = (shares * (usual - mean) ** 2).sum()
        spread -= safe_divide(2 * (usual**2 * counts / (counts + 2)).sum(), counts.sum())
        # The mean is worth this many observations.
        pooled = safe_divide(chance, jnp.maximum(spread, chance / stage.pooling))
        pooled = (self.regularization * pooled).astype(mean.dtype)
        share = jnp.maximum(safe_divide(pooled, counts + pooled), stage.even)
        return variances + share * (mean - variances)

    def penalty(self, mixture: Mixture) -> Float[Array, ""]:
        """Return what the priors on the latent images, the background and the poses cost.

        Without it, components or a pattern could stand in for a wrong registration at no cost.
        """
        model = standardize(mixture)
        total: Any = jnp.zeros((), model.basis.dtype)
        if mixture.smoothness is not None:
            noise = latent_variances(mixture) / jnp.maximum(cluster_sizes(mixture), 1)[:, None]
            costs = complexity(mixture.smoothness, model.basis, mixture.transforms.latent_shape)
            # A field of stars costs less with a variance for each pixel than with a spectrum.
            mean = jnp.minimum(costs[:, -1], by_pixel(mixture.scale * model.basis[..., -1], noise))
            each = mean + costs[:, :-1].sum(1)
            total += each.sum(where=alive(mixture)) * (self.regularization > 0)
        if mixture.background_var is not None and mixture.count is not None:
            assert mixture.background is not None
            noise = pixel_variances(mixture).mean() / mixture.count
            total += by_pixel(mixture.background.ravel(), noise)
            # A pattern needs no pose, so it would explain still images better than a scene does,
            # by log L each. It is charged that, so that only motion can speak for it.
            spared = mixture.count * math.log(len(mixture.transforms))
            total += spared * (mixture.background_var > 0)
        if self.learn_prior:
            surprise = model.log_prior + jnp.log(model.log_prior.shape[1])
            total -= jnp.where(self.prior_count > 0, self.prior_count * surprise, 0).sum()
        return total.astype(model.basis.dtype)
