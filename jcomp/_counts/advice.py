"""The warnings that ePCA and glm share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.advice import Advice

MISFIT = "The noise model does not fit:"
DISPERSION_RANGE = 0.75, 1.33
_FRACTIONAL_SHARE, _MOSTLY = 0.01, 0.5


def advice_on_values(valid: Any, fractional: Any) -> Iterator[Advice]:
    """Say whether the entries can be counts."""
    if not valid:
        yield Advice(
            "The data is infinite or outside the family's bounds.",
            "replace such values with NaN",
            code="invalid_data",
        )
    if (share := float(fractional)) > _FRACTIONAL_SHARE:
        yield Advice(
            f"{MISFIT} {share:.0%} of the non-zero values are not whole numbers.",
            "pass raw counts, not normalized or logarithmic ones",
            code="fractional_counts",
        )


def advice_on_totals(along_mean: Any) -> Iterator[Advice]:
    """Say whether a component of a fit without sizes is the size, from its squared cosine."""
    if along_mean is not None and np.max(shares := np.asarray(along_mean), initial=0) > _MOSTLY:
        yield Advice(
            f"Component {shares.argmax() + 1}, counting from 1, is mostly the samples' total "
            "count. The data cannot tell whether that is signal or a size factor.",
            "if it is depth or exposure, remove it with {size_factors:size_factors='auto'}",
            code="uneven_totals",
        )


def underdispersed(dispersion: float) -> Advice:
    """Say that there is less noise than counts have."""
    return Advice(
        f"{MISFIT} the data is underdispersed, with {dispersion:.2g} of the family's variance. It "
        "may have been rescaled, smoothed or log-normalized.",
        "pass raw counts",
        code="underdispersed",
    )


def rank_capped(*remedies: str) -> Advice:
    """Say that the search for the rank was cut short."""
    cause = "The search for the rank reached {max_rank}, so there may be more components."
    return Advice(cause, "raise {max_rank}", *remedies, code="rank_capped")
