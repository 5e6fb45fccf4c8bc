"""Noise models. Each gives the variance of an observation as a function of its mean.

A family of your own is any object with `variance(mean)`. If it also has `bounds`, the lowest and
highest possible values, the data is checked against them and the denoised values are clipped. glm
fits it by quasi-likelihood, so `log_prob` lacks a constant; with an upper bound the link is the
logit. To differentiate with respect to its parameters, make it a pytree. Otherwise they are
constants, and a fit compiles again if they change.

Parameters are numbers, or arrays that broadcast to one sample's shape.
"""

import abc
import math
from dataclasses import field
from typing import Any, ClassVar, Protocol, Self, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ._base import checks
from ._base.pytree import PyTree, foreign
from .linalg.likelihoods import Terms, logistic_terms, lognormal_mean, poisson_terms, stirling

__all__ = ["Binomial", "Family", "Gamma", "Gaussian", "NegativeBinomial", "Poisson"]

Parameter: TypeAlias = float | np.ndarray | Array


@runtime_checkable
class Family(Protocol):
    """The interface of a noise model."""

    def variance(self, mean: Any, /) -> Any:
        """Return the variance of an observation with this mean, elementwise."""


@runtime_checkable
class _Bounded(Protocol):
    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]: ...


class Declared(PyTree, abc.ABC):
    """The full interface that the library uses. `declared` wraps any family in it."""

    _discrete: ClassVar[bool] = False  # its values are whole numbers
    _ceiling: ClassVar[str] = ""  # how a message introduces its highest value
    _proportional: ClassVar[bool] = False  # its variance is a multiple of its mean

    @property
    @abc.abstractmethod
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and the highest possible value."""

    @abc.abstractmethod
    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return the variance of an observation with this mean, elementwise."""

    def _variance_terms(self, mean: Float[Array, "..."]) -> Float[Array, "3 ..."]:
        """Return a, b and c in variance(s · mean) = a + b s + c s², exact for any quadratic."""
        zero, half, one = (_like(self.variance(s * mean), mean) for s in (0, 0.5, 1))
        curve = 2 * (one - 2 * half + zero)
        return jnp.stack([zero, one - zero - curve, curve])


class _Own(Declared):
    """A user's family, with defaults for what it leaves out."""

    family: Any = foreign()

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.family.bounds if isinstance(self.family, _Bounded) else (-math.inf, math.inf)

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        return self.family.variance(mean)


def declared(family: Family) -> Declared:
    """Return the family with the full interface."""
    return family if isinstance(family, Declared) else _Own(family=family)


class _BuiltIn(Declared):
    _discrete: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            vars(self)[name] = checks.positive(name, value)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and the highest possible value."""
        return 0.0, math.inf


def _like(parameter: Any, mean: Any) -> Float[Array, "..."]:
    return jnp.broadcast_to(jnp.asarray(parameter, jnp.result_type(mean, 1.0)), jnp.shape(mean))


class Counting(_BuiltIn):
    """A family with a link, and a likelihood for a normal linear predictor η.

    The likelihood's methods take flat samples, so they belong to the result of `_per_feature`.
    """

    def _per_feature(self, shape: tuple[int, ...], dtype: Any) -> Self:
        """Return the family with one entry of each parameter for each feature."""
        given = {name: jnp.asarray(value, dtype) for name, value in vars(self).items()}
        return self.replace(**{k: jnp.broadcast_to(v, shape).ravel() for k, v in given.items()})

    @abc.abstractmethod
    def _elbo_terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Return a lower bound on each count's expected log-likelihood, less its `_peak`."""

    @abc.abstractmethod
    def _peak(self, counts: Array, features: Array) -> Array:
        """Return the largest log-likelihood that these features' counts can have."""

    def _link(self, expected: Float[Array, " p"]) -> Float[Array, " p"]:
        """Apply the link function."""
        return jnp.log(expected)

    def _expected(self, mean: Array, variance: Any) -> Array:
        """Return the expected counts."""
        return lognormal_mean(mean, variance)

    def _tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Return how much half a variance acts like a rise of the mean."""
        return jnp.ones_like(mean)


class Poisson(Counting):
    """Counts of independent events, such as photons or molecules: variance μ."""

    _proportional: ClassVar[bool] = True

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return μ."""
        return _like(1, mean) * mean

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        return jax.random.poisson(key, mean)

    def _elbo_terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        return poisson_terms(counts, mean, variance)

    def _peak(self, counts: Array, features: Array) -> Array:
        return -stirling(counts)


