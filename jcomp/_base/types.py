"""The kinds of argument that the whole library takes."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from jaxtyping import Array
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix


@runtime_checkable
class Chunked(Protocol):
    """An array on disk that reads only what is sliced, such as HDF5's or Zarr's."""

    @property
    def chunks(self) -> Any:
        """How it is stored."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of samples, then the shape of one."""

    def __getitem__(self, index: Any, /) -> Any: ...


Block: TypeAlias = ArrayLike | sparray | spmatrix | BCSR | BCOO
"""Samples in memory, along the first axis."""

Data: TypeAlias = Block | Chunked | Callable[[], Iterable[Block]]
"""Samples in memory, or a stream of them."""

Scalar: TypeAlias = float | np.floating | np.ndarray | Array
"""One number, which may be traced."""

Sizes: TypeAlias = ArrayLike | Literal["auto"] | None
"""Each sample's depth or exposure; or `"auto"`, for its total."""

Anywhere: TypeAlias = Array | np.ndarray
"""An array on the host or on a device."""

Key: TypeAlias = Array | int
"""A JAX random key, or a seed."""
