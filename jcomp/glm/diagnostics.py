"""The diagnostics and the warnings of a fit."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .. import families
from .._base.advice import Advice, listed
from .._base.checks import of_each_fit
from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from .._counts import Counts
from .._counts.advice import (
    DISPERSION_RANGE,
    MISFIT,
    advice_on_totals,
    advice_on_values,
    rank_capped,
    underdispersed,
)
from .._data import ByRow, Samples, first_rows
from .._em import Record
from .._poses import advice_on_piles, crowding
from ..linalg import matmul, safe_divide
from .algorithm import LEAST_ELBO_GAIN
from .chunks import Chunk
from .covariates import MOST_VALUES
from .inference import Match, match_of, over_expected
from .model import Model
from .rays import without_rays
from .readout import feature_weights, with_axes
from .state import Rows

_FAINT = 2  # times the prior's, for the mean probability of the best pose


class Survey(PyTree):
    """The measurements behind the warnings.

    Attributes:
        match: The fitted samples' `Match`, including their scores.
        rank: The number of components that raise the ELBO.
        capped: Whether the search for the rank stopped at `max_rank`.
        dispersion: The residual variance divided by the family's. It is 1 if the family fits and
            the rank is high enough.
        dispersion_error: The standard error of `dispersion`.
        fractional: The fraction of non-zero entries that are not integers.
        faulty: `shape`: the features that were left out as stuck, hot or dead.
        outliers: The number of counts beyond `model.outlier_limit`, which got less weight, or
            beyond `model.ceiling`, which got none.
        along_mean: `(rank,)`: without size factors, each component's squared cosine with an equal
            change of all log rates; or None.
        empty: `(clusters,)`: the clusters with at most one sample.
        faint: Whether the frames carry almost no information about their poses.
        piled_shifts: The fraction of frames at the largest shift allowed, if they pile up there.
        piled_angles: The same for the angles.
        stops: Whether `tol` was above 0, so that the fit could converge.
        poisson: Whether the family was Poisson.
        posed: Whether there were poses or clusters.
        numbered: Whether an integer covariate had too many values for each to get an effect.
    """

    match: Match
    rank: Int[Array, "..."]
    capped: Bool[Array, "..."]
    dispersion: Float[Array, "..."]
    dispersion_error: Float[Array, "..."]
    fractional: Float[Array, "..."]
    faulty: Bool[Array, "..."]
    outliers: Float[Array, "..."]
    along_mean: Float[Array, "..."] | None
    empty: Bool[Array, "..."]
    faint: Bool[Array, "..."]
    piled_shifts: Float[Array, "..."]
    piled_angles: Float[Array, "..."]
    stops: Bool[Array, "..."]
    poisson: bool = static()
    posed: bool = static()
    numbered: bool = static()


class Info(Record):
    """The diagnostics of a fit. `warnings` describes any problems.

    Attributes:
        log_likelihood: `(steps,)`: the mean of the samples' ELBOs after each step. Once the fit
            has converged, the last value repeats.
        objective: The same, minus the priors' penalty. It never falls.
        converged: Whether a step raised the objective by less than `tol`.
        steps: How many steps were taken after initialization.
        restarts: The final log-likelihood of each restart.
        valid: False if the data was outside the family's bounds, or infinite, which under `jit`
            cannot raise an error.
        survey: A `Survey`; None in a `Progress`.
    """

    survey: Survey | None = None

    @property
    def warnings(self) -> list[Advice]:
        """The problems that were found. Outside `jit`, `fit` also issues them as warnings."""
        if np.ndim(self.valid):
            return of_each_fit(self)
        if (survey := jax.device_get(self.survey)) is None:
            return []
        values = list(advice_on_values(self.valid, survey.fractional))
        if not self.valid:
            return values
        return [*values, *_of_noise(survey), *_of_labels(survey), *_of_search(self, survey)]


def _of_noise(survey: Survey) -> Iterator[Advice]:
    yield from advice_on_totals(survey.along_mean)
    if faulty := np.argwhere(survey.faulty).tolist():
        yield Advice(
            "The fit left out features that are stuck, dead or hot (far brighter than the rest): "
            f"{listed(faulty)}.",
            "if they are faulty, exclude them with {mask}",
            code="faulty_features",
        )
    if survey.posed and survey.outliers > 0:
        yield Advice(
            f"The fit treated {float(survey.outliers):.0f} counts as missing. Like cosmic rays, "
            "they are far brighter than any pixel of the scene, and recur at no place.",
            "if they are rare events of the scene, read them from the measured frames",
            code="outliers",
        )
    dispersion, (low, high) = float(survey.dispersion), DISPERSION_RANGE
    if abs(dispersion - 1) > 4 * survey.dispersion_error and dispersion > high:
        yield Advice(
            f"{MISFIT} the data is overdispersed, with {dispersion:.3g} times the family's "
            "variance, so some components may be noise. Too low a rank has the same effect.",
            *["try {family:the negative binomial, NegativeBinomial()}"]
            * (survey.poisson and not survey.posed),
            "raise {rank}",
            *["in case the poses went wrong, raise {restarts}"] * survey.posed,
            *["set faint cosmic rays to NaN"] * survey.posed,
            code="overdispersed",
        )
    elif abs(dispersion - 1) > 4 * survey.dispersion_error and dispersion < low:
        yield underdispersed(dispersion)


def _of_labels(survey: Survey) -> Iterator[Advice]:
    if survey.numbered:
        yield Advice(
            f"A covariate has over {MOST_VALUES} different whole numbers, so it was given a slope, "
            "and no effect for each.",
            "if they are labels, pass them as text",
            code="numeric_labels",
        )


def _of_search(info: Info, survey: Survey) -> Iterator[Advice]:
    if survey.faint:
        yield Advice(
            "The frames have too little signal to register, so the reported poses are unreliable.",
            "sum neighbouring frames",
            "add frames",
            code="uncertain_poses",
        )
    else:
        yield from advice_on_piles(survey.piled_shifts, survey.piled_angles)
    if survey.capped:
        yield rank_capped()
    yield from info._of_ending(survey.stops, survey.empty)


def diagnosed(
    samples: Samples, model: Model, rows: Rows, poses: tuple, elbo_gain: Array, **known: Any
) -> tuple[Model, Survey]:
    """Give a model its components, and compute the diagnostics from its residuals."""
    sums = samples.sum(_residuals, *jax.lax.stop_gradient((model, ByRow(rows=rows))))
    model, match, found = _finished(model, rows, poses, elbo_gain, sums)
    poisson, posed = isinstance(model.family, families.Poisson), model.transforms is not None
    match = first_rows(match, samples.counted())
    return model, Survey(match=match, poisson=poisson, posed=posed, **found, **known)


@compiled
def _finished(
    model: Model, rows: Rows, poses: tuple, elbo_gain: Array, sums: Array
) -> tuple[Model, Match, dict[str, Any]]:
    match = match_of(model := with_axes(model, rows), rows, poses)
    return model, match, _concluded(*jax.lax.stop_gradient((model, rows, match)), elbo_gain, sums)


def _residuals(counts: Counts, model: Model, rows: Rows) -> Float[Array, " 4"]:
    """Sum squared residuals, their expectation and their variance, each over 1 + the noise.

    Over the noise itself, a few counts where next to none are expected would decide. An outlier
    counts as if it lay at its limit. The last sum is the number of those.
    """
    limit = jnp.inf if model.outlier_limit is None else 2 * model.outlier_limit.reshape(1, -1)

    def sums(chunk: Chunk, expected: Array) -> tuple[None, Array]:
        seen = chunk.observed & model.used.reshape(1, -1) & chunk.counted[:, None]
        noise = model.family.variance(expected.reshape(-1, *model.used.shape)).reshape(seen.shape)
        squares, share = (chunk.counts - expected) ** 2 / (1 + noise), noise / (1 + noise)
        terms = jnp.minimum(squares, limit), share, share * (1 + share), squares > limit
        return None, jnp.stack(
            [jnp.where(seen, chunk.weights[:, None] * each, 0).sum() for each in terms]
        )

    counts, used = jax.lax.stop_gradient(counts), model.used.reshape(-1, 1).astype(rows.value.dtype)
    rays = counts.observed_dot(used) - without_rays(counts, model, model.ceiling).observed_dot(used)
    totals = over_expected(sums, counts, model, rows)[1]
    return totals.at[-1].add(matmul(counts.weights, rays[:, 0]))


def _concluded(
    model: Model, rows: Rows, match: Match, elbo_gain: Float[Array, " k"], sums: Float[Array, " 4"]
) -> dict[str, Any]:
    counted: Bool[Array, " n"] = rows.responsibility.sum(1) > 0
    clusters, rank = model.log_weights.size, (elbo_gain > LEAST_ELBO_GAIN).sum()
    # The share of the noise that the fit has not absorbed.
    left = jnp.maximum(1 - (rank + model._sized) / model.used.sum(), 0)
    left *= jnp.maximum(1 - clusters * (rank + rows.known) / rows.responsibility.sum(), 0)
    squares, expected, variance, outliers = sums
    shifts = angles = jnp.zeros(())
    faint = jnp.array(False)
    if model.transforms is not None and (poses := len(model.transforms)) > 1:
        shifts, angles, _ = crowding(model.transforms, match.index, counted)
        sure = safe_divide(match.probability, rows.posterior.max(1)).mean(where=counted)
        faint = sure < min(_FAINT / poses, 0.6)
    sizes = (jax.nn.one_hot(match.cluster, clusters, dtype=int) * counted[:, None]).sum(0)
    return {
        "rank": rank,
        "dispersion": jnp.where(left > 0, safe_divide(squares, expected * left), 1),
        "dispersion_error": safe_divide(jnp.sqrt(variance), expected * left) + (1 - left) / 4,
        "empty": (sizes <= 1) & (clusters > 1),
        "faint": faint,
        "outliers": outliers,
        "along_mean": _along_mean(model, rank),
        "piled_shifts": shifts,
        "piled_angles": angles,
    }


def _along_mean(model: Model, real: Array) -> Float[Array, " k"] | None:
    unbounded = isinstance(model.family, families.Poisson | families.NegativeBinomial)
    if model._sized or model.size_factors == "given" or not unbounded:
        return None
    weights = feature_weights(model)[0]  # under which the components have unit length
    along = matmul(model.components.reshape(model.rank, len(weights)), weights)
    return safe_divide(along**2, weights.sum()) * (jnp.arange(model.rank) < real)