class Binomial(Counting):
    """Successes in a fixed number of trials; genotypes have 2. Variance μ (1 − μ / trials).

    Examples:
        >>> from jcomp import families
        >>> families.Binomial(2).variance(1.0).item()
        0.5
    """

    _ceiling: ClassVar[str] = "trials = "
    trials: Parameter = field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.in_range("trials", self.trials, 1)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and the highest possible value."""
        return 0.0, self.trials

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return μ (1 − μ / trials)."""
        trials = _like(self.trials, mean)
        return (trials - mean) * mean / trials

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        trials = _like(self.trials, mean)
        return jax.random.binomial(key, trials, mean / trials)

    def _elbo_terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        return logistic_terms(counts, jnp.asarray(self.trials)[None] - counts, mean, variance)

    def _peak(self, counts: Array, features: Array) -> Array:
        trials = jnp.asarray(self.trials)
        rest = stirling(trials)[features] - stirling(trials[features] - counts)
        return (rest - stirling(counts)) * jnp.sign(counts)

    def _link(self, expected: Float[Array, " p"]) -> Float[Array, " p"]:
        """Return the logit."""
        return jnp.log(expected) - jnp.log(self.trials - expected)

    def _expected(self, mean: Array, variance: Any) -> Array:
        """Use the probit approximation."""
        probability = jax.nn.sigmoid(mean / jnp.sqrt(1 + math.pi * variance / 8))
        return jnp.asarray(self.trials)[None] * probability

    def _tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Go from 1 for rare successes to −1 for rare failures."""
        return -jnp.tanh(mean / 2)


class NegativeBinomial(Counting):
    """Overdispersed counts: variance μ + μ² / theta.

    `glm.fit` learns theta if it is left out. ePCA needs it, and `epca.estimate_theta` finds it.
    """

    theta: Parameter | None = field(default=None, kw_only=False)

    def __post_init__(self) -> None:
        if self.theta is not None:
            super().__post_init__()

    @property
    def _theta(self) -> Parameter:
        if self.theta is None:
            raise ValueError(
                "This NegativeBinomial has no theta, and only glm.fit can learn it. Pass the value "
                "from epca.estimate_theta."
            )
        return self.theta

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return μ + μ² / theta."""
        return _like(mean, mean) ** 2 / _like(self._theta, mean) + mean

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        rate_key, count_key = jax.random.split(key)
        return jax.random.poisson(count_key, Gamma(self._theta).sample(rate_key, mean))

    def _elbo_terms(self, counts: Array, mean: Array, variance: Any) -> Terms:
        """Take the counts for successes before θ failures, at odds of exp(η) / θ."""
        theta = jnp.asarray(self._theta)
        return logistic_terms(counts, theta[None], mean - jnp.log(theta)[None], variance)

    def _peak(self, counts: Array, features: Array) -> Array:
        each = jnp.asarray(self._theta)
        theta = each[features]
        binomial = stirling(counts + theta) - stirling(each)[features] - stirling(counts)
        return (binomial - jnp.log(1 + counts / theta)) * jnp.sign(counts)

    def _tilt(self, mean: Float[Array, " p"]) -> Float[Array, " p"]:
        """Go from 1 for counts far under θ to −1 for those far over it."""
        return -jnp.tanh((mean - jnp.log(self._theta)) / 2)


class Gaussian(_BuiltIn):
    """Noise of known variance `var`, whatever the mean."""

    _discrete: ClassVar[bool] = False
    var: Parameter = field(kw_only=False)

    @property
    def bounds(self) -> tuple[Any, Any]:
        """The lowest and the highest possible value."""
        return -math.inf, math.inf

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return var."""
        return _like(self.var, mean)

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        deviation = jnp.sqrt(self.variance(mean))
        return deviation * jax.random.normal(key, deviation.shape, deviation.dtype) + mean


class Gamma(_BuiltIn):
    """Multiplicative noise, such as speckle: variance μ² / shape."""

    _discrete: ClassVar[bool] = False
    shape: Parameter = field(kw_only=False)

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return μ² / shape."""
        return _like(mean, mean) ** 2 / _like(self.shape, mean)

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        shape = _like(self.shape, mean)
        return jax.random.gamma(key, shape, dtype=shape.dtype) * mean / shape
