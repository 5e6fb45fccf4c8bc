"""Dense arrays that stay on disk until sliced, and how their axes become samples."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._datasets import Annotations
from ._source import FileAdvice, Options, Refusal, Source, choose

Index = tuple[slice, ...]

ARRAY_OPTIONS = ("transpose", "pixels_as_samples")
_SLAB_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array whose `take` reads the part given by one slice for each axis.

    Where the file says so, `axes` has the meaning of every axis, and `places` its coordinates.
    Its `warnings` pass to the source that is made of it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    take: Callable[[Index], np.ndarray]
    axes: tuple[str | None, ...] = ()
    places: tuple[ArrayLike | None, ...] = ()
    warnings: tuple[str, ...] = ()

    def whole(self) -> np.ndarray:
        """Read all the values."""
        return self.take((slice(None),) * len(self.shape))

    def warned(self, *warnings: str) -> "LazyArray":
        """Return the array with more warnings."""
        return replace(self, warnings=(*self.warnings, *warnings))

    def moved(self, source: int, destination: int) -> "LazyArray":
        """Return the array with one axis in another position."""
        order = [axis for axis in range(len(self.shape)) if axis != source]
        order.insert(destination, source)
        return LazyArray(
            tuple(self.shape[axis] for axis in order),
            self.dtype,
            lambda index: self.take(tuple(index[i] for i in np.argsort(order))).transpose(order),
            self.axes and tuple(self.axes[axis] for axis in order),
            self.places and tuple(self.places[axis] for axis in order),
            self.warnings,
        )

    def alone(self) -> "LazyArray":
        """Return a stack with this array as its only entry."""
        return LazyArray(
            (1, *self.shape),
            self.dtype,
            lambda index: self.take(index[1:])[None][index[0]],
            self.axes and (None, *self.axes),
            self.places and (None, *self.places),
            self.warnings,
        )


def mapped(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, order: Literal["C", "F"] = "C"
) -> LazyArray:
    """Return an array that is stored uncompressed from `offset` on."""
    if path.stat().st_size < offset + math.prod(shape) * dtype.itemsize:
        raise Refusal(f"it is truncated: too short for its shape {shape}; copy or export it again")

    def take(index: Index) -> np.ndarray:
        def view() -> np.ndarray:
            return np.memmap(path, dtype, "r", offset, shape, order)[index]

        # Pages of a map count as resident until it is closed, so each slab gets its own map.
        part = view()
        result = np.empty(part.shape, dtype)
        axis = 0 if order == "C" else len(shape) - 1
        step = max(1, _SLAB_BYTES // part.strides[axis])
        for start in range(0, part.shape[axis], step):
            slab = (*[slice(None)] * axis, slice(start, start + step))
            result[slab] = view()[slab]
        return result

    return LazyArray(shape, dtype, take)


def stacked(
    frame: Callable[[int], np.ndarray], shape: tuple[int, ...], dtype: np.dtype, leading: int = 1
) -> LazyArray:
    """Return an array that is read frame by frame. Its `leading` axes number them, in C order."""
    numbers = np.arange(math.prod(shape[:leading])).reshape(shape[:leading])

    def take(index: Index) -> np.ndarray:
        result = np.empty(np.broadcast_to(0, shape)[index].shape, dtype)
        for place, number in np.ndenumerate(numbers[index[:leading]]):
            result[place] = frame(int(number)).reshape(shape[leading:])[index[leading:]]
        return result

    return LazyArray(shape, dtype, take)


def pieces(starts: Sequence[int], first: int, last: int) -> Iterator[tuple[int, int, int]]:
    """Split a range among parts that begin at `starts`. Yield each part's number and own range."""
    for part in range(bisect_right(starts, first) - 1, bisect_left(starts, last)):
        yield part, max(first - starts[part], 0), min(last, starts[part + 1]) - starts[part]


def joined(parts: Sequence[LazyArray]) -> LazyArray:
    """Concatenate stacks."""
    if len(parts) == 1:
        return parts[0]
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        sizes = f"{min(shapes)} and {max(shapes)}"
        raise Refusal(f"its images differ in size, {sizes}; crop them to one size")
    starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
    dtype = np.result_type(*{part.dtype for part in parts})

    def take(index: Index) -> np.ndarray:
        ranges = pieces(starts, *index[0].indices(starts[-1])[:2])
        blocks = [parts[k].take((slice(start, stop), *index[1:])) for k, start, stop in ranges]
        return np.concatenate(blocks, dtype=dtype)

    warnings = tuple(text for part in parts for text in part.warnings)
    return LazyArray((starts[-1], *shapes.pop()), dtype, take, parts[0].axes, (), warnings)


