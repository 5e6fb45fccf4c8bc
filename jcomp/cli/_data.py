"""A command's samples, handled alike whether they are in memory or streamed."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy import sparse

from .. import io
from ._commands import Apply, Command, Epca, Glm
from ._known import Known, read_colors, rows_of
from ._memory import job_memory
from ._messages import warn
from ._native import Layout, input_layout, written_as
from ._progress import announce, counted

_RESULT_ENTRIES = 2**22  # of one dense batch of results

Values: TypeAlias = np.ndarray | sparse.csr_array


@dataclass(frozen=True, kw_only=True)
class Input:
    """Samples with their annotations.

    Attributes:
        source: What the library's functions take: an array, or a function that yields batches.
        shape: The number of samples, then the shape of one.
        about: The names, the mask and whatever else the file says.
        colors: What `--color` asks for.
        layout: How stacks are written, where that follows the input's format.
    """

    source: Values | Callable[[], Iterator[Values]]
    shape: tuple[int, ...]
    about: io.Dataset | io.Stream
    colors: Known | None
    layout: Layout | None = None

    def batches(self) -> Iterator[tuple[int, Values]]:
        """Yield each batch, small enough to be made dense, after the index of its first sample."""
        rows, start = max(1, _RESULT_ENTRIES // math.prod(self.shape[1:])), 0
        for block in self.source() if callable(self.source) else [self.source]:
            for offset in range(0, block.shape[0], rows):
                yield start + offset, block[offset : offset + rows]
            start += block.shape[0]

    def take(self, rows: Shaped[np.ndarray, " k"]) -> Float[np.ndarray, "k ..."]:
        """Return a few samples, whose indices ascend, as a dense array."""
        parts = (
            dense(batch[rows[(rows >= start) & (rows < start + batch.shape[0])] - start])
            for start, batch in self.batches()
        )
        return np.concatenate(list(parts), dtype=np.float32)

    def map(self, function: Callable[[Values], Values], shape: tuple[int, ...]) -> Self:
        """Change every sample to one of this shape, and forget what described its features."""
        about = replace(self.about, feature_labels=None, mask=None, axes=None, coordinates=None)
        return replace(
            self,
            source=lambda: (function(batch) for _, batch in self.batches()),
            shape=(self.shape[0], *shape),
            about=about,
        )


def dense(values: Values) -> np.ndarray:
    """Return a NumPy array."""
    return values if isinstance(values, np.ndarray) else values.toarray()


def open_data(command: Command) -> Input:
    """Load the command's file, or with `--batch-size` open it as a stream.

    Whatever else the results need from files is read now, so that it cannot fail after the fit.
    """
    announce(f"Reading {command.file}")
    options = asdict(command.reading)
    shape, batch_size = options.pop("shape"), options.pop("batch_size")
    options["max_bytes"] = int(min(options["max_bytes"], job_memory()))
    options |= {name: options[name] == "true" for name in ("header", "names") if options[name]}
    if written_as(command.file) not in (".csv", ".tsv"):  # the flag is then for the other tables
        options["decimal"] = None
    reader = io.read if batch_size is None else partial(io.stream, batch_size=batch_size)
    about = reader(command.file, **options)
    source = about.values if isinstance(about, io.Dataset) else _passes(about, command.file)
    data = Input(source=source, shape=about.shape, about=about, colors=read_colors(command, about))
    if len(data.shape) == 5:  # the fits take three axes, so each plane's channels count as channels
        folded = (math.prod(data.shape[1:3]), *data.shape[3:])
        data = data.map(lambda batch: batch.reshape(-1, *folded), folded)
        data = replace(data, about=replace(data.about, axes=("channel", "y", "x")))
    if command.format == "tif" or (command.writes_aligned and command.format is None):
        data = replace(data, layout=input_layout(command, data.about, data.shape[1:]))
    return data if shape is None else as_images(data, shape)


def _passes(stream: io.Stream, path: Path) -> Callable[[], Iterator[Values]]:
    """Return a function that starts a pass, and fails at a batch that differs from the first's.

    A checksum notices a change in a linked file too, and ignores one of the time stamp alone.
    """
    checksums: dict[int, int] = {}
    numbers = count(1)

    def one_pass() -> Iterator[Values]:
        title = f"pass {next(numbers)} over the file"
        for index, batch in enumerate(counted(stream(), stream.shape[0], title)):
            checksum, is_dense = 0, isinstance(batch, np.ndarray)
            for part in [batch] if is_dense else [batch.data, batch.indices, batch.indptr]:
                checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
            if checksums.setdefault(index, checksum) != checksum:
                raise ValueError(
                    f"{path}: it changed while jcomp was reading it, so the results would mix two "
                    "versions. Run again once nothing is writing to it."
                )
            yield batch

    return one_pass


def as_images(data: Input, shape: tuple[int, ...]) -> Input:
    """Fold flat samples into this shape. Their features' names then run row by row."""
    if data.shape[1:] == shape:
        return data
    if data.shape[1:] != (math.prod(shape),):
        raise ValueError(
            f"Images of shape {shape} need flat samples of {math.prod(shape)} values, but these "
            f"have shape {data.shape[1:]}. If the samples are columns, add --transpose."
        )
    images = data.map(lambda batch: dense(batch).reshape(-1, *shape), shape)
    if data.about.mask is not None:
        images = replace(images, about=replace(images.about, mask=data.about.mask.reshape(shape)))
    if isinstance(data.source, np.ndarray):
        return replace(images, source=data.source.reshape(images.shape))
    return images


