"""The top of the whitened spectrum, by products with the data alone."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from .._counts.moments import FeatureMoments
from .._counts.residuals import Residuals
from .._data import Samples
from ..linalg import Eigenpairs, top_eigenpairs
from .shrinkage import edge


class Whitened(PyTree):
    """The operator D^-½ S D^-½, which is S_h + I."""

    samples: Samples
    whitener: Float[Array, " p"]

    def __call__(self, block: Any) -> Float[Array, "p k"]:
        """Multiply a block of columns, in one pass over the data."""
        return self.samples.sum(_product, self.whitener, block)


def _product(residuals: Residuals, whitener: Array, block: Array) -> Float[Array, "p k"]:
    return whitener[:, None] * residuals.gram(whitener[:, None] * block)


class Solver(PyTree):
    """The eigensolver's settings."""

    rank: int = static()
    kept: int = static()  # how many pairs are kept, in case the rank is too low
    max_passes: int = static()
    tol: Any
    start: Any  # random columns, enough for the kept pairs
    slack: Any = 0.0

    @property
    def widened(self) -> "Solver":
        """Settings that converge all the pairs that the noise is measured around."""
        return self.replace(rank=self.kept)

    def loosened(self, exact: Any) -> "Solver":
        """Return settings for a spectrum that only leads to the next one, unless it is `exact`."""
        return self.replace(tol=self.tol ** (0.5 + 0.5 * exact))

    def solve(
        self, residuals: Samples, moments: FeatureMoments, stop_early: bool = False
    ) -> Eigenpairs:
        """Return the top eigenpairs of S_h + I."""
        whitener, floor = _scales(moments)
        operator = Whitened(samples=residuals, whitener=whitener)
        limits = {"tol": self.tol, "max_passes": self.max_passes, "floor": floor}
        return top_eigenpairs(
            operator, self.start, self.rank, slack=self.slack, stop_early=stop_early, **limits
        )


def noise_edge(moments: FeatureMoments) -> Float[Array, ""]:
    """Return the largest eigenvalue of the family's noise, in large samples."""
    return _scales(moments)[1]


@compiled
def _scales(moments: FeatureMoments) -> tuple[Float[Array, " p"], Float[Array, ""]]:
    return moments.whitener, jnp.asarray(edge(moments.gamma))
