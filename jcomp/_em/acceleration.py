"""Anderson acceleration of an iteration x ← F(x), on any pytree of arrays.

The next point mixes the last few images F(x), with the weights under which their residuals
F(x) − x cancel best. The differences of the residuals are kept orthonormal, as in Tang et al.,
"Anderson Acceleration with Truncated Gram–Schmidt", so no system has to be solved. For a linear F
and a long enough memory, the method is GMRES.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._base.pytree import PyTree
from ..linalg import einsum, safe_divide, safe_sqrt

DEPTH = 4  # of a fit's memory
_INDEPENDENT = 1e-3  # the least share of a difference that must be new, or rounding would rule it


class History(PyTree):
    """The iteration's memory.

    Attributes:
        point: The last point that was proposed.
        image: F at the point before it: where the plain iteration would be.
        residual: That image less its point.
        differences: Orthonormal combinations of the residuals' differences, along a leading axis.
        changes: The same combinations of the images' differences.
        length: How many residuals it has seen; −1 if it does not know the last point either.
    """

    point: Any
    image: Any
    residual: Any
    differences: Any
    changes: Any
    length: Int[Array, ""]

    @classmethod
    def at(cls, point: Any, depth: int = DEPTH) -> Self:
        """Begin at a point."""
        zeros = jax.tree.map(lambda x: jnp.zeros((depth, *x.shape), x.dtype), point)
        return cls(
            point=point,
            image=point,
            residual=jax.tree.map(jnp.zeros_like, point),
            differences=zeros,
            changes=zeros,
            length=jnp.zeros((), jnp.int32),
        )

    @property
    def extrapolated(self) -> Bool[Array, ""]:
        """Whether `point` is more than a plain step, and so needs a guard."""
        return self.length > 1

    def forgotten(self, where: Any = True) -> Self:
        """Return a history whose next point is the next image as it is."""
        return self.replace(length=jnp.where(where, -1, self.length))

    def guarded(self, image: Any, worse: Any) -> Self:
        """Go on from F(point); but if an extrapolation made things worse, from the plain step."""
        back = worse & self.extrapolated
        image = jax.tree.map(lambda old, new: jnp.where(back, old, new), self.image, image)
        return self.forgotten(back).mixed(image)

    def mixed(self, image: Any) -> Self:
        """Take note of F(point), and propose the next point."""
        slots = jnp.arange(len(jax.tree.leaves(self.changes)[0]))
        newest = (self.length - 1) % len(slots)
        residual = _minus(image, self.point)
        difference, change = _minus(residual, self.residual), _minus(image, self.image)
        whole = norm(difference)
        older = (slots < self.length) & (slots != newest)
        along = jnp.where(older, _inner(self.differences, difference), 0)
        difference = _minus(difference, _combined(along, self.differences))
        change, new = _minus(change, _combined(along, self.changes)), norm(difference)
        scale = safe_divide(1, new) * (new > _INDEPENDENT * whole)

        def stored(rows: Array, row: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(rows, scale * row, newest, 0)

        differences = jax.tree.map(stored, self.differences, difference)
        changes = jax.tree.map(stored, self.changes, change)
        weights = jnp.where(slots < self.length, _inner(differences, residual), 0)
        return self.replace(
            point=_minus(image, _combined(weights, changes)),
            image=image,
            residual=residual,
            differences=differences,
            changes=changes,
            length=self.length + 1,
        )


def norm(tree: Any) -> Float[Array, ""]:
    """Return the length of all of a tree's entries together."""
    return safe_sqrt(jax.tree.reduce(jnp.add, jax.tree.map(lambda leaf: (leaf**2).sum(), tree)))


def _minus(left: Any, right: Any) -> Any:
    return jax.tree.map(jnp.subtract, left, right)


def _inner(rows: Any, vector: Any) -> Float[Array, " depth"]:
    def each(rows: Array, vector: Array) -> Array:
        return (rows * vector[None]).sum(range(1, rows.ndim))

    return jax.tree.reduce(jnp.add, jax.tree.map(each, rows, vector))


def _combined(weights: Float[Array, " depth"], rows: Any) -> Any:
    return jax.tree.map(lambda leaf: einsum("d,d...->...", weights, leaf), rows)
