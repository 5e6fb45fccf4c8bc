"""`resample`: apply known shifts or warps to the measured frames."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.compiling import compiled
from .._registration.frames import over_frames
from .._registration.resampling import moved


def resample(
    images: ArrayLike, displacements: ArrayLike, *, margins: tuple[int, ...] | None = None
) -> Float[Array, "n ..."]:
    """Return the registered frames, by undoing each one's shift or warp. No model is used.

    It uses eight-point Lagrange interpolation. A non-negative frame stays non-negative, and a shift
    conserves its counts. Outside a frame its edge is repeated, and NaN stays NaN.

    Args:
        images: `(n, *shape)`.
        displacements: `(n, axes)` shifts, such as `Match.offsets`. Or `(n, axes, nodes)`: each
            axis' displacement at evenly spaced places from its first pixel to its last.
        margins: How many more pixels to return at both ends of each axis.

    Examples:
        >>> from jcomp import tca
        >>> tca.resample([[0, 0, 5, 1, 0]], [[1]]).tolist()
        [[0.0, 5.0, 1.0, 0.0, 0.0]]
    """
    frames, moves = (
        x if isinstance(x, jax.Array) else np.asarray(x) for x in (images, displacements)
    )
    n, *shape = frames.shape
    moves = moves[..., None] if moves.ndim == 2 else moves
    needed = f"displacements must have shape ({n}, {len(shape)}), or one more axis of nodes"
    checks.shaped(moves, (n, len(shape), None), needed)
    margins = tuple(checks.whole("margins", each) for each in margins or [0] * len(shape))
    checks.shaped(margins, (len(shape),), f"margins must have shape ({len(shape)},)")
    complete = frames.dtype.kind in "biu" or (
        isinstance(frames, np.ndarray) and not np.isnan(frames.min())
    )
    return _resampled(frames, moves, margins, complete)


@partial(compiled, static=(2, 3))
def _resampled(frames: Any, moves: Any, margins: tuple[int, ...], complete: bool) -> Array:
    def one(frame: Array, move: Array) -> tuple[Array, None]:
        back, _, measured = moved(frame[None], move, margins, complete, conserve=True)
        return jnp.where(measured > 0.5, back, jnp.nan)[0], None

    dtype = jnp.result_type(frames, np.float32)
    return over_frames(one, jnp.ones(len(frames), bool), frames.astype(dtype), moves.astype(dtype))[
        0
    ]
