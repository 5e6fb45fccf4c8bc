"""The README's TCA and one default step, for this checkout and for any other in the same run."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import tyro

from jcomp import tca, transforms

from .checkouts import side_by_side
from .measure import first_and_median
from .tca_step import SIDE, STEP_FLOPS, entrant, product


def measure() -> dict[str, float]:
    """Measure whichever jcomp this process has imported."""
    rng, events, reads = np.random.default_rng(0), [], []
    mean, mode = rng.normal(size=(2, 12, 12))
    latent = mean + rng.normal(0, 0.5, (200, 1, 1)) * mode + rng.normal(0, 0.3, (200, 12, 12))
    images = np.stack([np.roll(z, rng.integers(-2, 3, 2), (0, 1)) for z in latent])

    def fit(data: object) -> tuple:
        return tca.fit(data, transforms.shifts((12, 12), radius=2, boundary="wrap"), rank=1)

    def stream() -> Iterator[np.ndarray]:
        reads.append(None)
        yield images

    warnings.simplefilter("ignore")
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    first, later, _ = first_and_median(partial(fit, images))
    programs = sum(name.endswith("backend_compile_duration") for name in events)
    fit(stream)
    step = first_and_median(entrant((4096, 32, 32), 3, 15, "fast")[0])[1]
    peak = 2 * SIDE**3 / first_and_median(product()[0])[1]
    return {
        "programs": programs,
        "passes": len(reads) - 1,  # the first call only reads the shape
        "first call, s": first,
        "later calls, s": later,
        "step, s": step,
        "step, % of the product's rate": 100 * STEP_FLOPS / step / peak,
    }


def main(others: tuple[Path, ...] = (), rounds: int = 3) -> pd.DataFrame:
    """Report the medians. The checkouts take turns, each in a fresh process.

    Args:
        others: Checkouts to compare with, such as a `git worktree` of the last release.
        rounds: How many processes each gets.
    """
    return side_by_side(measure, others, rounds)


if __name__ == "__main__":
    print(tyro.cli(main).round(3))
