"""Continuous poses: a small motion of the latent image, before a member of the set acts on it.

The content at v moves to exp(Σ a_g G_g) (v + w(v)) + s. The generators G are those of the set's
own kinds of map, and the warp w is a natural cubic spline through displacements at knots. A
motion is the vector θ = [s, a, the knots' displacements], with a Gaussian prior.
"""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

from .._base.pytree import PyTree, static
from ..linalg import einsum, largest, matmul
from ..transforms import Transforms, splines
from ..transforms.maps import center, inverse
from ..transforms.splines import Places
from .members import offsets_and_angles

# The prior's deviations: in pixels; in radians or as a share; and as shares of the knots' spacing.
_SHIFT, _LINEAR, _STRETCH, _WARP = 1.0, 0.2, 0.05, 0.2
_FEW_KNOTS = 8
_INVERSION_STEPS = 4  # each shrinks the error by the warp's slope
_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])


class Motion(PyTree):
    """The motions that refine an affine set."""

    transforms: Transforms
    knots: tuple[int, ...] | None = static()

    @property
    def rigid(self) -> bool:
        """Whether members and motions only shift, so that each axis moves by itself."""
        names = self.transforms.parameters
        return self.knots is None and all(name.startswith("offsets") for name in names)

    @property
    def bends(self) -> bool:
        """Whether it warps traces, which have one axis."""
        return self.knots is not None and len(self.knots) == 1

    @property
    def wraps(self) -> bool:
        """Whether the images are periodic."""
        return self.transforms.boundary == "wrap"

    @property
    def generators(self) -> np.ndarray:
        """The G, as (g, d, d). A turn comes first."""
        d = len(self.transforms.shape)
        kinds = {name.partition("_")[0] for name in self.transforms.parameters}
        every = np.eye(d * d).reshape(-1, d, d)
        if "matrices" in kinds:
            return every
        known = {"angles": _TURN, "scales": np.eye(d), "shears": every[-d]}
        return np.reshape([each for name, each in known.items() if name in kinds], (-1, d, d))

    @property
    def moving(self) -> Array:
        """Which axes move: not those, such as colours, that a set of shifts leaves alone."""
        long = jnp.array(self.transforms.shape) > 1
        if len(self.generators):
            return long
        shifted = (self._maps.translations != 0).any(0)
        return long & (shifted | ~shifted.any())

    def prior(self) -> np.ndarray:
        """Return the precision of θ."""
        d = len(self.transforms.shape)
        fixed = [_SHIFT**-2] * d + [_LINEAR**-2] * len(self.generators)
        if self.knots is None:
            return np.diag(fixed)
        spacings = np.divide(self.transforms.latent_shape, np.maximum(np.add(self.knots, -1), 1))
        count = math.prod(self.knots)
        # A trace's many knots must not hold it more tightly than a few would.
        crowded = max(count / _FEW_KNOTS, 1) ** 1.5 if self.bends else 1
        warp = np.eye(count) / (_WARP * spacings.max() * crowded) ** 2
        for axis, spacing in enumerate(spacings):
            parts: list[Any] = [np.eye(count) for count in self.knots]
            parts[axis] = np.diff(parts[axis], axis=0) / (_STRETCH * spacing)
            differences = reduce(np.kron, parts)
            warp += differences.T @ differences
        prior = np.pad(np.kron(np.eye(d), warp), (len(fixed), 0))
        prior[np.diag_indices(len(fixed))] = fixed
        return prior

    def reach(self, theta: Float[Array, " t"]) -> Float[Array, ""]:
        """Return about how many pixels a motion moves the farthest point."""
        shift, amounts, knots = self._split(theta)
        radius = max(self.transforms.shape) / 2
        return (
            largest(abs(shift)) + radius * abs(amounts).sum() + largest(jnp.append(abs(knots), 0))
        )

    def to_sensor(self, member: Int[Array, ""], theta: Float[Array, " t"]) -> Places:
        """Return where on the sensor each latent pixel lands."""
        shape, latent_shape = self.transforms.shape, self.transforms.latent_shape
        matrix, translation = self._affine(member, theta)
        if self.rigid:
            return _axes(latent_shape, _middle(shape, theta) - translation)
        places = _grid(latent_shape, theta) + self._warp(theta)
        matrix = inverse(matrix[None])[0].astype(theta.dtype)
        return _mapped(matrix, places, _middle(shape, theta) - matmul(matrix, translation))

    def to_latent(self, member: Int[Array, ""], theta: Float[Array, " t"]) -> Places:
        """Return which place of the latent image each of the sensor's pixels shows."""
        shape = self.transforms.shape
        matrix, translation = self._affine(member, theta)
        translation += _middle(self.transforms.latent_shape, theta)
        if self.rigid:
            return _axes(shape, translation)
        places = targets = _mapped(matrix, _grid(shape, theta), translation)
        if self.knots is not None:
            warp = self._warp(theta)
            for _ in range(_INVERSION_STEPS):
                moves = [splines.linear(along, places, self.wraps) for along in warp]
                places = [target - move for target, move in zip(targets, moves, strict=True)]
        return places

    def on_sensor(self, places: Places, margins: Any = None) -> Any:
        """Return 1 at places that lie on the sensor, or this far within it, and 0 beyond."""
        shape = self.transforms.shape
        if self.wraps:
            if margins is None:
                return 1
            places = [(place + 0.5) % n - 0.5 for place, n in zip(places, shape, strict=True)]
        return splines.inside(places, shape, (0,) * len(shape) if margins is None else margins)

    def shown(self, sources: Places) -> Any:
        """Return 0 where the boundary fills the sensor with zeros."""
        if self.transforms.boundary != "zero":
            return 1
        return splines.inside(sources, self.transforms.latent_shape, (0,) * len(sources))

    def core(self) -> tuple["Motion", list[slice]]:
        """Return the motion on the part of the latent image from which one is found, and that part.

        Rotations take a wide margin, most of which any one image does not show.
        """
        latent = self.transforms.latent_shape
        spare = np.subtract(latent, self.transforms.shape).clip(0)
        margins = (spare // 2 * (self.knots is None and not self.rigid)).tolist()
        core = [slice(margin, size - margin) for size, margin in zip(latent, margins, strict=True)]
        shape = tuple(part.stop - part.start for part in core)
        return self.replace(transforms=self.transforms.replace(latent_shape=shape)), core

    def blur(self, images: Array, width: Array) -> Array:
        """Smooth latent images along the axes that move, by a Gaussian of this deviation."""
        shape, moving = self.transforms.latent_shape, self.moving
        axes = tuple(range(-len(shape), 0))
        waves = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
        squares = sum(jnp.asarray(f**2, width.dtype) * moving[k] for k, f in enumerate(waves))
        spectra = jnp.fft.rfftn(images, axes=axes)
        gains = jnp.broadcast_to(jnp.exp(-2 * (math.pi * width) ** 2 * squares), spectra.shape)
        return jnp.fft.irfftn(spectra * gains, shape, axes)

    def change(
        self, slopes: Float[Array, "d *shape"], theta: Float[Array, " t"]
    ) -> Float[Array, "*shape"]:
        """Return what a motion does to a latent image of these slopes, to first order."""
        d, (shift, amounts, _) = len(slopes), self._split(theta)
        linear = einsum("g,gij->ij", amounts, self.generators.astype(amounts.dtype))
        places = _grid(self.transforms.latent_shape, slopes)
        moves = jnp.stack(_mapped(linear, places, shift)) + self._warp(theta)
        return -(slopes * moves * self.moving.reshape(d, *[1] * d)).sum(0)

    def normal_equations(
        self,
        slopes: Float[Array, "d *shape"],
        others: Float[Array, "c *shape"],
        weights: Float[Array, "*shape"],
    ) -> Float[Array, "tc tc"]:
        """Return Cᵀ diag(weights) C; C is what θ does to an image of these slopes, then others."""
        d = len(slopes)
        slopes = -slopes * self.moving.reshape(d, *[1] * d)
        places = _grid(self.transforms.latent_shape, slopes)
        turned = [(slopes * jnp.stack(_mapped(g, places))).sum(0)[None] for g in self.generators]
        columns = jnp.concatenate([slopes, *turned, others])
        weighted = columns * weights[None]
        # Row by row: under vmap, a product of two such flat matrices is five times as slow.
        flat = partial(jax.lax.collapse, start_dimension=1)
        plain = jax.lax.map(partial(matmul, flat(columns)), flat(weighted))
        if self.knots is None:
            return plain
        # The knots' columns are never formed: their bases are products of one for each axis.
        bases = self._bases()
        cross = _project(weighted[:, None] * slopes[None], bases).reshape(len(columns), -1)
        if self.bends:  # with many knots, the products of their pairs would be large
            basis = jnp.asarray(bases[0], slopes.dtype)
            own = matmul(basis.T * (weighted[0] * slopes[0])[None], basis)
        else:
            pairs = [(each[:, :, None] * each[:, None]).reshape(len(each), -1) for each in bases]
            own = _project(weighted[:d, None] * slopes[None], pairs)
        own = own.reshape(d, d, *np.repeat(self.knots, 2))
        own = own.transpose(*range(0, own.ndim, 2), *range(1, own.ndim, 2))
        whole = jnp.block([[plain, cross], [cross.T, own.reshape(cross.shape[1], -1)]])
        index = np.arange(len(whole))
        first = d + len(turned)
        order = np.concatenate([index[:first], index[len(plain) :], index[first : len(plain)]])
        return whole[order][:, order]

    def parameters(
        self, member: Int[Array, ""], theta: Float[Array, " t"]
    ) -> tuple[Float[Array, " d"], Float[Array, ""]]:
        """Return the offsets and the angle that a member of the set would have in this pose."""
        maps, known = self._maps, self.transforms.parameters
        shifts, angles = offsets_and_angles(self.transforms)
        shift, amounts, knots = self._split(theta)
        if self.knots is not None:  # its mean is a shift
            warp = self._warp(theta).reshape(len(shift), -1).mean(1)
            shift += matmul(self._exponential(amounts), warp)
        place = shift - maps.translations[member].astype(theta.dtype)
        forward = inverse(maps.matrices).astype(theta.dtype)
        offsets = matmul(forward[member], place)
        if "offsets" in known:  # a product can shift before it turns
            first = abs(shifts + maps.translations).max() < 1e-3
            first &= (maps.translations != 0).any()
            offsets = jnp.where(first, matmul(self._exponential(-amounts), place), offsets)
        if "angles" not in known:
            return offsets, jnp.zeros((), theta.dtype)
        turn = (amounts[2] - amounts[1]) / 2 if "matrices" in known else amounts[0]
        if "flipped" in known:  # a mirror that acts before the turn reverses it
            signs, sines = jnp.where(known["flipped"], -1, 1), jnp.sin(jnp.radians(angles))
            first = (forward[:, 1, 0] * sines * (signs[:, 0] - signs[:, 1])).sum() >= 0
            turn *= jnp.where(first, signs[member].prod(), 1)
        return offsets, (angles[member] + jnp.degrees(turn)).astype(theta.dtype)

    @property
    def _maps(self) -> Any:
        return self.transforms.maps

    def _split(self, theta: Array) -> list[Array]:
        d = len(self.transforms.shape)
        return jnp.split(theta, [d, d + len(self.generators)])

    def _affine(self, member: Array, theta: Array) -> tuple[Array, Array]:
        """Return the map from the sensor to the warped latent image, about their centers."""
        shift, amounts, _ = self._split(theta)
        matrix = self._maps.matrices[member].astype(theta.dtype)
        translation = self._maps.translations[member].astype(theta.dtype) - shift
        if not len(amounts):
            return matrix, translation
        undo = self._exponential(-amounts)
        return matmul(undo, matrix), matmul(undo, translation)

    def _exponential(self, amounts: Array) -> Array:
        """Return exp(Σ a G) by its series, which suits a small motion."""
        small = einsum("g,gij->ij", amounts, self.generators.astype(amounts.dtype))
        total = identity = jnp.eye(len(small), dtype=small.dtype)
        for order in range(6, 0, -1):
            total = identity + matmul(small, total) / order
        return total

    def _bases(self) -> list[np.ndarray]:
        """Return, for each axis, every knot's spline at every pixel."""
        spline = partial(scipy.interpolate.CubicSpline, bc_type="natural")
        return [
            spline(np.linspace(0, n - 1, k), np.eye(k))(np.arange(n)) if k > 1 else np.ones((n, 1))
            for n, k in zip(self.transforms.latent_shape, self.knots or (), strict=True)
        ]

    def _warp(self, theta: Array) -> Any:
        """Return w at the latent pixels, as (d, *shape); without knots, 0."""
        if self.knots is None:
            return 0
        knots = self._split(theta)[2].reshape(-1, *self.knots)
        return _project(knots, [basis.T for basis in self._bases()])


def _project(array: Array, matrices: list[np.ndarray]) -> Array:
    """Multiply each of the last axes by its own matrix."""
    for matrix in matrices:
        array = matmul(jnp.moveaxis(array, -len(matrices), -1), matrix.astype(array.dtype))
    return array


def _middle(shape: tuple[int, ...], like: Array) -> Array:
    return jnp.asarray(center(shape), like.dtype)


def _axes(shape: tuple[int, ...], offset: Array) -> list[Array]:
    """Return each axis' positions from the center, plus an offset."""
    return [
        jnp.arange(n, dtype=offset.dtype) - (n - 1) / 2 + offset[k] for k, n in enumerate(shape)
    ]


def _grid(shape: tuple[int, ...], like: Array) -> Array:
    return jnp.stack(jnp.meshgrid(*_axes(shape, jnp.zeros(len(shape), like.dtype)), indexing="ij"))


def _mapped(matrix: Any, places: Array, offset: Any = (0, 0, 0)) -> list[Array]:
    matrix = jnp.asarray(matrix, places.dtype)
    return [sum(map(jnp.multiply, row, places), offset[k]) for k, row in enumerate(matrix)]
