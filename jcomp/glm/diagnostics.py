"""What a fit reports beside its model: what it found, and whether to believe it."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice, listed
from .._base.checks import of_each_fit
from .._base.pytree import PyTree, static
from .._counts.advice import DISPERSION_RANGE, MISFIT, advice_on_values, rank_capped, underdispersed
from .._em import Record
from .._poses import advice_on_piles
from .inference import Match

_CONFOUNDED = 1 / 16  # as of two equal groups that are half a deviation apart


class Survey(PyTree):
    """What the fit found in the counts, and in its own result.

    Attributes:
        match: The fitted samples' `Match`, with their scores, which spares a pass over them.
        rank: How many components raise the evidence.
        capped: Whether the search for the rank stopped at `max_rank`.
        dispersion: The variance that the model leaves, over the family's: 1 if the family fits
            and the rank is enough.
        dispersion_error: Its standard error if so.
        fractional: The share of non-zero entries that are not whole.
        faulty: `shape`: the features that were left out as stuck, hot, dead or overwhelming.
        confounded: The most that the labels' effects took from a score's variance, over what is
            left, where that was more than chance; or 0.
        empty: `(clusters,)`: those that have one sample at most.
        faint: Whether the frames say next to nothing of their poses.
        piled_shifts: The share of frames with the largest shift allowed, if they pile up there.
        piled_angles: The same for the angles.
        stops: Whether the fit was to stop on converging.
        poisson: Whether the noise was Poisson.
        posed: Whether there were poses or clusters.
        numbered: Whether the labels were many different numbers.
    """

    match: Match
    rank: Int[Array, "..."]
    capped: Bool[Array, "..."]
    dispersion: Float[Array, "..."]
    dispersion_error: Float[Array, "..."]
    fractional: Float[Array, "..."]
    faulty: Bool[Array, "..."]
    confounded: Float[Array, "..."]
    empty: Bool[Array, "..."]
    faint: Bool[Array, "..."]
    piled_shifts: Float[Array, "..."]
    piled_angles: Float[Array, "..."]
    stops: Bool[Array, "..."]
    poisson: bool = static()
    posed: bool = static()
    numbered: bool = static()


class Info(Record):
    """How a fit went. `warnings` puts whatever is amiss in plain words.

    Attributes:
        log_likelihood: `(steps,)`: the mean of the samples' bounds after each step. Once the fit
            has converged, the last value repeats.
        objective: The same, less what the features' priors cost. It never falls.
        converged: Whether a step raised the objective by less than `tol`.
        steps: How many steps were taken after the start.
        restarts: The final log-likelihood of each restart.
        valid: False if the data was outside the family's bounds, infinite, or had gaps with poses,
            which under `jit` cannot raise an error.
        survey: A `Survey`; None in a `Progress`.
    """

    survey: Survey | None = None

    @property
    def warnings(self) -> list[Advice]:
        """What is amiss, if anything. Outside `jit`, `fit` also issues these as warnings."""
        if np.ndim(self.valid):
            return of_each_fit(self)
        if (survey := jax.device_get(self.survey)) is None:
            return []
        values = list(advice_on_values(self.valid, survey.fractional))
        if not self.valid:
            return values
        return [*values, *_of_noise(survey), *_of_labels(survey), *_of_search(self, survey)]


def _of_noise(survey: Survey) -> Iterator[Advice]:
    if faulty := np.argwhere(survey.faulty).tolist():
        yield Advice(
            "Left out features that are stuck, dead, or far brighter than the rest and unsteady: "
            f"{listed(faulty)}.",
            "if they are faulty, say so with {mask}",
            code="faulty_features",
        )
    dispersion, (low, high) = float(survey.dispersion), DISPERSION_RANGE
    if abs(dispersion - 1) > 4 * survey.dispersion_error and dispersion > high:
        yield Advice(
            f"{MISFIT} the data is overdispersed, with {dispersion:.3g} times the family's "
            "variance, so some components may be noise. Or else the rank is too low.",
            *["try {family:the negative binomial, NegativeBinomial()}"]
            * (survey.poisson and not survey.posed),
            "raise {rank}",
            *["in case the poses went wrong, raise {restarts}"] * survey.posed,
            code="overdispersed",
        )
    elif abs(dispersion - 1) > 4 * survey.dispersion_error and dispersion < low:
        yield underdispersed(dispersion)


def _of_labels(survey: Survey) -> Iterator[Advice]:
    if survey.numbered:
        yield Advice(
            "The covariates are many different whole numbers, and each was taken for a label.",
            "if they are quantities, such as ages, pass them as a column, [:, None]",
            "if they are labels, pass them as text",
            code="numeric_labels",
        )
    if survey.confounded > _CONFOUNDED:
        yield Advice(
            "The labelled groups differ in the same ways as the samples within them. That was "
            "taken for the labels' effect, and is not in the scores. But if the groups hold "
            "different kinds of sample, those kinds have been drawn together.",
            "compare a fit without {covariates}",
            code="confounded_labels",
        )


def _of_search(info: Info, survey: Survey) -> Iterator[Advice]:
    if survey.faint:
        yield Advice(
            "The frames say next to nothing of their poses, so the reported ones are guesses.",
            "sum neighbouring frames",
            "add frames",
            code="uncertain_poses",
        )
    else:
        yield from advice_on_piles(survey.piled_shifts, survey.piled_angles)
    if survey.capped:
        yield rank_capped()
    yield from info._of_ending(survey.stops, survey.empty)
