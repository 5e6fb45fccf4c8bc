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
from ._messages import warn

FAMILIES: dict[str, tuple[Any, str | None]] = {  # the class, and the flag of its parameter
    "poisson": (families.Poisson, None),
    "binomial": (families.Binomial, "trials"),
    "negative-binomial": (families.NegativeBinomial, "theta"),
    "gaussian": (families.Gaussian, "variance"),
    "gamma": (families.Gamma, "gamma_shape"),
}
_NO_CALL = {5, 9, 99, 999}  # codes for a missing genotype: EIGENSTRAT has 9, and BLUPF90 5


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
    data: Input, family: Family, mask: ArrayLike | None, *, assumed: bool = False
) -> None:
    """For a family of counts, refuse anything but counts. It is `assumed` if no flag named it."""
    if not isinstance(family, Poisson | Binomial | NegativeBinomial):
        return
    used = np.ones(math.prod(data.shape[1:]), bool) if mask is None else np.ravel(mask)
    large: set[float] = set()  # a few of the values above 2
    for start, batch in data.batches():
        rows = sparse.csr_array(batch.reshape(batch.shape[0], -1).astype(float))
        rows.data[~used[rows.indices] | np.isnan(rows.data)] = 0
        wrong = (rows.data < 0) | np.isinf(rows.data) | (rows.data != np.round(rows.data))
        if wrong.any():
            at, entries = wrong.argmax(), rows.tocoo()
            raise ValueError(
                f"{_place(data, start + entries.row[at], entries.col[at])} is "
                f"{rows.data[at]:.8g}, which is not a count. Give raw counts, not normalized or "
                "logarithmic ones, and NA for a missing value. For other data, use jcomp epca with "
                "--family gaussian or --family gamma."
            )
        if len(large) < 2:
            large.update(np.unique(rows.data[rows.data > 2])[:2])
    if len(data.shape) == 2 and len(large) == 1 and large <= _NO_CALL:
        code = int(large.pop())
        text = (
            f"The only value above 2 is {code}, so these look like genotypes with {code} for a "
            "missing call. Write NA in its place, and use --family binomial --trials 2."
        )
        if assumed or (isinstance(family, Binomial) and code > np.max(family.trials)):
            raise ValueError(text + " If they are counts, give --family poisson." * assumed)
        warn("missing_code", text)


def _place(data: Input, row: int, column: int) -> str:
    samples, features = data.about.sample_names, data.about.feature_labels
    sample = row + 1 if samples is None else repr(samples[row])
    feature = column + 1 if features is None else repr(features[column])
    return f"In sample {sample}, feature {feature}"
