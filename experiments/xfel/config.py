"""The settings of the XFEL experiment."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from ..config import Config, Count, NonNegative, Positive, Range, Seed, Several

TOP = 5  # how many eigenvalues and eigenimages are compared with the truth


@dataclass(frozen=True)
class Detector(Config):
    """A square detector, centred on the beam."""

    section: ClassVar[str] = "xfel.detector"

    pixels: Annotated[int, Range(8)] = 64
    """Pixels along each side."""
    reach: Positive = 0.1
    """The spatial frequency at the middle of an edge, in 1/Å."""
    wavelength: NonNegative = 1.0
    """In Å. It curves the Ewald sphere; 0 makes it flat."""
    photons: Positive = 0.04
    """The mean count of a pixel."""

    def check(self) -> None:
        """Refuse a detector whose corners lie beyond the Ewald sphere."""
        fits = 2 * (self.reach * self.wavelength) ** 2 < 1
        self.require(fits, "wavelength", "be under 1 / (√2 · reach)")


@dataclass(frozen=True)
class CollinsConfig(Config):
    """The likelihood-based baseline of Collins, Dasgupta and Schapire."""

    section: ClassVar[str] = "xfel.collins"

    size: Several = 1024
    """Patterns in each fit."""
    trials: Count = 1
    """Independent data sets."""
    steps: Count = 150
    """Steps of Adam."""
    learning_rate: Positive = 0.05
    """Adam's first step size, which decays to 0."""
    penalties: tuple[Positive, ...] = (0.4, 0.6)
    """Ridge penalties to try beside the published 0. At 1, pure noise gets no component."""


@dataclass(frozen=True)
class SpikedConfig(Config):
    """The small spiked covariance models on which the slides' side claims are tested."""

    section: ClassVar[str] = "xfel.spiked"

    samples: Annotated[int, Range(50)] = 600
    """Samples in each data set."""
    features: Annotated[int, Range(10)] = 300
    """Features in each data set."""
    trials: Count = 5
    """Independent data sets."""

    def check(self) -> None:
        """Keep γ under 1, where the Marchenko–Pastur law has no atom at 0."""
        self.require(self.features < self.samples, "features", "be fewer than samples")


@dataclass(frozen=True)
class JointConfig(Config):
    """Beyond the slides: glm's 2-D classification and 3-D reconstruction."""

    section: ClassVar[str] = "xfel.joint"

    size: Several = 4096
    """Training patterns."""
    held_out: Several = 1024
    """Test patterns, at other orientations."""
    crop: Annotated[float, Range(0.25, 1)] = 0.5
    """The central fraction of the detector's width that glm fits. The mean fills the rest."""
    steps: Count | Literal["auto"] = 8
    """Steps of EM after glm's initialization. With "auto", it runs to convergence."""
    angles: Several = 36
    """In-plane rotations, over 180°, since a pattern is nearly centrosymmetric."""
    clusters: Count = 16
    """2-D classes."""
    rotations: Several = 1000
    """Orientations that the 3-D reconstruction samples."""
    trials: Count = 1
    """Independent data sets."""


@dataclass(frozen=True)
class XfelConfig(Config):
    """ePCA on simulated single-molecule diffraction patterns."""

    section: ClassVar[str] = "xfel"

    seed: Seed = 0
    """Seeds the orientations and the photons."""
    structure: str = ""
    """A PDB or mmCIF file to use in place of lysozyme."""
    detector: Detector = Detector()
    orientations: Annotated[int, Range(16)] = 16384
    """Clean patterns in the population that every trial draws from."""
    rank: Annotated[int, Range(TOP)] = 10
    """Components of every method."""
    sizes: tuple[Several, ...] = (1024, 4096, 16384)
    """The sample sizes n of the sweep, ascending."""
    headline_size: Several = 16384
    """The one of `sizes` that is used for eigenimages, reconstructions and timings."""
    trials: Count = 3
    """Independent data sets in the sweep."""
    scored: Several = 256
    """Denoising is scored on this many patterns, which are in every fit."""
    steerable_size: Several = 256
    """The smallest sample size for steerable ePCA."""
    steerable_rival: Several = 4096
    """The one of `sizes` at which plain ePCA is compared with it."""
    collins: CollinsConfig = CollinsConfig()
    spiked: SpikedConfig = SpikedConfig()
    joint: JointConfig = JointConfig()

    def check(self) -> None:
        """Check that the sizes fit together."""
        ascending = len(self.sizes) > 1 and list(self.sizes) == sorted(set(self.sizes))
        self.require(ascending, "sizes", "hold two or more ascending numbers")
        for name in ("headline_size", "steerable_rival"):
            self.require(getattr(self, name) in self.sizes, name, f"be among sizes {self.sizes}")
        few = self.steerable_size <= self.sizes[0]
        self.require(few, "steerable_size", f"be at most the first of sizes, {self.sizes[0]}")
        least = min(self.steerable_size, self.collins.size)
        self.require(self.scored <= least, "scored", f"be at most the smallest fit's size, {least}")
        most = min(least, self.detector.pixels**2 // 4) - 1
        self.require(self.rank <= most, "rank", f"be at most {most}, for these sizes and pixels")
