"""From coordinate maps to sets, and products of sets."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._base import checks
from .chains import Chain
from .loading import SNAP, as_array, contract, extent, namespace, on_pixels
from .maps import Affine, Field, center, grid
from .sets import Part, Transforms
from .tables import canvas_of, check_size, sample_table, shift_table

BOUNDARIES = ("pad", "wrap", "zero")
INTERPOLATIONS = ("nearest", "linear")


def as_shape(shape: int | Sequence[int], name: str = "shape") -> tuple[int, ...]:
    """Return the shape of a sample as a tuple of one to three ints."""
    sizes: Any = shape if np.ndim(shape) else [shape]
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"{name} must have one to three axes, not {shape!r}.")
    return tuple(checks.whole(f"Each size in {name}", size, 1) for size in sizes)


def on_device(tree: Any) -> Any:
    """Turn NumPy leaves into JAX arrays that stay concrete even inside `jit`."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree)


def check_sampling(boundary: str, interpolation: str) -> None:
    """Refuse an unknown way to read the latent image."""
    checks.one_of("boundary", boundary, BOUNDARIES)
    checks.one_of("interpolation", interpolation, INTERPOLATIONS)


def from_maps(
    maps: Affine | Field,
    shape: tuple[int, ...],
    parameters: dict[str, Any],
    boundary: str,
    interpolation: str,
    latent_shape: Sequence[int] | None = None,
    radius: tuple[int, ...] | None = None,
) -> Transforms:
    """Choose the latent image's size, and tabulate the maps.

    With a radius, the transformations end in all whole-pixel shifts up to it. Only the unshifted
    ones are tabulated then, on a canvas that holds the others.
    """
    check_sampling(boundary, interpolation)
    lags, canvas = math.prod(2 * r + 1 for r in radius or ()), shape
    tabled = maps
    if radius is not None:
        tabled = jax.tree.map(lambda leaf: leaf[lags // 2 :: lags], maps)
        canvas = canvas_of(shape, radius)
    count = len(jax.tree.leaves(tabled)[0])
    check_size(count, math.prod(canvas), _taps(tabled, shape, interpolation))
    sources = tabled.sources(canvas)
    if latent_shape is None:
        latent_shape = _padded(shape, sources, interpolation) if boundary == "pad" else shape
    latent_shape = as_shape(latent_shape, "latent_shape")
    if len(latent_shape) != len(shape):
        raise ValueError(f"latent_shape {latent_shape} must have as many axes as shape {shape}.")
    sampling = latent_shape, boundary, interpolation
    table = sample_table(sources, *sampling)
    if radius is not None and boundary == "wrap":  # the canvas repeats pixels that no window does
        table = table.replace(copies=sample_table(tabled.sources(shape), *sampling).copies)
    return Transforms(
        shape=shape,
        latent_shape=latent_shape,
        parameters=on_device(parameters),
        boundary=boundary,
        interpolation=interpolation,
        maps=on_device(maps),
        table=table if radius is None else None,
        frames=None if radius is None else table,
        radius=radius,
        layout="table" if radius is None else "sliding",
    )


def _taps(maps: Affine | Field, shape: tuple[int, ...], interpolation: str) -> int:
    """Foresee the table's depth from a corner of the image: two taps for each blended axis."""
    if interpolation == "nearest" or isinstance(maps, Field):
        return 1
    corner = np.minimum(np.tri(len(shape) + 1, len(shape), -1), np.array(shape) - 1)
    indices = maps.at(corner - center(shape)) + center(shape)[None, None]
    return 2 ** sum(not on_pixels(indices[..., axis]) for axis in range(len(shape)))


def _padded(shape: tuple[int, ...], sources: Any, interpolation: str) -> tuple[int, ...]:
    reach = extent(sources) - center(shape)
    margins = np.floor(reach + 0.5 + SNAP) if interpolation == "nearest" else np.ceil(reach - SNAP)
    return tuple(size + 2 * max(0, int(m)) for size, m in zip(shape, margins, strict=True))


def product(
    *sets: Transforms,
    boundary: str | None = None,
    interpolation: str | None = None,
    latent_shape: Sequence[int] | None = None,
) -> Transforms:
    """Combine the sets in every way: the first set acts first, and its index varies slowest.

    The maps are composed before any pixel is read, so an image is interpolated once and nothing
    is lost at an intermediate edge. The parameters of all sets are kept; a repeated name gets a
    suffix, as in `offsets_2`.

    If the last set is `shifts` by whole pixels up to a radius, the product needs no table of
    every transformation, and can be large: `product(flips, rotations, shifts)` suits particles.

    Sets of matrices or functions have no such maps, so their products apply each set in turn. A
    set that follows one of them reads its result, whose edge repeats under `"pad"`. To spare that,
    give it the shape of the next set's latent image.

    Args:
        *sets: Sets of the same shape.
        boundary: Needed only if the sets disagree.
        interpolation: By default linear if any set interpolates, and nearest otherwise.
        latent_shape: Overrides the latent image's size.

    Examples:
        >>> from jcomp import transforms
        >>> rotations = transforms.rotations((8, 8), [0, 90])
        >>> poses = transforms.product(rotations, transforms.shifts((8, 8), 1))
        >>> len(poses), poses.angles[9].item(), poses.offsets[9].tolist()
        (18, 90.0, [-1, -1])
    """
    if not sets:
        raise ValueError("product needs one or more sets.")
    if any(part.maps is None for part in sets):
        if (boundary, interpolation, latent_shape) != (None,) * 3:
            raise ValueError("With matrices or a function, give those options to each set itself.")
        return _in_turn(sets)
    shape = sets[0].shape
    if any(part.shape != shape for part in sets):
        raise ValueError(f"The sets must share one shape, not {[part.shape for part in sets]}.")
    if boundary is None:
        # A set whose transformations stay within the image, such as flips, suits any boundary.
        chosen = {s.boundary for s in sets if s.boundary != "pad" or s.latent_shape != shape}
        if len(chosen) > 1:
            raise ValueError(f"The sets have boundaries {sorted(chosen)}: pass boundary=.")
        boundary = chosen.pop() if chosen else "pad"
    if interpolation is None:
        tables: Any = filter(None, (s.table or s.frames for s in sets))
        blends = any(table.shares.shape[-1] > 1 for table in tables)
        interpolation = "linear" if blends else "nearest"
    sizes = [len(part) for part in sets]
    radius = sets[-1].radius if all(isinstance(part.maps, Affine) for part in sets) else None
    check_size(math.prod(sizes), math.prod(shape) if radius is None else len(shape) ** 2, 1)

    parameters = _parameters(sets)
    maps: Any = sets[-1].maps
    for part in sets[-2::-1]:  # from the last, so that a composed field is never resampled
        maps = _then(part.maps, maps, shape)
    return from_maps(maps, shape, parameters, boundary, interpolation, latent_shape, radius)


def _parameters(sets: Sequence[Transforms]) -> dict[str, Any]:
    def repeated(index: np.ndarray, values: Any) -> Any:
        return namespace(values).asarray(values)[index]

    parameters: dict[str, Any] = {}
    places = np.indices([len(part) for part in sets]).reshape(len(sets), -1)
    for position, (part, index) in enumerate(zip(sets, places, strict=True), 1):
        for name, values in part.parameters.items():
            key = f"{name}_{position}" if name in parameters else name
            parameters[key] = jax.tree.map(partial(repeated, index), values)
    return parameters


def _in_turn(sets: Sequence[Transforms]) -> Transforms:
    """Chain the sets. Whole-pixel shifts at the end keep their own back ends."""
    givens = [sets[0].latent_shape, *(part.shape for part in sets[:-1])]
    last, frames = sets[-1], None
    radius = last.radius if last.frames is None and _centered(givens[-1], last.shape) else None
    with jax.ensure_compile_time_eval():
        chains = list(map(_reading, sets, givens))
        if radius is not None:
            unmoved, canvas = jnp.zeros((1, len(radius)), int), canvas_of(last.shape, radius)
            margin = shift_table(unmoved, canvas, givens[-1], last.boundary)
            frames = reduce(Chain.then, [*chains[:-1], Chain.of(margin, 1)])
        table = reduce(Chain.then, chains)
    return Transforms(
        shape=last.shape,
        latent_shape=givens[0],
        parameters=on_device(_parameters(sets)),
        boundary="zero",
        interpolation="linear",
        maps=None,
        table=table,
        frames=frames,
        radius=radius,
        layout="table" if radius is None else "sliding",
    )


def _centered(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Tell whether two shapes that share their center also share their pixels."""
    return not (np.subtract(first, second) % 2).any()


def _reading(part: Transforms, given: tuple[int, ...]) -> Chain:
    """Return a set as a chain that reads images of the given shape."""
    if part.latent_shape != given:
        known = part.parameters
        if part.maps is None or len(given) != len(part.shape):
            raise ValueError(
                f"A set with a latent image of shape {part.latent_shape} cannot follow one that "
                f"gives images of shape {given}."
            )
        part = from_maps(part.maps, part.shape, known, part.boundary, part.interpolation, given)
    return (
        part.table if isinstance(part.table, Chain) else Chain.of(Part(transforms=part), len(part))
    )


def _then(first: Any, second: Any, shape: tuple[int, ...]) -> Any:
    """Compose maps. They lead from observed to latent positions, so `second` is undone first."""
    d = len(shape)
    if isinstance(first, Affine) and isinstance(second, Affine):
        matrices = contract("aij,bjk->abik", first.matrices, second.matrices)
        translations = first.at(as_array(second.translations))
        return Affine(matrices=matrices.reshape(-1, d, d), translations=translations.reshape(-1, d))
    sources = first.at(second.sources(shape).reshape(-1, d)).reshape(-1, math.prod(shape), d)
    return Field(displacements=(grid(shape)[None] - sources).reshape(-1, *shape, d))
