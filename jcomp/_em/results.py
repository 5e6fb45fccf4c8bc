"""What the driver says about a fit, during it and afterwards."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice
from .._base.pytree import PyTree, static

OTHER_OPTIONS = Advice("{resume} comes from a fit with other options.", "use the same ones")


class Record(PyTree):
    """How EM went. Each method's `Info` extends it.

    Attributes:
        log_likelihood: `(steps,)`: the mean for a sample after each step. Once the fit has
            converged, the last value repeats.
        objective: The same with the regularizer. This is the one that EM raises.
        converged: Whether a step raised the objective by less than `tol`.
        steps: How many steps were taken.
        restarts: The final log-likelihood of each restart.
        valid: False if the data held values that the model cannot take. Under `jit` those raise
            no error.
    """

    log_likelihood: Float[Array, "..."]
    objective: Float[Array, "..."]
    converged: Bool[Array, "..."]
    steps: Int[Array, "..."]
    restarts: Float[Array, "..."]
    valid: Bool[Array, "..."]

    @property
    def warnings(self) -> list[Advice]:
        """What is amiss: for each method's `Info` to say."""
        return []

    def _of_ending(self, stops: Any, empty: Any) -> Iterator[Advice]:
        """Say whether a fit that was to converge did, and which clusters it left empty."""
        if stops and not self.converged:
            yield Advice(
                f"The fit had not converged after {self.steps} steps.",
                "set {steps} to several times that",
                code="not_converged",
            )
        if count := empty.sum():
            yield Advice(
                f"{count} of the {len(empty)} clusters {'is' if count == 1 else 'are'} empty, "
                "or with just one image.",
                "lower {clusters}",
                code="empty_cluster",
            )


class Progress(PyTree):
    """A fit under way: what `callback` and `checkpoint` receive, and all that `resume` needs.

    Attributes:
        model: The current parameters.
        log_likelihood: This restart's so far, from its start to the model before this one.
        objective: The same with the regularizer.
        restarts: The final log-likelihood of each finished restart.
        best: The best finished restart, as `(model, info)`, or None.
        start_step: While this restart's start is being made, how many steps of that are done; and
            otherwise 0. The model is then a draft, which can have spare clusters and no components.
    """

    model: Any
    log_likelihood: np.ndarray | Array
    objective: np.ndarray | Array
    restarts: np.ndarray | Array
    best: tuple[Any, Record] | None
    start_step: int = static(default=0)

    @property
    def step(self) -> int:
        """How many steps this restart has taken."""
        return len(self.objective)

    @property
    def restart(self) -> int:
        """Which restart this is, from 0."""
        return len(self.restarts)


Callback = Callable[[Progress], object]


def translated(progress: Progress, model: Callable, info: Callable) -> Progress:
    """Apply one function to each model, and the other to the info."""
    best = progress.best and (model(progress.best[0]), info(progress.best[1]))
    return progress.replace(model=model(progress.model), best=best)


def watcher(
    callback: Callback | None, checkpoint: Callback | None, model: Callable, info: Callable
) -> Callback | None:
    """Return what tells a user's functions of the driver's progress, translated."""

    def report(progress: Progress) -> None:
        listeners = [checkpoint] if progress.start_step else [checkpoint, callback]
        for listener in filter(None, listeners):
            listener(translated(progress, model, info))

    return report if callback or checkpoint else None


def check_progress(resume: Any, steps: int, hint: str = "") -> None:
    """Refuse anything but the progress of a fit that has steps left."""
    if not isinstance(resume, Progress):
        raise ValueError(f"resume takes the Progress that callback received.{hint}")
    if resume.step > steps:
        raise ValueError(f"resume has already taken {resume.step} steps, more than steps={steps}.")
