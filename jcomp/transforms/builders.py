"""The standard sets: each works out its coordinate maps and leaves the rest to `from_maps`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base import checks
from .._base.advice import Advice
from .compose import as_shape, check_sampling, from_maps, on_device
from .loading import check_invertible, contract, namespace, per_transformation
from .maps import Affine, Field, inverse
from .sets import Transforms
from .tables import check_size


def identity(shape: Sequence[int]) -> Transforms:
    """Make the set that holds the identity alone. With it, TCA is factor analysis."""
    return shifts(shape, 0)


def shifts(
    shape: Sequence[int],
    radius: float | Sequence[float] | None,
    boundary: str = "pad",
    *,
    step: float = 1,
    interpolation: str = "linear",
) -> Transforms:
    """Make all shifts up to a radius, in one to three dimensions. Parameter: `offsets`.

    Args:
        shape: The shape of an observed sample.
        radius: The largest shift in pixels, for all axes or for each. With `boundary="wrap"`,
            None gives every whole-pixel shift.
        boundary: `"pad"`, `"wrap"` or `"zero"`.
        step: The spacing of the shifts; 0.5 gives half pixels. At 1 the set needs no table,
            and a fit can run it by FFT.
        interpolation: `"linear"` or `"nearest"`, for shifts that are not whole.

    Examples:
        >>> from jcomp import transforms
        >>> jitter = transforms.shifts((24, 16), radius=2)
        >>> len(jitter), jitter.latent_shape, jitter.offsets[0].tolist()
        (25, (28, 20), [-2, -2])
    """
    shape = as_shape(shape)
    if radius is None:
        if boundary != "wrap" or step != 1:
            raise ValueError("radius=None means every cyclic shift: use boundary='wrap', step=1.")
        # In the order of the FFT: 0, 1, 2, ..., -2, -1 along each axis.
        offsets = _combinations([(np.arange(n) + n // 2) % n - n // 2 for n in shape])
        return _whole_shifts(shape, offsets, "wrap", "nearest", None)
    checks.in_range("radius", radius, 0)
    checks.in_range("step", step, 0, strict=True)
    if np.shape(radius) not in ((), (len(shape),)):
        raise ValueError(f"radius must be one number, or one for each axis of {shape}.")
    radii = np.broadcast_to(np.asarray(radius), len(shape))
    if boundary == "wrap" and (2 * radii >= shape).any():
        raise ValueError(
            f"Cyclic shifts of radius {radius} repeat on {shape}. For all of them, use radius=None."
        )
    counts = np.floor(radii / step + 1e-9).astype(int).tolist()
    total = math.prod(2 * count + 1 for count in counts)
    check_size(total, len(shape) ** 2 if step == 1 else math.prod(shape), 1)
    offsets = _combinations([np.arange(-count, count + 1) for count in counts]) * step
    if step == 1:
        return _whole_shifts(shape, offsets, boundary, interpolation, tuple(counts))
    return from_maps(_translation(offsets), shape, {"offsets": offsets}, boundary, interpolation)


def _whole_shifts(
    shape: tuple[int, ...],
    offsets: np.ndarray,
    boundary: str,
    interpolation: str,
    radius: tuple[int, ...] | None,
) -> Transforms:
    check_sampling(boundary, interpolation)
    margins = radius if radius and boundary == "pad" else (0,) * len(shape)
    return Transforms(
        shape=shape,
        latent_shape=tuple(size + 2 * more for size, more in zip(shape, margins, strict=True)),
        parameters=on_device({"offsets": offsets}),
        boundary=boundary,
        interpolation=interpolation,
        maps=on_device(_translation(offsets)),
        table=None,
        every_shift=radius is None,
        radius=radius,
        layout="cyclic" if radius is None else "sliding",
    )


def shears(
    shape: Sequence[int],
    amounts: ArrayLike,
    boundary: str = "pad",
    *,
    offsets: ArrayLike | None = None,
    interpolation: str = "nearest",
) -> Transforms:
    """Make horizontal shears of an image. Parameters: `shears`, `offsets`.

    Args:
        shape: (rows, columns).
        amounts: For each shear, how many pixels the top row moves to the right of the bottom one.
        boundary: `"pad"`, `"wrap"` or `"zero"`.
        offsets: For each shear, how many pixels the middle moves to the right; by default 0.
        interpolation: `"nearest"` moves each row by whole pixels, as the paper's model needs.
            `"linear"` interpolates.

    Examples:
        >>> from jcomp import transforms
        >>> slant = transforms.shears((3, 3), [2], "zero")
        >>> slant.apply([[0, 1, 0], [0, 1, 0], [0, 1, 0]])[0].astype(int).tolist()
        [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    """
    shape = _plane(shape, "shears")
    amounts = per_transformation("amounts", amounts)
    xp = namespace(amounts, offsets)
    zero, one = xp.zeros_like(amounts), xp.ones_like(amounts)
    slope = amounts / max(shape[0] - 1, 1)
    parameters = {"shears": amounts}
    moves = np.zeros((len(amounts), 2))
    if offsets is not None:
        if len(offsets := per_transformation("offsets", offsets)) != len(amounts):
            raise ValueError(f"There are {len(amounts)} amounts but {len(offsets)} offsets.")
        moves = parameters["offsets"] = xp.stack([zero, offsets], -1)
    maps = Affine(matrices=_two_by_two(one, zero, slope, one), translations=-moves)
    return from_maps(maps, shape, parameters, boundary, interpolation)


def rotations(
    shape: Sequence[int], angles: ArrayLike, boundary: str = "pad", *, interpolation: str = "linear"
) -> Transforms:
    """Make rotations of an image about its center. Parameter: `angles`.

    Args:
        shape: (rows, columns).
        angles: A list of degrees, counterclockwise when row 0 is at the top.
        boundary: `"pad"`, `"wrap"` or `"zero"`.
        interpolation: `"linear"` or `"nearest"`.

    Examples:
        >>> from jcomp import transforms
        >>> transforms.rotations((2, 2), [90]).apply([[1, 2], [3, 4]]).tolist()
        [[[2.0, 4.0], [1.0, 3.0]]]
    """
    shape, angles = _plane(shape, "rotations"), per_transformation("angles", angles)
    xp = namespace(angles)
    cos, sin = xp.cos(xp.radians(angles)), xp.sin(xp.radians(angles))
    maps = _linear(_two_by_two(cos, sin, -sin, cos))
    return from_maps(maps, shape, {"angles": angles}, boundary, interpolation)


def scalings(
    shape: Sequence[int], scales: ArrayLike, boundary: str = "pad", *, interpolation: str = "linear"
) -> Transforms:
    """Make magnifications about the center; a scale above 1 enlarges. Parameter: `scales`."""
    shape, scales = as_shape(shape), per_transformation("scales", scales)
    checks.in_range("scales", scales, 0, strict=True)
    maps = _linear(np.eye(len(shape))[None] / scales[:, None, None])
    return from_maps(maps, shape, {"scales": scales}, boundary, interpolation)


def flips(shape: Sequence[int], axes: int | Sequence[int] = -1) -> Transforms:
    """Make every combination of reversing these axes, the identity first. Parameter: `flipped`."""
    shape = as_shape(shape)
    chosen = np.lib.array_utils.normalize_axis_tuple(axes, len(shape), "axes")
    options = [(False, True) if axis in chosen else (False,) for axis in range(len(shape))]
    flipped = np.array(list(itertools.product(*options)))
    maps = _linear(np.eye(len(shape)) * np.where(flipped, -1, 1)[:, None])
    return from_maps(maps, shape, {"flipped": flipped}, "pad", "nearest")


def affine(
    shape: Sequence[int],
    matrices: ArrayLike,
    offsets: ArrayLike | None = None,
    boundary: str = "pad",
    *,
    interpolation: str = "linear",
    latent_shape: Sequence[int] | None = None,
) -> Transforms:
    """Make maps that move the content at u to A u + t. Parameters: `matrices`, `offsets`.

    Differentiable in both, given a `latent_shape` or a boundary other than `"pad"`.

    Args:
        shape: The shape of an observed sample, with d axes.
        matrices: A, as (L, d, d).
        offsets: t, as (L, d); by default 0.
        boundary: `"pad"`, `"wrap"` or `"zero"`.
        interpolation: `"linear"` or `"nearest"`.
        latent_shape: Fixes the latent image's size. Beyond it, `"pad"` repeats the edge.
    """
    shape = as_shape(shape)
    d = len(shape)
    matrices = per_transformation("matrices", matrices, (d, d))
    offsets = (
        np.zeros((len(matrices), d))
        if offsets is None
        else per_transformation("offsets", offsets, (d,))
    )
    if len(offsets) != len(matrices):
        raise ValueError(f"There are {len(matrices)} matrices but {len(offsets)} offsets.")
    check_invertible(matrices)
    inverses = inverse(matrices)
    maps = Affine(matrices=inverses, translations=-contract("lij,lj->li", inverses, offsets))
    parameters = {"matrices": matrices, "offsets": offsets}
    return from_maps(maps, shape, parameters, boundary, interpolation, latent_shape)


def warps(
    shape: Sequence[int],
    displacements: ArrayLike,
    boundary: str = "pad",
    *,
    interpolation: str = "linear",
    latent_shape: Sequence[int] | None = None,
) -> Transforms:
    """Make warps: observed pixel x shows the latent image at x − displacements[l, x].

    A constant field is the shift with that offset. Differentiable in the fields, given a
    `latent_shape` or a boundary other than `"pad"`. Parameter: `displacements`.

    Args:
        shape: The shape of an observed sample, with d axes.
        displacements: The fields in pixels, as (L, *shape, d).
        boundary: `"pad"`, `"wrap"` or `"zero"`.
        interpolation: `"linear"` or `"nearest"`.
        latent_shape: Fixes the latent image's size. Beyond it, `"pad"` repeats the edge.
    """
    shape = as_shape(shape)
    fields = per_transformation("displacements", displacements, (*shape, len(shape)))
    maps, parameters = Field(displacements=fields), {"displacements": fields}
    return from_maps(maps, shape, parameters, boundary, interpolation, latent_shape)


def _plane(shape: Sequence[int], name: str) -> tuple[int, ...]:
    if len(shape := as_shape(shape)) != 2:
        raise ValueError(
            Advice(f"{name} act on images with two axes, not {shape}.", "for volumes, use {affine}")
        )
    return shape


def _combinations(axes: list[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def _translation(offsets: np.ndarray) -> Affine:
    count, d = offsets.shape
    return Affine(matrices=np.tile(np.eye(d), (count, 1, 1)), translations=-1.0 * offsets)


def _linear(matrices: Any) -> Affine:
    return Affine(matrices=matrices, translations=np.zeros(matrices.shape[:2]))


def _two_by_two(*entries: Any) -> Any:
    return namespace(entries).stack(entries, -1).reshape(-1, 2, 2)
