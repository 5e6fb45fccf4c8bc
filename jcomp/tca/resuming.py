"""From a user's `Progress` to the driver's."""

from .._base.advice import Advice
from .._base.pytree import is_traced
from .._em import OTHER_OPTIONS, Progress, check_progress, translated
from .model import as_mixture, check_model
from .problem import Problem


def for_driver(resume: Progress, problem: Problem, steps: int) -> Progress:
    """Check that a user's progress belongs to this fit, and return it as the driver takes it."""
    check_progress(resume, steps, " For a model, use start.")
    check_model(resume.model)
    was = as_mixture(resume.model)
    if not resume.start_step:  # the driver checks a draft, whose form depends on its step
        old, new = was.transforms, problem.transforms
        found = len(was), was.rank, old.shape, old.latent_shape
        needed = problem.clusters, problem.rank, new.shape, new.latent_shape
        if found != needed:
            raise ValueError(
                f"resume has (clusters, rank, shape, latent shape) = {found}, but the fit has "
                f"{needed}."
            )
    options = was.background is not None, was.refine, was.knots
    if options != (problem.background, problem.refine, problem.knots):
        raise ValueError(OTHER_OPTIONS)
    if not is_traced(problem):
        now = problem.moments
        same = abs(was.center - now.center) + abs(was.scale - now.scale) <= 1e-3 * now.scale
        if not same or len(was.transforms) != len(problem.transforms):
            cause = "{resume} comes from other images or transformations."
            raise ValueError(Advice(cause, "{resume:use start instead}"))
    return translated(resume, lambda model: as_mixture(model).params, lambda info: info)
