"""The progress of a running fit, and the record of a finished one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base.advice import Advice
from .._base.pytree import PyTree, static

OTHER_OPTIONS = Advice("{resume} comes from a fit with other options.", "use the same ones")


class Record(PyTree):
    """The record of an EM run. Each method's `Info` extends it.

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
        """The problems that were found. Each method's `Info` overrides this."""
        return []

    def _of_ending(self, stops: Any, empty: Any) -> Iterator[Advice]:
        """Say whether a fit that was to converge did, and which clusters it left empty."""
        if stops and not self.converged:
            yield Advice(
                f"The fit had not converged after {self.steps} steps.",
                "set {steps} to several times that number",
                code="not_converged",
            )
        if count := empty.sum():
            yield Advice(
                f"{count} of the {len(empty)} clusters {'is' if count == 1 else 'are'} empty or "
                "nearly so, with at most one sample.",
                "lower {clusters}",
                code="empty_cluster",
            )


class Progress(PyTree):
    """The state of a running fit. `callback` and `checkpoint` receive it, and `resume` takes it.

    Attributes:
        model: The current parameters.
        log_likelihood: Its value at each earlier step of this restart.
        objective: The same with the regularizer.
        restarts: The final log-likelihood of each finished restart.
        best: The best finished restart, as `(model, info)`, or None.
        start_step: During initialization, the number of its steps that are done; otherwise 0. The
            model can then have extra clusters and no components.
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
    """Return a callback that translates the driver's progress for the user's functions."""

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
        raise ValueError(
            f"resume has already taken {resume.step} steps, more than steps={steps}. Raise steps."
        )