def compressed(array: LazyArray, kept: np.ndarray, axis: int = 0) -> LazyArray:
    """Return the entries along an axis where `kept` is true, as `numpy.compress` does."""
    if kept.all():
        return array
    numbers = np.flatnonzero(kept)

    def take(index: Index) -> np.ndarray:
        wanted = numbers[index[axis]]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        parts = ((*index[:axis], slice(run[0], run[-1] + 1), *index[axis + 1 :]) for run in runs)
        return np.concatenate([array.take(part) for part in parts], axis)

    shape = (*array.shape[:axis], len(numbers), *array.shape[axis + 1 :])
    return replace(array, shape=shape, take=take)


def elementwise(
    function: Callable[..., np.ndarray], dtype: DTypeLike, array: LazyArray, *others: LazyArray
) -> LazyArray:
    """Return a function of an array's values, and of others that broadcast against it."""

    def part(other: LazyArray, index: Index) -> np.ndarray:
        own = zip(index[len(index) - len(other.shape) :], other.shape, strict=True)
        return other.take(tuple(i if size > 1 else slice(None) for i, size in own))

    def take(index: Index) -> np.ndarray:
        return function(*(part(each, index) for each in (array, *others))).astype(dtype, copy=False)

    return replace(array, dtype=np.dtype(dtype), take=take)


def missing_unless(
    valid: Callable[..., ArrayLike], array: LazyArray, *others: LazyArray
) -> LazyArray:
    """Return floats, with NaN wherever a test of the values, and of other arrays, fails."""
    dtype = np.promote_types(array.dtype, np.float32)
    nan = dtype.type(np.nan)
    return elementwise(lambda x, *rest: np.where(valid(x, *rest), x, nan), dtype, array, *others)


def coordinates(places: ArrayLike) -> np.ndarray | None:
    """Return numbers that rise or fall throughout, as those of an axis do."""
    steps = np.diff(values := np.asarray(places, float))
    return (
        values if np.isfinite(values).all() and ((steps > 0).all() or (steps < 0).all()) else None
    )


def choose_array(shapes: Mapping[str, tuple[int, ...]], chosen: str | None) -> str:
    """Pick among a file's numeric arrays. Unless named, vectors give way to matrices."""
    matrices = [name for name, shape in shapes.items() if sum(size > 1 for size in shape) > 1]
    candidates = shapes if chosen in shapes else matrices or shapes
    return choose(candidates, chosen, "dataset", "numeric array")


def array_source(array: LazyArray, options: Options) -> Source:
    """Make samples of an array's first axis, or first two for pixels; last, if transposed."""
    ndim, count = len(array.shape), 2 if options.pixels_as_samples else 1
    most = 4 if "channel" in array.axes[:-2] else 3  # a hyperstack has both planes and channels
    if not 1 <= ndim - count <= most:
        layout = "(height, width, ...)" if options.pixels_as_samples else "(samples, ...)"
        raise Refusal(
            f"its shape is {array.shape}; save it as {layout}, with one to three axes for a sample"
        )
    first = ndim - count if options.transpose else 0
    sample_axes = range(first, first + count)
    grid = array.shape[first : first + count]
    shape = array.shape[:first] + array.shape[first + count :]
    width = math.prod(grid[1:])

    def rows(start: int, stop: int) -> np.ndarray:
        top, bottom = start // width, math.ceil(stop / width)  # whole rows of the grid
        index = tuple(slice(top, bottom) if axis == first else slice(None) for axis in range(ndim))
        block = np.moveaxis(array.take(index), sample_axes, range(count)).reshape(-1, *shape)
        return block[start - top * width : stop - top * width]

    axes = array.axes[:first] + array.axes[first + count :]
    places = array.places[:first] + array.places[first + count :]
    annotations = Annotations(
        grid=grid if options.pixels_as_samples else None,
        axes=axes if any(axes) else None,
        coordinates=coordinates(places[0]) if len(places) == 1 and places[0] is not None else None,
        warnings=tuple(dict.fromkeys(array.warnings)),
    )
    return Source(
        shape=(math.prod(grid), *shape),
        nbytes=math.prod(array.shape) * array.dtype.itemsize,
        rows=rows,
        annotations=annotations,
    )


def stack_source(images: LazyArray, options: Options) -> Source:
    """Make samples of a stack's images, or of its pixels with one channel an image."""
    if options.pixels_as_samples and len(images.shape) != 3:
        cause = f"{{pixels_as_samples}} needs a stack of grey images, not shape {images.shape}"
        raise Refusal(FileAdvice(cause))
    return array_source(images, replace(options, transpose=options.pixels_as_samples))
