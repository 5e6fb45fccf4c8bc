"""Initialization in many passes, which can be monitored, checkpointed and resumed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from .results import OTHER_OPTIONS, Progress

# A start makes each of its steps as `params = take(params, lambda: better params)`.
Take: TypeAlias = Callable[[Any, Callable[[], Any]], Any]


def unwatched(params: Any, step: Callable[[], Any]) -> Any:
    """Take a step without reporting it."""
    return step()


@dataclass
class Watched:
    """A `Take` that reports each step, and skips those that `progress` has behind it.

    So all that a step hands on must be in its parameters, whose shapes it must keep.
    """

    progress: Progress
    report: Callable[[Progress], object] | None
    taken: int = 0

    def __call__(self, params: Any, step: Callable[[], Any]) -> Any:
        """Take, or skip, one step."""
        self.taken += 1
        if self.taken < self.progress.start_step:
            return params
        if self.taken == self.progress.start_step:
            _check(_shapes(params) >= _shapes(self.progress.model))  # an older file has fewer
            return self.progress.model
        params = step()
        if self.report is not None:  # waiting keeps a save from queueing behind later steps
            done = jax.block_until_ready(params)
            self.report(self.progress.replace(model=done, start_step=self.taken))
        return params

    def finished(self, params: Any) -> Progress:
        """Return the progress from which EM takes its first step."""
        _check(self.taken >= self.progress.start_step)
        return self.progress.replace(model=params, start_step=0)


def _shapes(params: Any) -> set:
    return {(path, np.shape(leaf)) for path, leaf in jax.tree.leaves_with_path(params)}


def _check(alike: bool) -> None:
    if not alike:
        raise ValueError(OTHER_OPTIONS)
