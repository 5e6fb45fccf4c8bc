"""Add a family: the Poisson–Gaussian noise of a camera with a gain and read noise."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, Float

from jcomp import epca


@dataclass(frozen=True)
class Camera:
    """A family needs only `variance`."""

    gain: float
    read_noise: float

    def variance(self, mean: Float[Array, "..."]) -> Float[Array, "..."]:
        """Return the variance of the shot noise plus that of the read noise."""
        return self.gain * mean + self.read_noise**2


def main() -> tuple[int, float]:
    """Return the chosen rank, which should be 2, and the dispersion, which should be 1."""
    rng = np.random.default_rng(0)
    patterns = np.sin(np.outer([1, 2], np.linspace(0, 9, 200)))
    photons = np.geomspace(0.5, 20, 200) * (1 + rng.uniform(-0.4, 0.4, (500, 2)) @ patterns)
    frames = 2.5 * rng.poisson(photons) + rng.normal(0, 3, photons.shape)

    model, info = epca.fit(frames, Camera(gain=2.5, read_noise=3))
    return model.rank, float(info.dispersion)


if __name__ == "__main__":
    print(main())
