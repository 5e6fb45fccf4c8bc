"""`jcomp tca particles.star` beside RELION's 2-D classification. It needs RELION's programs."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import mrcfile
import numpy as np
import pandas as pd
import starfile
import tyro

from benchmarks import cryoem

_RELION = (
    "relion_refine --i particles.star --o ./run --iter 25 --ctf --tau2_fudge {fudge} --K {classes} "
    "--particle_diameter 290 --flatten_solvent --zero_mask --oversampling 1 --psi_step 12 "
    "--offset_range 5 --offset_step 2 --norm --scale --j 2 --pool 30 --preread_images "
    "--dont_combine_weights_via_disc --random_seed {seed}"
)
_JCOMP = "tca particles.star --clusters {classes} --out classes"


def by_jcomp(folder: Path, classes: int) -> tuple[np.ndarray, ...]:
    """Return each particle's class, whether it is junk, and the averages."""
    command = sys.executable, "-c", "from jcomp.cli import main; main()"
    arguments = _JCOMP.format(classes=classes).split()
    subprocess.run([*command, *arguments], cwd=folder, check=True, capture_output=True)
    found = pd.read_csv(folder / "classes/scores.csv")
    averages = mrcfile.read(folder / "classes/classes.mrcs")
    return found["cluster"].to_numpy() - 1, found["outlier"].to_numpy() > 0.5, averages


def by_relion(
    folder: Path, classes: int, fudge: float, seed: int, subsets: bool
) -> tuple[np.ndarray, ...]:
    """Do the same with RELION, which flags no particle."""
    command = _RELION.format(classes=classes, fudge=fudge, seed=seed + 1)
    command += " --fast_subsets" * subsets
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    found = starfile.read(folder / "run_it025_data.star")["particles"].sort_values("rlnImageName")
    averages = mrcfile.read(folder / "run_it025_classes.mrcs")
    return found["rlnClassNumber"].to_numpy() - 1, np.zeros(len(found), bool), averages


def main(
    file: Path,
    seeds: tuple[int, ...] = (0, 1, 2),
    ratios: tuple[float, ...] = (0.05, 0.02),
    n: int = 1500,
    views: int = 6,
    junk: float = 0,
    classes: tuple[int, ...] = (6,),
    relion: tuple[tuple[int, float], ...] = ((6, 2), (12, 2)),
    fast_subsets: bool = False,
) -> None:
    """Run each program in a fresh process, and print its figures and its CPU time.

    Args:
        file: A density of at least 64³ voxels, such as ASPIRE's 70S ribosome.
        seeds: Of the data, and of RELION's start.
        ratios: The signal's variance over the noise's.
        n: The number of particles.
        views: The number of random directions from which they are seen.
        junk: The share of the images that show no particle.
        classes: The numbers of classes that jcomp is given.
        relion: Pairs of a number of classes and a regularization parameter, T.
        fast_subsets: RELION's option for large data: its first 15 iterations see only a part.
    """
    for ratio in ratios:
        for seed in seeds:
            runs = [(by_jcomp, count) for count in classes]
            runs += [(by_relion, *pair, seed, fast_subsets) for pair in relion]
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                truth = cryoem.simulate(folder, mrcfile.read(file), seed, ratio, n, views, junk)
                for method, *options in runs:
                    before, found = _cpu_seconds(), method(folder, *options)
                    figures = {"CPU seconds": _cpu_seconds() - before} | cryoem.judge(*found, truth)
                    listed = "; ".join(f"{key} {value:.4g}" for key, value in figures.items())
                    print(ratio, seed, method.__name__, *options[:2], listed, flush=True)


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


if __name__ == "__main__":
    tyro.cli(main)
