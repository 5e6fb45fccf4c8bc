"""TCA as the EM loop sees it. Its parameters are a mixture's learned fields."""

from typing import Any

from jaxtyping import Array, Float

from .._base.pytree import PyTree
from .._data import Samples
from .._em.starts import Take
from .estep import Statistics, batch_statistics
from .initialization import continued, first_params
from .model import Mixture, learned
from .mstep import maximize
from .priors import Settings
from .problem import Problem

Params = dict[str, Any]


class Algorithm(PyTree):
    """The steps of EM for one problem: those of `init`, `e_step` and `m_step`."""

    problem: Problem
    settings: Settings
    steps: int
    key: Array | None
    start: Mixture | None

    def init(self, samples: Samples, restart: Any, take: Take) -> Params:
        """Begin from the given model, or else from this restart's own."""
        given = self.problem, self.settings, self.steps, self.key
        if self.start is not None:
            return continued(self.start, *given)
        return first_params(samples, *given, restart, take)

    def e_step(self, samples: Samples, params: Params) -> tuple[Float[Array, ""], Statistics]:
        """Gather the statistics."""
        statistics = samples.sum(batch_statistics, self.problem.mixture(params))
        return statistics.log_likelihood, statistics

    def m_step(self, samples: Samples, params: Params, statistics: Statistics) -> Params:
        """Improve every cluster."""
        return learned(maximize(self.problem.mixture(params), statistics, self.settings))

    def penalty(self, params: Params) -> Float[Array, ""]:
        """Return what the priors of all the clusters cost."""
        return self.settings.penalty(self.problem.mixture(params))

    def searching(self, params: Params) -> Any:
        """Tell whether the schedule is still annealing."""
        return params["schedule"] is not None and params["schedule"].annealing
