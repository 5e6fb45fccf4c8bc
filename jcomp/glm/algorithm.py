"""The model as the EM driver sees it. Its parameters are a `State`, which has been measured."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base import checks
from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from .._counts.loading import check_rank
from .._counts.moments import FeatureMoments
from .._data import Samples
from .._em.starts import Take
from .continuing import check_start, continued
from .coordinates import flat, with_flat, with_history
from .initialization import Options, from_logarithms, with_mixture
from .initialization_posed import from_frames
from .loading import learns_theta, pose_problem
from .logarithms import LogMoments
from .model import Model
from .mstep_batches import center_count
from .mstep_posed import with_levels
from .state import State
from .steps import advance, plain_step

LEAST_ELBO_GAIN = 3.0  # nats, for a component to be kept
_PATIENCE = 4  # tries in a row that lower the objective, after which only rounding is left
_MAX_RANK, _MAX_RANK_WITH_POSES = 30, 6


class Algorithm(PyTree):
    """The steps of EM for one problem."""

    model: Model  # of rank 0: all but what is learned
    logs: LogMoments
    key: Array | None
    start: Model | None
    rank: int = static()
    open_rank: bool = static()
    clusters: int = static()
    centers: int = static()  # of the mixture prior, or 0
    learn_theta: bool = static()
    accelerate: bool = static()

    def init(self, samples: Samples, restart: Any, take: Take) -> State:
        """Initialize. If the rank is automatic, drop the components that do not raise the ELBO."""
        model, rank, mixed = self.model, self.rank, self.centers > 0
        if self.start is not None:
            state = advance(samples, model, continued(samples, model, self.start, self.learn_theta))
        elif model.transforms is None:
            trial = self.open_rank or mixed
            options = Options(rank, self.learn_theta, self.accelerate, self.centers, trial)
            state = from_logarithms(samples, model, self.logs, options, self.key, take)
        else:
            key = jax.random.fold_in(jax.random.key(0) if self.key is None else self.key, restart)
            state = from_frames(samples, model, self.clusters, rank, key, take)
        if self.open_rank:
            state = advance(samples, model, self._accelerated(pruned(state)))
        if self.start is None and state.params.mixture is not None:
            state = advance(samples, model, with_mixture(model, state))
        return self._accelerated(state if model.transforms is None else with_levels(model, state))

    def _accelerated(self, state: State) -> State:
        return _history(self.model, state) if self.accelerate and state.history is None else state

    def e_step(self, samples: Samples, state: State) -> tuple[Float[Array, ""], None]:
        """Read the ELBO."""
        return state.total, None

    def m_step(self, samples: Samples, state: State, statistics: None) -> State:
        """Take one iteration."""
        return advance(samples, self.model, state)

    def penalty(self, state: State) -> Float[Array, ""]:
        """Return the penalty of the features' priors."""
        return state.penalty

    def searching(self, state: State) -> Bool[Array, ""]:
        """Tell whether a shorter step is yet to be tried."""
        return (state.rejections > 0) & (state.rejections < _PATIENCE)

    def turned_down(self, state: State) -> bool:
        """Return False: a state holds only parameters that were accepted."""
        return False

    def steps_alone(self) -> "Algorithm":
        """Leave out what only a start reads."""
        return self.replace(logs=None, key=None, start=None)

    def point_of(self, state: State) -> Any:
        """Return the features and the samples' posteriors."""
        return flat(self.model, state.params, state.rows)

    def at(self, state: State, point: Any) -> State:
        """Put them back."""
        params, rows = with_flat(self.model, state.params, state.rows, point)
        return state.replace(params=params, rows=rows, history=None)

    def plain_step(self, samples: Samples, state: State) -> tuple[Any, Array, Array]:
        """Take whole Newton steps."""
        params, rows, total, penalty = plain_step(samples, self.model, state.params, state.rows)
        return flat(self.model, params, rows), total, penalty


_history = compiled(with_history)


class Findings(NamedTuple):
    """The diagnostics from loading the counts."""

    moments: FeatureMoments
    faulty: Array
    cap: int | None  # the `max_rank` that an open rank can run into


def prepare(
    counts: Any,
    family: Any,
    rank: int | None,
    transforms: Any,
    clusters: int | None,
    accelerate: bool,
    *,
    key: Any,
    max_rank: int | None,
    start: Model | None,
    like: Model | None = None,
    **loading: Any,
) -> tuple[Samples, Algorithm, Findings]:
    """Check a fit's arguments, and load its counts, with covariates coded `like` a model's."""
    count = 1 if clusters is None else checks.whole("clusters", clusters, 1)
    rank = None if rank is None else checks.whole("rank", rank)
    max_rank = None if max_rank is None else checks.whole("max_rank", max_rank)
    key, mixed = checks.random_key(key), clusters is not None
    given = counts, family, transforms, mixed, like or start
    samples, template, moments, logs, faulty = pose_problem(*given, **loading)
    if start is not None:
        check_start(start, template, rank, count)
        rank, start = start.rank, start.replace(state=None)
    most = check_rank(rank, samples, moments, key)
    if max_rank is None:
        max_rank = default_max_rank(template.transforms is not None)
    labelled = any(template.groups) and template.transforms is None and rank != 0
    algorithm = Algorithm(
        model=template,
        logs=logs,
        key=key,
        start=start,
        rank=min(max_rank, most) if rank is None else rank,
        open_rank=rank is None,
        clusters=count,
        centers=center_count(samples.counted()) if labelled else 0,
        learn_theta=learns_theta(family),
        accelerate=accelerate,
    )
    return (
        samples,
        algorithm,
        Findings(moments, faulty, max_rank if rank is None and most > max_rank else None),
    )


def default_max_rank(posed: bool) -> int:
    """Return the `max_rank` that `fit` uses if given none. `posed` is with poses or clusters."""
    return _MAX_RANK_WITH_POSES if posed else _MAX_RANK


def pruned(state: State) -> State:
    """Return a concrete state with only the components that raise the ELBO."""
    return _with_components(state, np.flatnonzero(np.asarray(state.elbo_gain) > LEAST_ELBO_GAIN))


@compiled
def _with_components(state: State, kept: Any) -> State:
    params, rows = state.params, state.rows
    strength = params.log_strength
    assert strength is not None
    columns = jnp.concatenate([np.arange(rows.known), rows.known + kept])
    if params.log_uncertainty is None:
        params = params.replace(log_strength=strength[columns], levels=None)
    else:
        uncertainty, strength = params.log_uncertainty[..., kept], strength[kept]
        mixture = params.mixture.subset(kept) if params.mixture and len(kept) else None
        params = params.replace(log_uncertainty=uncertainty, log_strength=strength, mixture=mixture)
    rows = rows.replace(
        design=rows.design[..., columns],
        log_var=rows.log_var[..., kept],
        prior_precision=rows.prior_precision[..., kept],
    )
    params = params.replace(basis=params.basis[..., columns])
    return state.restarted(params, rows)
