"""Steps of EM outside the driver's own loop, and how a start lets it save and resume them."""

from collections.abc import Callable
from typing import Any, TypeAlias

from .._data import Samples
from .._em.starts import Take
from .centering import recenter
from .estep import UNTEMPERED, batch_statistics
from .model import Mixture
from .mstep import maximize
from .priors import Settings

Step: TypeAlias = Callable[[Mixture, Any], Mixture]


def plain_step(samples: Samples, mixture: Mixture, settings: Settings) -> Mixture:
    """Take one step of EM."""
    return maximize(mixture, samples.sum(batch_statistics, mixture, UNTEMPERED), settings)


def aligning_step(
    samples: Samples, mixture: Mixture, settings: Settings, contrast: Any, sure: Any
) -> Mixture:
    """Take a step with the poses tempered to `contrast` nats, and center the latent image."""
    stats = samples.sum(batch_statistics, mixture, contrast)
    return recenter(maximize(mixture, stats, settings), stats.counts, sure)


def log_likelihood(samples: Samples, mixture: Mixture) -> Any:
    """Return the total over the samples."""
    return samples.sum(batch_statistics, mixture, UNTEMPERED).log_likelihood


def taken_by(take: Take, step: Step) -> Step:
    """Return the same step, whose learned parameters pass through `take`."""

    def taken(mixture: Mixture, plan: Any) -> Mixture:
        return mixture.replace(**take(mixture.params, lambda: step(mixture, plan).params))

    return taken
