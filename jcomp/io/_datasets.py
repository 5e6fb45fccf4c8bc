"""What `read` and `stream` return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Values: TypeAlias = np.ndarray | sparse.csr_array
Names: TypeAlias = tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Annotations:
    """What a file says about its values; see `Dataset`."""

    sample_names: Names | None = field(default=None, repr=False)
    feature_names: Names | None = field(default=None, repr=False)
    feature_labels: Names | None = field(default=None, repr=False)
    mask: np.ndarray | None = field(default=None, repr=False)
    grid: tuple[int, ...] | None = None
    trials: int | None = None
    single_cell: bool | None = None
    complement_names: Names | None = field(default=None, repr=False)
    axes: tuple[str | None, ...] | None = None
    coordinates: np.ndarray | None = field(default=None, repr=False)
    pixel_size: float | None = None
    transfer: Any = field(default=None, repr=False)
    star: dict[str, Any] | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset(Annotations):
    """The contents of a file, in memory. Whatever the file does not say is `None`.

    Attributes:
        values: a NumPy array `(n, *shape)`, or a `scipy.sparse.csr_array` where the file is
            sparse. NaN marks a missing value.
        sample_names: one name a sample.
        feature_names: one identifier a feature, all different, for matching between files.
        feature_labels: one name a feature for people to read, such as gene symbols. They can
            repeat, and are present whenever `feature_names` is.
        mask: booleans in the shape of one sample, true where the feature is usable.
        grid: `(height, width)` where the samples are the pixels of an image, row by row.
        trials: the number of trials where the format implies binomial counts: 2 for genotypes.
        single_cell: true for the formats whose samples are cells: 10x, AnnData and Loom.
        complement_names: with `trials`, the name that each feature has in a file that counts the
            other outcome, and so holds `trials - values`: for genotypes, the other allele.
        axes: what each axis of one sample means: `"x"`, `"y"`, `"z"`, `"time"`, `"channel"`
            (colours too), `"module"` (of a detector), or `None` for any other.
        coordinates: for samples with one axis, each feature's place on it in the file's own
            units, such as its wavelength. They rise or fall throughout.
        pixel_size: the side of a pixel in angstroms, from an MRC or STAR file.
        transfer: a STAR file's `tca.CTF`, for `tca.fit(..., transfer=)`.
        star: its tables by name, as data frames of text.
        warnings: what the reader left out, or took on trust, each with what to do. Empty if
            nothing is amiss. Each is a `jcomp.Advice` with the code `"input_file"`.

    Examples:
        >>> data = Dataset(values=np.zeros((6, 100)), grid=(2, 3))
        >>> data.shape
        (6, 100)
        >>> data.values.sum(axis=1).reshape(data.grid).shape
        (2, 3)
    """

    values: Values

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of samples, then the shape of one."""
        return self.values.shape


@dataclass(frozen=True, kw_only=True, eq=False)
class Stream(Annotations):
    """A file read in batches: each call starts a new pass, in the file's order.

    It has the attributes of `Dataset`, but for `values`. The file is open only during a pass.

    Attributes:
        shape: the number of samples in all, then the shape of one.
        batch_size: the number of samples in every batch but the last.
        batches: the function that starts a pass.

    Examples:
        >>> values = np.ones((5, 3))
        >>> data = Stream(shape=(5, 3), batch_size=3, batches=lambda: iter(np.split(values, [3])))
        >>> [batch.shape for batch in data()]
        [(3, 3), (2, 3)]
    """

    shape: tuple[int, ...]
    batch_size: int
    batches: Callable[[], Iterator[Values]] = field(repr=False)

    def __call__(self) -> Iterator[Values]:
        """Return a fresh iterator over the batches."""
        return self.batches()