def check_size(what: str, entries: int, command: Command, way_out: str) -> None:
    """Refuse a float32 array that is larger than `--max-bytes`."""
    if 4 * entries > command.reading.max_bytes:
        raise ValueError(
            f"{what} would take {4 * entries:,} bytes, over the limit of "
            f"{command.reading.max_bytes:,.0f}; {way_out}, or raise --max-bytes."
        )


def check_dense_size(data: Input, command: Command) -> None:
    """Refuse sparse samples in memory that are too large to be made dense."""
    if sparse.issparse(data.source):
        way_out = "convert the file to .h5ad or .npy and stream it with --batch-size"
        check_size("The samples, made dense,", math.prod(data.shape), command, way_out)


def read_mask(choice: str | None, data: Input) -> Bool[np.ndarray, "..."] | None:
    """Return the mask that `--mask` asks for: true at the features to use."""
    if choice is None or choice == "none":
        return None if choice else data.about.mask
    values = _read_array(Path(choice))
    if values.squeeze().shape != tuple(size for size in data.shape[1:] if size > 1):
        raise ValueError(
            f"{choice}: the mask has shape {values.shape}, but a sample has {data.shape[1:]}."
        )
    mask = np.nan_to_num(values).reshape(data.shape[1:]) != 0
    if mask.mean() < 0.5:
        warn(
            "inverted_mask",
            f"The mask {choice} keeps only {mask.sum():,} of {mask.size:,} features. If it has 1 "
            "at the bad pixels, as pyFAI's and Eiger's masks do, invert it: --mask ignores those "
            "at 0.",
        )
    return mask


def read_size_factors(
    command: Epca | Glm | Apply, data: Input, default: str | None = None
) -> Float[np.ndarray, " n"] | str | None:
    """Return what `--size-factors` asks for, in the order of the samples."""
    if (choice := command.size_factors) is None or choice in ("auto", "none"):
        return None if choice == "none" else choice or default
    path, names = Path(choice), None
    if path.suffix.lower() == ".npy":
        sizes = _read_array(path).ravel()
    else:
        table = io.read(path, header=True, names=True, decimal=command.reading.decimal)
        if table.shape[1:] != (1,):
            raise ValueError(f"{path}: it must have a header and two columns, of names and sizes.")
        sizes, names = dense(table.values)[:, 0], table.sample_names
    rows = rows_of(path, names, len(sizes), data.about)
    if data.about.sample_names and (rows < 0).any():
        absent = data.about.sample_names[rows.argmin()]
        raise ValueError(f"{path}: it has no size for the sample {absent!r}.")
    return sizes[rows]


def _read_array(path: Path) -> np.ndarray:
    """Read one array, which unlike a file of samples may be a vector."""
    if path.suffix.lower() != ".npy":
        return dense(io.read(path).values)
    try:
        return np.lib.format.open_memmap(path, "r").astype(float).view(np.ndarray)
    except ValueError as error:
        raise ValueError(f"{path}: it is not a whole NumPy array of numbers ({error}).") from error
