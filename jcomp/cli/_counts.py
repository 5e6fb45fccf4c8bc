"""The family that the flags ask for, and a look at the values before they are taken for counts."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import sparse

from .. import families
from ..families import Binomial, Family, NegativeBinomial, Poisson
from ._commands import Epca, Glm, flag
from ._data import Input
from ._messages import warning

_DEEP = 100  # the noise of a Poisson total is then a tenth of it, at most
_UNEVEN_TOTALS = 2.0
FAMILIES: dict[str, tuple[Any, str | None]] = {  # the class, and the flag of its parameter
    "poisson": (families.Poisson, None),
    "binomial": (families.Binomial, "trials"),
    "negative-binomial": (families.NegativeBinomial, "theta"),
    "gaussian": (families.Gaussian, "variance"),
    "gamma": (families.Gamma, "gamma_shape"),
}


def choose_family(command: Epca | Glm, data: Input) -> tuple[str, float | None]:
    """Return the family's name and its parameter, which is None if it is to be estimated."""
    name = command.family or ("poisson" if data.about.trials is None else "binomial")
    for other, (_, option) in FAMILIES.items():
        if other != name and option is not None and getattr(command, option, None) is not None:
            raise ValueError(f"{flag(option)} goes with --family {other}.")
    if (option := FAMILIES[name][1]) is None:
        return name, None
    parameter = getattr(command, option)
    if parameter is None and name == "binomial":
        parameter = data.about.trials
    if parameter is None and name != "negative-binomial":
        raise ValueError(f"--family {name} needs {flag(option)}.")
    if parameter is not None and not 0 < parameter < math.inf:
        raise ValueError(f"{flag(option)} must be above 0, not {parameter}.")
    return name, parameter


def check_counts(
    data: Input, family: Family, mask: ArrayLike | None
) -> Float[np.ndarray, " n"] | None:
    """For a family of counts, refuse anything but counts and return each sample's total."""
    if not isinstance(family, Poisson | Binomial | NegativeBinomial):
        return None
    used = np.ones(math.prod(data.shape[1:]), bool) if mask is None else np.ravel(mask)
    totals = []
    for start, batch in data.batches():
        rows = sparse.csr_array(batch.reshape(batch.shape[0], -1).astype(float))
        rows.data[~used[rows.indices] | np.isnan(rows.data)] = 0
        wrong = (rows.data < 0) | np.isinf(rows.data) | (rows.data != np.round(rows.data))
        if wrong.any():
            at, entries = wrong.argmax(), rows.tocoo()
            raise ValueError(
                f"{_place(data, start + entries.row[at], entries.col[at])} is "
                f"{rows.data[at]:.8g}, which is not a count. Give raw counts, not normalized or "
                "logarithmic ones. For other data, use jcomp epca with --family gaussian or "
                "--family gamma."
            )
        totals.append(rows.sum(1))
    return np.concatenate(totals)


def uneven_totals(totals: Float[np.ndarray, " n"]) -> list[str]:
    """Warn where the samples' sizes differ by far more than their noise explains."""
    low, middle, high = np.percentile(totals, [10, 50, 90])
    if middle < _DEEP or high < _UNEVEN_TOTALS * low:
        return []
    text = (
        f"The samples' totals differ: a tenth are below {low:,.0f} and a tenth above {high:,.0f}. "
        "If that is depth or exposure, --size-factors auto keeps it out of the components."
    )
    return [warning("uneven_totals", text)]


def _place(data: Input, row: int, column: int) -> str:
    samples, features = data.about.sample_names, data.about.feature_labels
    sample = row + 1 if samples is None else repr(samples[row])
    feature = column + 1 if features is None else repr(features[column])
    return f"In sample {sample}, feature {feature}"
