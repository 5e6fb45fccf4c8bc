"""The settings of the pyramid experiment."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from ..config import Config, Count, NonNegative, Range, Seed


@dataclass(frozen=True)
class PyramidConfig(Config):
    """Shape and lighting from unaligned images of a pyramid."""

    section: ClassVar[str] = "pyramid"

    seed: Seed = 0
    """Seeds the images and the initializations."""
    images: Annotated[int, Range(16)] = 144
    """Training images."""
    noise: NonNegative = 0.02
    """The standard deviation of the sensor noise."""
    rank: Annotated[int, Range(3, 12)] = 3
    """Components. The surface normals need three."""
    paper_steps: Count = 10
    """The step of EM at which the paper stops."""
    steps: Count = 100
    """The steps of EM to take in all."""
    restarts: Count = 3
    """Random initializations for each training set. The fit of highest likelihood is kept."""
    trials: Count = 5
    """Independent training sets."""

    def check(self) -> None:
        """Check that the paper's step is reached."""
        self.require(self.steps >= self.paper_steps, "steps", "be at least paper_steps")
