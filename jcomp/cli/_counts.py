"""The family that the flags ask for, and a look at the values before they are taken for counts."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from .. import families
from ..families import Binomial, Family, NegativeBinomial, Poisson
from ._commands import Epca, Glm, flag
from ._data import Input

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


def check_counts(data: Input, family: Family, mask: ArrayLike | None) -> None:
    """For a family of counts, refuse anything but counts."""
    if not isinstance(family, Poisson | Binomial | NegativeBinomial):
        return
    used = np.ones(math.prod(data.shape[1:]), bool) if mask is None else np.ravel(mask)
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


def _place(data: Input, row: int, column: int) -> str:
    samples, features = data.about.sample_names, data.about.feature_labels
    sample = row + 1 if samples is None else repr(samples[row])
    feature = column + 1 if features is None else repr(features[column])
    return f"In sample {sample}, feature {feature}"
