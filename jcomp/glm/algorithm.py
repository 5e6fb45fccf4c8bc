"""The model as the EM driver sees it. Its parameters are a `State`, which has been measured."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.pytree import PyTree, static
from .._counts.moments import FeatureMoments
from .._data import Samples
from .._em.starts import Take
from .initialization import from_scores
from .initialization_posed import from_frames
from .model import Model
from .state import State
from .steps import advance

LEAST_ELBO_GAIN = 3.0  # nats, for a component to be kept
_TRIAL_STEPS = 12  # before the first components are dropped
_PATIENCE = 4  # tries in a row that lower the objective, after which only rounding is left


class Algorithm(PyTree):
    """The steps of EM for one problem."""

    model: Model  # of rank 0: all but what is learned
    moments: FeatureMoments
    key: Array | None
    rank: int = static()
    open_rank: bool = static()
    clusters: int = static()
    learn_theta: bool = static()

    def init(self, samples: Samples, restart: Any, take: Take) -> State:
        """Make a start. If the rank is open, drop the components that do not earn their place."""
        model, rank = self.model, self.rank
        if model.transforms is None:
            state = from_scores(
                samples, model, self.moments, rank, self.learn_theta, self.key, take
            )
            for _ in range(_TRIAL_STEPS * self.open_rank):
                state = take(state, partial(advance, samples, model, state))
        else:
            key = jax.random.fold_in(jax.random.key(0) if self.key is None else self.key, restart)
            state = from_frames(samples, model, self.clusters, rank, key, take)
        return advance(samples, model, pruned(state)) if self.open_rank else state

    def e_step(self, samples: Samples, state: State) -> tuple[Float[Array, ""], None]:
        """Read the ELBO."""
        return state.total, None

    def m_step(self, samples: Samples, state: State, statistics: None) -> State:
        """Make a round."""
        return advance(samples, self.model, state)

    def penalty(self, state: State) -> Float[Array, ""]:
        """Read what the features' priors cost."""
        return state.penalty

    def searching(self, state: State) -> Bool[Array, ""]:
        """Tell whether a shorter step is yet to be tried."""
        return (state.rejections > 0) & (state.rejections < _PATIENCE)


def pruned(state: State) -> State:
    """Return a concrete state with only the components that raise the ELBO."""
    params, rows = jax.device_get((state.params, state.rows))
    kept = np.flatnonzero(np.asarray(state.elbo_gain) > LEAST_ELBO_GAIN)
    columns = np.concatenate([np.arange(rows.known), rows.known + kept])
    if params.log_uncertainty is None:
        params = params.replace(log_strength=params.log_strength[columns])
    else:
        uncertainty, strength = params.log_uncertainty[..., kept], params.log_strength[kept]
        params = params.replace(log_uncertainty=uncertainty, log_strength=strength)
    rows = rows.replace(
        design=rows.design[..., columns],
        log_var=rows.log_var[..., kept],
        prior_precision=rows.prior_precision[..., kept],
    )
    params = params.replace(basis=params.basis[..., columns])
    return state.restarted(*jax.device_put((params, rows)))
