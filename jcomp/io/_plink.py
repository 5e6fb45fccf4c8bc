"""PLINK's `.bed` genotypes, with their `.fam` and `.bim` files."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ._datasets import Names
from ._source import FileAdvice, Options, Refusal, Source, require
from ._text import read_lines

_HUMAN_CODES = {"23": "X", "24": "Y", "26": "MT"}  # 25 is X's diploid, pseudo-autosomal part


@contextmanager
def open_source(path: Path, options: Options) -> Iterator[Source]:
    """Open genotypes as counts of each variant's first allele, people by variants."""
    options.allow("PLINK data")
    open_bed = require("bed_reader", "bed-reader").open_bed
    fam, bim = _companion(path, ".fam"), _companion(path, ".bim")
    families, people, _, _, sexes, _ = _columns(fam)
    chromosomes, identifiers, _, positions, *alleles = _columns(bim)
    # An allele that nobody has is "0" in PLINK 1, and "." in PLINK 2.
    counted, others = (["0" if name == "." else name for name in own] for own in alleles)
    n, p = len(people), len(identifiers)
    with path.open("rb") as file:
        lines, length = (n, p) if file.read(3)[2:] == b"\0" else (p, n)  # old files go by person
    if path.stat().st_size != 3 + lines * math.ceil(length / 4):
        raise Refusal(
            f"its size does not fit the {n} people of {fam.name} and the {p} variants of "
            f"{bim.name}, so one of the three is truncated or from another set; copy them again"
        )
    if len(set(people)) < n:
        people = tuple(map("_".join, zip(families, people, strict=True)))
    uses = Counter(identifiers)
    variants = tuple(
        name if name != "." and uses[name] == 1 else f"{chromosome}:{position}"
        for name, chromosome, position in zip(identifiers, chromosomes, positions, strict=True)
    )
    with open_bed(path, iid_count=n, sid_count=p) as bed:

        def rows(start: int, stop: int) -> np.ndarray:
            return bed.read(np.s_[start:stop, :], dtype="float32", order="C")

        source = Source(shape=(n, p), nbytes=4 * n * p, rows=rows).annotated(
            sample_names=people,
            feature_names=tuple(map("_".join, zip(variants, counted, strict=True))),
            complement_names=tuple(map("_".join, zip(variants, others, strict=True))),
            feature_labels=variants,
            trials=2,
        )
        yield _masked(source, _haploid(chromosomes, all_female=set(sexes) == {"2"}))


def _companion(path: Path, suffix: str) -> Path:
    companion = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
    if not companion.exists():
        raise FileNotFoundError(f"{path}: {companion.name} is missing; put it in the same folder")
    return companion


def _columns(path: Path) -> list[Names]:
    """Return six columns, which any white space separates. Between tabs, a name can hold spaces."""
    rows = []
    for line, text in read_lines(path):
        if (cells := text.split()) and not text.startswith("#"):
            cells = cells if len(cells) == 6 or text.count("\t") < 5 else text.split("\t")
            if len(cells) < 6:
                cause = f"line {line} of {path.name} has {len(cells)} columns, and not 6"
                raise Refusal(f"{cause}; if it is not truncated, separate them by spaces or tabs")
            rows.append(cells[:6])
    if not rows:
        raise Refusal(f"{path.name} is empty; copy it again")
    return list(zip(*rows, strict=True))


def _haploid(chromosomes: Names, all_female: bool) -> np.ndarray:
    """Return which variants lie on a chromosome that some of the samples have only once."""
    codes = {name: name.upper().removeprefix("CHR") for name in set(chromosomes)}
    found = set(codes.values())
    if not found & {"X", "Y", "MT"} and all(int(c) <= 26 for c in found if c.isdecimal()):
        codes = {name: _HUMAN_CODES.get(code, code) for name, code in codes.items()}
    single = {"Y", "M", "MT", "Z", "W"} | (set() if all_female else {"X"})
    return np.array([codes[name] in single for name in chromosomes])


def _masked(source: Source, haploid: np.ndarray) -> Source:
    """PLINK stores a haploid call as 0 or 2, which has twice the variance of two trials."""
    if not haploid.any():
        return source
    cause = f"{haploid.sum():,} variants on the sex chromosomes or the mitochondria are not diploid"
    if haploid.all():
        return source.warned(f"all {cause}, though they read as 0 to 2; fit each sex on its own")
    advice = FileAdvice(
        f"{cause}, so its mask rules them out", "{mask:pass that `mask` to the fit}"
    )
    return source.annotated(mask=~haploid).warned(advice)
