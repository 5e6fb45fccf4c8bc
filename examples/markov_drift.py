"""Link the frames of a very noisy movie by a hidden Markov model of their shifts.

A stage drifts, so each frame lies near the last. `posterior` gives each frame's likelihoods, the
forward–backward algorithm says what the other frames imply, and `pose_prior` takes that back.
"""

import numpy as np
from jaxtyping import Float
from scipy import ndimage, special

from jcomp import tca, transforms


def from_other_frames(
    log_likelihoods: Float[np.ndarray, "n l"], offsets: Float[np.ndarray, "l 2"], step: float
) -> Float[np.ndarray, "n l"]:
    """Return log p(a frame's shift | all other frames), for a random walk with such steps."""
    moves = special.softmax(-((offsets[:, None] - offsets[None]) ** 2).sum(2) / (2 * step**2), 1)

    def messages(rows: np.ndarray, transitions: np.ndarray) -> np.ndarray:
        found = [np.zeros(len(offsets))]
        for row in rows[:-1]:
            found.append(np.log(special.softmax(found[-1] + row) @ transitions + 1e-30))
        return np.array(found)

    return messages(log_likelihoods, moves) + messages(log_likelihoods[::-1], moves.T)[::-1]


def main(seed: int = 0, noise: float = 8.0, step: float = 0.3) -> dict[str, float]:
    """Return the root mean square error of the shifts in pixels, without the chain and with it."""
    rng = np.random.default_rng(seed)
    scene = ndimage.gaussian_filter(rng.normal(size=(128, 128)), 5, mode="wrap")
    drift = rng.normal(0, step, (100, 2)).cumsum(0)
    spectra = [ndimage.fourier_shift(np.fft.fft2(scene / scene.std()), each) for each in drift]
    movie = np.fft.ifft2(spectra).real + rng.normal(0, noise, (100, 128, 128))

    shifts = transforms.shifts((128, 128), 8, boundary="wrap")
    offsets = np.asarray(shifts.offsets, float)

    def error(posterior: tca.Posterior) -> float:
        return float(
            np.sqrt((np.asarray(posterior.responsibilities) @ offsets - drift).var(0).mean())
        )

    model, _ = tca.fit(movie, shifts, 0)
    alone = posterior = tca.posterior(model, movie)
    for _ in range(2):
        prior = from_other_frames(np.asarray(posterior.log_likelihoods), offsets, 2 * step)
        model, _ = tca.fit(movie, shifts, 0, start=model, pose_prior=prior)
        posterior = tca.posterior(model, movie, pose_prior=prior)
    return {"each frame alone": error(alone), "Markov chain": error(posterior)}


if __name__ == "__main__":
    print(main())
