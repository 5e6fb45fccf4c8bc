"""Continuous poses for any set, as a function that JAX can differentiate by the pose.

Each link of a chain has its own part of the vector θ, whose prior is Gaussian about the member. An
affine set moves as in `warp`. A user's function has its float parameters moved, in units of the
spacing between the members'.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree, static
from ..linalg import einsum
from ..transforms import Transforms, splines
from ..transforms.chains import Chain
from ..transforms.functions import Function
from ..transforms.maps import Affine
from ..transforms.sets import Part
from .members import offsets_and_angles
from .warp import Motion


class _Fixed(PyTree):
    """A link with no continuous parameter."""

    link: Any

    def prior(self) -> np.ndarray:
        return np.zeros((0, 0))

    def at(self, index: Array, theta: Array, latent: Float[Array, " m"]) -> Float[Array, " p"]:
        return self.link.one(index, latent)

    def prepared(self, latent: Float[Array, " m"]) -> Float[Array, " m"]:
        return latent

    def parameters(self, index: Array, theta: Array) -> dict[str, Any]:
        return {}


class _Warped(_Fixed):
    link: Motion

    def prior(self) -> np.ndarray:
        return self.link.prior()

    def at(self, index: Array, theta: Array, latent: Float[Array, " m"]) -> Float[Array, " p"]:
        motion, places = self.link, self.link.to_latent(index, theta)
        spline = latent.reshape(motion.transforms.latent_shape)
        return (motion.shown(places) * splines.cubic(spline, places, motion.wraps)).ravel()

    def prepared(self, latent: Float[Array, " m"]) -> Float[Array, " m"]:
        image = latent.reshape(self.link.transforms.latent_shape)
        return splines.coefficients(image, self.link.wraps).ravel()

    def parameters(self, index: Array, theta: Array) -> dict[str, Any]:
        own = self.link.parameters(index, theta), offsets_and_angles(self.link.transforms)
        offsets, angles = (new - old[index] for new, old in zip(*own, strict=True))
        return {"offsets": offsets, "angles": angles}


class _Varied(_Fixed):
    link: Function

    def prior(self) -> np.ndarray:
        return np.eye(sum(leaf[0].size for leaf in self._floats(self.link.params)))

    def at(self, index: Array, theta: Array, latent: Float[Array, " m"]) -> Float[Array, " p"]:
        return self.link.at(self.parameters(index, theta)["params"], latent)

    def parameters(self, index: Array, theta: Array) -> dict[str, Any]:
        every = self._floats(self.link.params)
        spans, unravel = ravel_pytree([jnp.ptp(leaf, 0) for leaf in jax.lax.stop_gradient(every)])
        # As if the members lay on a grid, with as many on each axis that varies.
        count = len(jax.tree.leaves(self.link.params)[0])
        gaps = jnp.maximum(count ** (1 / jnp.maximum((spans > 0).sum(), 1)) - 1, 1)
        moves = iter(unravel((theta * spans / gaps).astype(spans.dtype)))

        def moved(leaf: Array) -> Array:
            return leaf[index] + next(moves) if self._floats(leaf) else leaf[index]

        return {"params": jax.tree.map(moved, self.link.params)}

    @staticmethod
    def _floats(params: Any) -> list[Array]:
        return [leaf for leaf in jax.tree.leaves(params) if leaf.dtype.kind == "f"]


class Continuous(PyTree):
    """A set whose member l, moved by θ, is `at(l, θ, prepared(latent))`."""

    links: tuple[_Fixed, ...]
    rows: Int[Array, "l links"]
    axes: int = static()  # of an image

    @classmethod
    def of(
        cls, transforms: Transforms, knots: tuple[int, ...] | None = None, fixed: bool = False
    ) -> Self:
        """Take any set. If it is `fixed`, θ is empty."""

        def continuous(link: Any) -> _Fixed:
            if fixed:
                return _Fixed(link=link)
            if isinstance(link, Part) and isinstance(link.transforms.maps, Affine):
                return _Warped(link=Motion(transforms=link.transforms, knots=knots))
            return (_Varied if isinstance(link, Function) else _Fixed)(link=link)

        chain = transforms.table
        if not isinstance(chain, Chain):
            chain = Chain.of(Part(transforms=transforms), len(transforms))
        links = tuple(map(continuous, chain.links))
        return cls(links=links, rows=chain.rows, axes=len(transforms.shape))

    def prior(self) -> np.ndarray:
        """Return the precision of θ."""
        return scipy.linalg.block_diag(*(link.prior() for link in self.links))

    def prepared(self, latent: Float[Array, " m"]) -> Float[Array, " m"]:
        """Do the work that all poses share."""
        return self.links[0].prepared(latent)

    def at(self, member: Int[Array, ""], theta: Array, latent: Array) -> Float[Array, " p"]:
        """Transform a prepared latent image."""
        for place, (link, index, own) in enumerate(self._each(member, theta)):
            latent = link.at(index, own, link.prepared(latent) if place else latent)
        return latent

    def parameters(self, member: Int[Array, ""], theta: Array) -> dict[str, Any]:
        """Return what θ adds to the offsets and the angle, and the first function's `params`."""
        zeros = jnp.zeros(self.axes, theta.dtype)
        found: dict[str, Any] = {"offsets": zeros, "angles": zeros[0]}
        for link, index, own in self._each(member, theta):
            for name, value in link.parameters(index, own).items():
                found[name] = found.get(name, value) if name == "params" else found[name] + value
        return found

    def _each(self, member: Array, theta: Array) -> Any:
        ends = np.cumsum([len(link.prior()) for link in self.links])
        return zip(self.links, self.rows[member], jnp.split(theta, ends[:-1]), strict=True)


class Posed(PyTree):
    """A link of a `Chain`, whose transformation i is image i's own continuous pose."""

    poses: Continuous
    members: Int[Array, " n"]
    thetas: Float[Array, "n t"]

    def chain(self, like: Any) -> Chain:
        """Return the chain of these poses, given a table of their members."""
        sizes = {"latent_size": like.latent_size, "pixels": like.pixels}
        rows = jnp.arange(len(self.members))[:, None]
        return Chain(links=(self,), rows=rows, signed=jnp.asarray(like.signed), **sizes)

    def parameters(self) -> dict[str, Any]:
        """Do as `Continuous.parameters` does, for every image."""
        return jax.vmap(self.poses.parameters)(self.members, self.thetas)

    def offset_variances(self, covariances: Float[Array, "n t t"]) -> Float[Array, "n d"]:
        """Carry the covariances of θ over to the offsets."""
        each = jax.vmap(jax.jacfwd(lambda *pose: self.poses.parameters(*pose)["offsets"], 1))
        slopes = each(self.members, self.thetas)
        return einsum("ndt,nts,nds->nd", slopes, covariances, slopes)

    def one(self, index: Int[Array, ""], latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Apply one image's pose."""
        return self.poses.at(self.members[index], self.thetas[index], self.poses.prepared(latent))
