"""CSV and TSV tables. One pass finds the names and the size, and keeps the numbers if they fit."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, compress, islice
from pathlib import Path
from typing import Literal

import numpy as np

from .._base.advice import literal
from ._dense import coordinates
from ._source import FileAdvice, Options, Refusal, Source
from ._summaries import check_marked, check_total, data_among
from ._table_layout import GENE_HEADING, find_layout
from ._table_numbers import read_blocks
from ._text import NUMBER, floats, read_lines

_TOP_LINES = 1000  # in which the layout is sought


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open a table of numbers."""
    options.allow("a table", "transpose", "header", "names", "decimal", "skip_rows")
    if options.decimal not in (None, ".", ","):
        cause = f"{{decimal}} must be '.' or ',', not {literal(repr(options.decimal))}"
        raise Refusal(FileAdvice(cause))
    if (options.skip_rows or 0) < 0:
        raise Refusal(FileAdvice(f"{{skip_rows}} must be at least 0, not {options.skip_rows}"))
    warnings: list[str] = []
    path, written = path.absolute(), path.stat().st_mtime_ns
    lines = read_lines(path, options.skip_rows or 0)
    layout = find_layout(top := list(islice(lines, _TOP_LINES)), options, warnings)
    if not (width := len(layout.columns) - layout.labels):
        raise Refusal("it holds names and no values; export it again")
    names, held, sums = list[str](), list[np.ndarray](), np.zeros(width)
    for block_names, block in read_blocks(chain(top, lines), layout, options.decimal):
        names += block_names
        sums += block.sum(axis=0, where=np.isfinite(block))
        held = [*held, block] if 8 * len(names) * width <= options.spare_bytes else []
    header = layout.header[layout.labels :] if layout.header else [""] * width
    edge = np.array([sums, np.nan_to_num(block[-1], posinf=0, neginf=0)])
    check_total("row", names, block[-1], sums, warnings)
    check_total("column", header, edge[:, -1], edge.sum(axis=1), warnings)
    check_marked([] if layout.names_given else names, warnings)
    rows, columns = data_among("row", names, warnings), data_among("column", header, warnings)
    n, p = sum(rows), sum(columns)

    def opened() -> Source:
        blocks = read_blocks(read_lines(path), layout, options.decimal)
        kept = compress(chain.from_iterable(block[:, columns] for _, block in blocks), rows)
        return replace(source, rows=lambda a, b: np.fromiter(kept, np.dtype((float, (p,))), b - a))

    def reopen() -> AbstractContextManager[Source]:
        same = path.stat().st_mtime_ns == written
        return nullcontext(opened()) if same else open_source(path, options)

    def whole(start: int, stop: int) -> np.ndarray:
        order: Literal["C", "F"] = "F" if options.transpose else "C"  # to be copied only once
        slabs = [own[i : i + 256] for own in held for i in range(0, len(own), 256)]  # fit the cache
        values = np.concatenate(slabs, out=np.empty((len(names), width), order=order))
        values = values if values.shape == (n, p) else values[np.ix_(rows, columns)]
        return values.T if options.transpose else values

    source = Source(shape=(n, p), nbytes=8 * n * p, rows=whole, reopen=reopen)
    samples = tuple(compress(names, rows)) if layout.labels else None
    features = tuple(compress(header, columns)) if layout.header else None
    if options.transpose:
        samples, features = features, samples
        source = replace(source, shape=(p, n), convert_to="a table with one sample a row, or .npy")
    genes = options.transpose and layout.header and GENE_HEADING.fullmatch(layout.header[0])
    if features and not genes and all(map(NUMBER.fullmatch, features)):
        source = source.annotated(coordinates=coordinates(floats(features)))
    source = source.annotated(sample_names=samples, feature_names=features).warned(*warnings)
    yield source if sum(map(len, held)) == len(names) else opened()
