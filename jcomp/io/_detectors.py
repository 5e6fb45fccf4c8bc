"""A detector's frames: those that were written, with the masks whose bits flag bad pixels."""

import numpy as np

from ._dense import LazyArray, array_source, compressed, missing_unless
from ._source import Options, Refusal, Source


def fits(flags: tuple[int, ...], frames: tuple[int, ...]) -> bool:
    """Say whether a mask of this shape covers each frame, or each module of each frame."""
    sizes = zip(reversed(flags), reversed(frames), strict=False)
    broadcasts = len(flags) <= len(frames) and all(own in (1, size) for own, size in sizes)
    return len(flags) >= 2 and flags[-2:] == frames[-2:] and broadcasts


def detector_source(
    frames: LazyArray,
    options: Options,
    masks: list[LazyArray],
    bits: int,
    kept: np.ndarray,
    axis: int = 0,
) -> Source:
    """Return the frames that are `kept` along an axis, and rule out pixels with any of the bits.

    A mask that is the same for all samples becomes `mask`. Any other gives missing values.
    """

    def good(flags: np.ndarray) -> np.ndarray:
        return flags.astype(np.uint32) & np.uint32(bits) == 0

    if len(kept) and not kept.any():
        raise Refusal("it holds no frames of the sample; check that the acquisition ran")
    count = 2 if options.pixels_as_samples else 1
    samples = slice(-count, None) if options.transpose else slice(count)
    fixed = []
    for flags in masks:
        while len(flags.shape) < len(frames.shape):
            flags = flags.alone()
        if set(flags.shape[samples]) == {1}:
            fixed.append(good(flags.whole()).squeeze(tuple(range(len(flags.shape))[samples])))
        else:
            frames = missing_unless(lambda _, flags: good(flags), frames, flags)
    source = array_source(compressed(frames, kept, axis), options)
    usable = [np.broadcast_to(mask, source.shape[1:]) for mask in fixed]
    return source.annotated(mask=np.all(usable, axis=0) if usable else None)
