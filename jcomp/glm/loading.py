"""Counts on their way into a fit or a fitted model."""

from typing import Any

from jaxtyping import Array

from .._base.advice import Advice
from .._base.pytree import is_traced
from .._counts import Counts, sized_by_total, sized_relative
from .._data import Samples
from ..families import Binomial
from .covariates import standardized
from .model import Model

POSITIONAL = "samples' factors"  # which are kept from pass to pass


def checked_sizes(size_factors: Any, family: Any, posed: bool) -> Any:
    """Return the size factors that a model can use. With poses, the flux is automatic anyway."""
    if size_factors is not None and isinstance(family, Binomial):
        cause = "Binomial counts have their trials, and take no {size_factors}."
        raise ValueError(Advice(cause, "{size_factors:leave them out}"))
    automatic = isinstance(size_factors, str) and size_factors == "auto"
    return None if automatic and posed else size_factors


def prepared(counts: Counts, model: Model) -> Counts:
    """Put the sizes and the covariates on the fit's scale."""
    if counts.covariates is not None:
        counts = counts.replace(covariates=standardized(counts.covariates, model))
    if model.size_factors == "auto":
        return sized_by_total(counts, model.average.ravel())
    return sized_relative(counts, model.size_reference)


def refuse_gaps(samples: Samples) -> Any:
    """Refuse frames with missing entries. Return whether they have none, for that may be traced."""
    if not is_traced(gaps := samples.sum(_gaps)) and gaps:
        cause = f"With poses or clusters no entry can be missing, but {int(gaps):,} are NaN."
        raise ValueError(Advice(cause, "leave out those pixels with {mask}", "drop those frames"))
    return gaps == 0


def _gaps(counts: Counts) -> Array:
    return (0 * counts.sizes if counts.missing is None else counts.missing.entries).sum()
