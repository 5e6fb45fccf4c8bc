"""Telling a stream's samples apart by their values, since it may shuffle them between passes."""

import functools
import math
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Int, UInt64

from .._base.pytree import is_traced


class Order:
    """Numbers the samples by their places in the first pass that it `follows`.

    A sample whose values change, as under random augmentation, keeps its place as its number.
    """

    def __init__(self, positional: str | None) -> None:
        self.positional = positional  # what the user has by position, so that no sample may move
        self.follows = positional is not None
        self.count: int | None = None  # of the samples, once a pass has ended
        self.first: np.ndarray | None = None  # the checksums of that pass
        self.latest: list[np.ndarray] = []  # in that pass, the checksums; later, the numbers
        self.ranking = np.zeros(0, int)  # which sorts `first`
        self.met = np.zeros(0, int)  # how many with each checksum this pass has given

    def begin_pass(self) -> None:
        """Forget the last one."""
        self.latest = []
        if self.first is not None:
            self.met = np.zeros(len(self.first) + 1, int)

    def numbers(self, block: Any, start: int) -> Int[np.ndarray, " n"]:
        """Return the numbers of the rows that come from `start` on."""
        places = start + np.arange(block.shape[0])
        if not self.follows or is_traced(block):
            return places
        found = _checksums(block)
        if self.first is None:
            self.latest.append(found)
            return places
        numbers = self._recognized(found, places)
        moved = (numbers != places) & (found != self.first.take(places, mode="clip"))
        if self.positional and moved.any():
            raise ValueError(
                f"The stream changed its order: sample {numbers[moved][0]} of the first pass came "
                f"as sample {places[moved][0]} of a later one, but the {self.positional} go by "
                "position. Turn off shuffling."
            )
        if self.positional:
            return places
        self.latest.append(numbers)
        return numbers

    def end_pass(self) -> None:
        """Take note that all the samples have gone by."""
        if self.first is None and self.latest:
            self.first, self.latest = np.concatenate(self.latest), []
            self.ranking = np.argsort(self.first, kind="stable")

    def restored(self, rows: Any) -> Any:
        """Sort the rows of the last pass by their numbers."""
        if not self.latest:
            return rows
        return np.asarray(rows)[np.argsort(np.concatenate(self.latest), kind="stable")]

    def _recognized(self, found: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Look the checksums up. Equal samples take their numbers in turn."""
        assert self.first is not None
        lowest, rising = np.searchsorted(self.first, found, sorter=self.ranking), np.sort(found)
        turns = np.argsort(np.argsort(found, kind="stable")) - np.searchsorted(rising, found)
        numbers = self.ranking.take(lowest + self.met[lowest] + turns, mode="clip")
        known = self.first[numbers] == found
        np.add.at(self.met, lowest[known], 1)
        return np.where(known, numbers, places)


def _checksums(block: Any) -> UInt64[np.ndarray, " n"]:
    """Sum each row's bits with random multipliers. It is exact, however the rows are batched."""
    multipliers = _multipliers(math.prod(block.shape[1:]))
    sparse = scipy.sparse.issparse(block)
    with np.errstate(over="ignore"):
        bits = np.asarray(block.data if sparse else block, np.float32).view(np.uint32)
    if sparse:
        parts = bits.astype(np.uint64), block.indices, block.indptr
        return scipy.sparse.csr_array(parts, shape=block.shape) @ multipliers
    return np.einsum("np,p->n", bits.reshape(len(bits), -1), multipliers)


@functools.lru_cache(maxsize=1)
def _multipliers(count: int) -> UInt64[np.ndarray, " p"]:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)
