"""TCA as the EM driver sees it."""

from typing import Any

import jax
from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._data import Samples
from .._em.starts import Take
from .adapting import adapted
from .estep import UNTEMPERED, Statistics, batch_statistics
from .initialization import first_model
from .model import Mixture, standardize
from .mstep import maximize
from .priors import Settings
from .problem import Problem

Params = dict[str, Array]


class Algorithm(PyTree):
    """The steps of EM for one problem."""

    problem: Problem
    settings: Settings
    key: Array | None
    start: Mixture | None

    def init(self, samples: Samples, restart: Any, take: Take) -> Params:
        """Begin from the given model, or else from this restart's own."""
        if self.start is not None:
            return adapted(samples, self.start, self.problem, self.settings).params
        return first_model(samples, self.problem, self.settings, self.key, restart, take).params

    def e_step(self, samples: Samples, params: Params) -> tuple[Float[Array, ""], Statistics]:
        """Gather the statistics."""
        statistics = samples.sum(batch_statistics, self.problem.mixture(params), UNTEMPERED)
        return statistics.log_likelihood, statistics

    def m_step(self, samples: Samples, params: Params, statistics: Statistics) -> Params:
        """Improve every cluster."""
        return maximize(self.problem.mixture(params), statistics, self.settings).params

    def penalty(self, params: Params) -> Float[Array, ""]:
        """Return the regularizer of all the clusters."""
        return jax.vmap(self.settings.penalty)(standardize(self.problem.mixture(params))).sum()

    def searching(self, params: Params) -> bool:
        """Take every step."""
        return False
