"""The settings of the faces experiment."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from ..config import Config, Count, Positive, Range, Seed, Several


@dataclass(frozen=True)
class FacesConfig(Config):
    """Facial expressions from imperfectly aligned images."""

    section: ClassVar[str] = "faces"

    seed: Seed = 0
    """Seeds the choice of frames, their offsets and the initializations."""
    train: Several = 100
    """Training images."""
    test: Annotated[int, Range(50)] = 400
    """Held-out images."""
    radius: Annotated[int, Range(1, 2)] = 2
    """The largest misalignment, in pixels."""
    rank: Annotated[int, Range(1, 100)] = 10
    """Components."""
    steps: Count = 70
    """Steps of EM."""
    min_var: Positive = 6e-4
    """The lower bound on the latent and sensor noise variances."""
    trials: Count = 5
    """Independent draws of the images."""
    restarts: Count = 2
    """Initializations: the paper's random one, then annealed ones. The best fit is kept."""

    def check(self) -> None:
        """Check that PCA leaves some variance for the noise."""
        self.require(self.rank < self.train - 1, "rank", f"be under train − 1, {self.train - 1}")
