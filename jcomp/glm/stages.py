"""The stages of `fit`, for a loop of your own."""

from typing import Any

from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from .._base import checks
from .._base.pytree import PyTree, static
from .._base.sizes import rounded_up
from .._base.types import Data, Key, Sizes
from .._data import over_samples
from .._em.starts import unwatched
from ..families import Family
from ..transforms import Transforms
from .algorithm import prepare
from .continuing import continued
from .loading import load_for
from .model import Model, check_model
from .readout import draft_of
from .state import State, with_length
from .steps import Trial, attempt, concluded


class Statistics(PyTree):
    """The result of one E-step, for `m_step`.

    Attributes:
        log_likelihood: The sum of the samples' ELBOs, at the step that the model proposed.
    """

    log_likelihood: Float[Array, ""]
    _state: State
    _trial: Trial
    _count: int = static()  # of the samples, without their padding


@over_samples
def init(
    counts: Data,
    family: Family,
    rank: int | None = None,
    *,
    transforms: Transforms | None = None,
    clusters: int | None = None,
    size_factors: Sizes = "auto",
    covariates: Any = None,
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    key: Key | None = None,
    max_rank: int | None = None,
    start: Model | None = None,
    accelerate: bool = False,
) -> Model:
    """Return the model from which `fit`, with the same options, takes its first step.

    Its `state` holds each sample's posterior, so its steps need the same counts in the same order.
    With `accelerate` they use Anderson acceleration, as `fit` does by default.

    Examples:
        >>> import numpy as np
        >>> from jcomp import families, glm
        >>> rng = np.random.default_rng(0)
        >>> counts = rng.poisson(np.exp(rng.normal(size=(300, 2)) @ rng.normal(0, 0.7, (2, 80))))
        >>> model = glm.init(counts, families.Poisson(), 2)
        >>> for _ in range(10):
        ...     model = glm.m_step(model, glm.e_step(model, counts))
        >>> fitted, _ = glm.fit(counts, families.Poisson(), 2, steps=10, tol=0)
        >>> bool(np.allclose(model.loadings, fitted.loadings, atol=1e-5))
        True
    """
    given: dict[str, Any] = {"size_factors": size_factors, "covariates": covariates, "mask": mask}
    given |= {"weights": weights, "key": key, "max_rank": max_rank, "start": start}
    checks.one_of("accelerate", accelerate, (False, True))
    samples, algorithm, _ = prepare(counts, family, rank, transforms, clusters, accelerate, **given)
    state = with_length(algorithm.init(samples, 0, unwatched), samples.counted())
    return draft_of(algorithm.model, state, clusters is not None)


@over_samples
def e_step(
    model: Model,
    counts: Data,
    *,
    size_factors: Sizes = None,
    covariates: Any = None,
    weights: ArrayLike | None = None,
) -> Statistics:
    """Update each sample's posterior at the proposed parameters, and sum the statistics.

    Args:
        model: From `init` or `m_step`; or a fitted one, for which the posteriors are recomputed.
        counts: All of the samples, as an array or a stream.
        size_factors: As in `fit`.
        covariates: As in `fit`.
        weights: As in `fit`.
    """
    plain, samples = load_for(model, counts, size_factors, covariates, weights)
    state = model.state or continued(samples, plain, plain, False)
    count = samples.counted() or len(state.rows.design)  # a stream may not have been read yet
    if not count <= len(state.rows.design) <= max(count, samples.padded_count()):
        raise ValueError(
            "This model's state belongs to other samples. To continue with these, pass "
            "model.replace(state=None)."
        )
    trial = attempt(
        samples, plain, state := with_length(state, samples.padded_count() or rounded_up(count))
    )
    return Statistics(log_likelihood=trial.sums["total"], _state=state, _trial=trial, _count=count)


def m_step(model: Model, stats: Statistics) -> Model:
    """Keep the step that `e_step` tried unless it lowered the ELBO, and propose the next one."""
    check_model(model)
    plain = model.replace(state=None)
    state = with_length(concluded(plain, stats._state, stats._trial), stats._count)
    return draft_of(plain, state, model.log_weights.ndim > 0)
