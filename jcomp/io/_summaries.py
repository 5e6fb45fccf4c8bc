"""Rows and columns of a table that are not data: totals, comments and read counters' tallies."""

import re

import numpy as np

from .._base.advice import literal
from ._source import FileAdvice, Refusal, listed

_TOTAL = re.compile(r"(grand )?totals?:?|sum|mean|average", re.IGNORECASE)
_HTSEQ = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
_STAR = ("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous")
_TALLIES = {*_STAR, *(prefix + name for prefix in ("__", "X__") for name in _HTSEQ)}  # X is R's


def data_among(kind: str, names: list[str], warnings: list[str]) -> list[bool]:
    """Return which of the rows or columns to keep."""
    tallies = {*_TALLIES, *_HTSEQ} if _HTSEQ[0] in names else _TALLIES  # as HTSeq once wrote them
    if tallies.isdisjoint(names):
        return [True] * len(names)
    found = listed([name for name in names if name in tallies], 5)
    warnings.append(f"the {kind}s {found} count reads that belong to no gene, and are left out")
    return [name not in tallies for name in names]


def check_marked(names: list[str], warnings: list[str]) -> None:
    """Refuse a `#` before only some rows' names. One like `#1` is more likely to be a name."""
    marked = list(filter(re.compile("#(?!N/A$)").match, names)) if "#" in "".join(names) else []
    if 0 < len(marked) < len(names):
        cause = f"the row {literal(repr(marked[0]))} could be data or a comment"
        advice = FileAdvice(cause, "delete it", "set {names} to true to say that it is data")
        if not all(name[1:].isdecimal() for name in marked):
            raise Refusal(advice)
        warnings.append(advice)


def check_total(
    kind: str, names: list[str], last: np.ndarray, sums: np.ndarray, warnings: list[str]
) -> None:
    """Look at the last row or column, given some of its values and the sums that include them."""
    name, last = names[-1], np.nan_to_num(last, posinf=0, neginf=0)
    blank = not name and names.count("") == 1 < len(names)
    telling = last.any() if blank else len(names) > 3 and len(last) > 1 and last.sum() > 20
    adds_up = telling and np.allclose(last, sums - last, rtol=1e-3, atol=0)
    message = f"its last {kind}{name and f', {name!r},'} looks like a summary of the others"
    if (adds_up and blank) or _TOTAL.fullmatch(name):
        raise Refusal(f"{message}; delete it, or rename it if it is data")
    if adds_up or blank:
        warnings.append(f"{message}; delete it unless it is data")
