"""The settings of the digits experiment."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from ..config import Config, Count, Positive, Range, Seed

Rank = Annotated[int, Range(1, 63)]


@dataclass(frozen=True)
class DigitsConfig(Config):
    """Recognition of 8×8 handwritten digits."""

    section: ClassVar[str] = "digits"

    seed: Seed = 0
    """Seeds the training sets and the initializations."""
    per_class: Annotated[int, Range(3)] = 200
    """Training images of each digit, or as many as there are."""
    rank: Rank = 20
    """Components of each class, for recognition."""
    steps: Count = 50
    """Steps of EM, for recognition."""
    figure_rank: Rank = 10
    """Components of each class, for the figures."""
    figure_steps: Count = 30
    """Steps of EM, for the figures."""
    min_var: Positive = 1e-2
    """The lower bound on the latent and sensor noise variances."""
    prior_count: Positive = 1.0
    """The pseudo-count of each transformation, in the regularized prior."""
    trials: Count = 5
    """Independent draws of the training set."""
    scored_on: Literal["test", "validation"] = "test"
    """The test set; or, for choosing settings, the training images that a draw leaves out."""
