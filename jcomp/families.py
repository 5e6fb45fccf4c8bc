"""Noise models: each maps a mean to the variance around it.

For ePCA, a family of your own is any object with `variance(mean)`. With `bounds`, a pair of the
lowest and highest possible values, it also gets validation and clipping. To differentiate with
respect to its parameters, make it a pytree. Otherwise they are constants, and a fit compiles again
if they change.

Parameters are numbers, or arrays that broadcast to one sample's shape.
"""

import abc
import math
from dataclasses import field
from typing import Any, ClassVar, Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from ._base import checks
from ._base.pytree import PyTree, foreign

__all__ = ["Binomial", "Family", "Gamma", "Gaussian", "NegativeBinomial", "Poisson"]

Parameter: TypeAlias = float | np.ndarray | Array


@runtime_checkable
class Family(Protocol):
    """What ePCA needs to know about the noise."""

    def variance(self, mean: Any, /) -> Any:
        """Return the variance of an observation with this mean, elementwise."""


@runtime_checkable
class _Bounded(Protocol):
    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]: ...


class Declared(PyTree, abc.ABC):
    """All that the library may ask of a family. `declared` gives any family in this form."""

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

    def _terms(self, mean: Float[Array, "..."]) -> Float[Array, "3 ..."]:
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
    """Return a family that answers every question."""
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


class Poisson(_BuiltIn):
    """Counts of independent events, such as photons or molecules: variance μ."""

    _proportional: ClassVar[bool] = True

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return μ."""
        return _like(1, mean) * mean

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        return jax.random.poisson(key, mean)


class Binomial(_BuiltIn):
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


class NegativeBinomial(_BuiltIn):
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
                "This NegativeBinomial has no theta, which only glm.fit learns. Give one: "
                "epca.estimate_theta finds it."
            )
        return self.theta

    def variance(self, mean: Parameter) -> Float[Array, "..."]:
        """Return μ + μ² / theta."""
        return _like(mean, mean) ** 2 / _like(self._theta, mean) + mean

    def sample(self, key: Array, mean: Parameter) -> Array:
        """Draw one observation for each mean."""
        rate_key, count_key = jax.random.split(key)
        return jax.random.poisson(count_key, Gamma(self._theta).sample(rate_key, mean))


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
