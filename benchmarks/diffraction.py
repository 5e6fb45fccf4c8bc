"""The 3-D intensity of lysozyme from its diffraction patterns, by `glm` with default settings."""

import time
from pathlib import Path

import numpy as np
import tyro

from benchmarks.measure import isolated, seconds
from jcomp import families, glm, transforms
from jcomp_experiments.xfel.config import Detector
from jcomp_experiments.xfel.joint import bayes
from jcomp_experiments.xfel.molecule import read_molecule
from jcomp_experiments.xfel.simulator import simulate

_HELD_OUT, _KNOWN = 1024, 16384  # patterns: to be denoised, and for the Bayes estimator


def _denoised(counts: np.ndarray, held_out: np.ndarray, rotations: int) -> tuple[np.ndarray, str]:
    sections = transforms.slices(counts.shape[1:], rotations)
    taken, fitted = seconds(lambda: glm.fit(counts, families.Poisson(), 0, transforms=sections))
    cost = f"{int(fitted[1].steps)} steps, {taken:.0f} s, {time.process_time():.0f} CPU s"
    return np.asarray(glm.denoise(fitted[0], held_out)), cost


def main(
    file: Path, seeds: tuple[int, ...] = (0, 1, 2), n: int = 4096, rotations: int = 8000
) -> None:
    """Print the error on new patterns, beside that of the posterior mean under the true intensity.

    Args:
        file: A molecule in PDB or mmCIF format, such as 1AKI.
        seeds: Of the orientations and the photons.
        n: The number of patterns that are fitted.
        rotations: The number of orientations that the fit samples.
    """
    for seed in seeds:
        rng = np.random.default_rng(seed)
        population = simulate(read_molecule(file), Detector(), n + _HELD_OUT + _KNOWN, rng)
        clean, known = np.split(population.patterns, [n + _HELD_OUT])
        counts = rng.poisson(clean).astype(np.float32).reshape(-1, *population.shape)
        (found, cost), peak = isolated(_denoised, counts[:n], counts[n:], rotations)
        ours, best = (
            np.mean((each.reshape(_HELD_OUT, -1) - clean[n:]) ** 2)
            for each in (found, bayes(counts[n:].reshape(_HELD_OUT, -1), known))
        )
        errors = f"error {ours:.3g}, Bayes {best:.3g}, ratio {ours / best:.2f}"
        print(f"seed {seed}: {errors}; {cost}, {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
