"""TCA as the EM loop sees it. Its parameters are a mixture's learned fields."""

from typing import Any

from jaxtyping import Array, Float

from .._base.pytree import PyTree, static
from .._data import Samples
from .._em.starts import Take
from .centering import held_in_place
from .coordinates import flat, with_flat
from .estep import batch_statistics
from .initialization import accelerated, continued, first_params
from .model import Mixture, learned, resamples
from .mstep import maximize
from .priors import Settings
from .problem import Problem
from .statistics import Statistics

Params = dict[str, Any]


class Algorithm(PyTree):
    """The steps of EM for one problem: those of `init`, `e_step` and `m_step`."""

    problem: Problem
    settings: Settings
    steps: int = static()
    accelerate: bool = static()
    key: Array | None
    start: Mixture | None

    def init(self, samples: Samples, restart: Any, take: Take) -> Params:
        """Begin from the given model, or else from this restart's own."""
        given = self.problem, self.settings, self.steps, self.key
        if self.start is not None:
            params = continued(self.start, *given)
        else:
            params = first_params(samples, *given, restart, take)
        return accelerated(params, self.problem) if self.accelerate else params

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

    def turned_down(self, better: Params) -> Any:
        """Tell whether the schedule's guard has gone back to a plain step."""
        return better["schedule"] is not None and better["schedule"].turned_down

    def steps_alone(self) -> "Algorithm":
        """Leave out the start, and the pixels' moments that it is made from."""
        unused = dict.fromkeys(vars(self.problem.moments).keys() - {"count", "center", "scale"})
        problem = self.problem.replace(moments=self.problem.moments.replace(**unused))
        return self.replace(problem=problem, steps=0, key=None, start=None)

    def point_of(self, params: Params) -> Float[Array, " d"]:
        """Return the learned fields as a vector."""
        return flat(self.problem.mixture(params), self.settings.learn_prior)

    def at(self, params: Params, point: Float[Array, " d"]) -> Params:
        """Put them back, with no schedule."""
        mixture = self.problem.mixture(params | {"schedule": None})
        return learned(with_flat(mixture, point, self.settings.learn_prior))

    def plain_step(self, samples: Samples, params: Params) -> tuple[Any, Array, Array]:
        """Take the two steps, which are plain without a schedule."""
        total, statistics = self.e_step(samples, params)
        old, new = map(self.problem.mixture, (params, self.m_step(samples, params, statistics)))
        if resamples(old):
            new = held_in_place(old, new, statistics)
        return self.point_of(learned(new)), total, self.penalty(params)
