"""Where ePCA's time goes, from calls that differ by a stage: `python -m benchmarks.epca_stages`."""

import warnings
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCSR

from jcomp import epca, families
from jcomp_experiments import xfel
from jcomp_experiments.datasets import DataSource

from .measure import seconds

WIDTH = 16  # of the eigensolver's block, at rank 10


@jax.jit
def products(matrix: BCSR, transposed: BCSR, block: jax.Array) -> jax.Array:
    """Multiply as one pass of the eigensolver does, and do nothing else."""
    return transposed @ (matrix @ block)


def stages(counts: Any, rounds: int = 40) -> dict[str, float]:
    """Return each stage's seconds. The calls take turns, so that a busy spell slows them alike."""
    fit, dense = partial(epca.fit, family=families.Poisson(), rank=10), counts.toarray()
    model, info = fit(counts)
    matrices = [BCSR.from_scipy_sparse(matrix) for matrix in (counts, counts.T.tocsr())]
    calls = [
        partial(fit, counts, max_passes=1),
        partial(fit, counts),
        partial(fit, dense, max_passes=1),
        partial(products, *matrices, jax.numpy.ones((counts.shape[1], WIDTH))),
        partial(epca.denoise, model, dense),
    ]
    times = [[seconds(call)[0] for call in calls] for _ in range(rounds)]
    short, whole, converted, product, denoising = np.median(times, 0)
    passes = int(info.passes)
    solver = (whole - short) * passes / (passes - 1)
    return {
        "checks, moments and diagnostics": whole - solver,
        f"products, in {passes} passes": passes * product,
        "the rest of the eigensolver": solver - passes * product,
        "the sparse fit": whole,
        "making a dense array sparse": converted - short,
        "denoising a dense array": denoising,
    }


def main() -> None:
    """Print the stages for the two sizes of photon counts that the other benchmarks use."""
    warnings.filterwarnings("ignore", "The eigensolver")  # one pass does not converge
    rng = np.random.default_rng(0)
    molecule, provenance = xfel.load_molecule(DataSource())
    print(f"Data: {provenance}")
    simulation = xfel.simulate(molecule, xfel.Detector(), 2048, rng)
    for n in 16384, 4096:
        found = stages(simulation.draw(n, rng)[1])
        print(f"n = {n}", *(f"\n  {name:32}{1e3 * time:5.0f} ms" for name, time in found.items()))


if __name__ == "__main__":
    main()
