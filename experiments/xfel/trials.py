"""The experiment's costly parts, trial by trial, each stored so that a run can resume."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from ..context import Context
from . import collins, joint, volume
from .config import XfelConfig
from .covariances import Truth
from .molecule import Molecule
from .simulator import simulate
from .sweep import Sample, run_trial

_STREAMS = ("population", "sweep", "collins", "showcase", "spiked", "joint")
# The fields that each part does not read. All others count, so a new one leaves no trial stale.
_NEVER_READ = {"trials", "collins.trials", "joint.trials", "spiked", "structure", "headline_size"}
_SIZES = {"sizes", "steerable_size", "steerable_rival"}
_NOT_READ = {
    "sweep": {"collins", "joint"},
    "collins": _SIZES | {"joint"},
    "classes": _SIZES | {"collins", "scored", "joint.rotations"},
    "volume": _SIZES | {"collins", "scored", "rank", "joint.angles", "joint.clusters"},
}
Trial = dict[str, Any]


def generator(config: XfelConfig, stream: str, trial: int = 0) -> np.random.Generator:
    """Return random numbers that belong to one trial of one part, whatever else has run."""
    return np.random.default_rng([config.seed, _STREAMS.index(stream), trial])


class Trials:
    """A simulated population with its true moments, and the trials on it."""

    def __init__(self, molecule: Molecule, config: XfelConfig, context: Context) -> None:
        self.config, self._context, self._digest = config, context, molecule.digest
        rng = generator(config, "population")
        self.population = simulate(molecule, config.detector, config.orientations, rng)
        self.truth = Truth.of(self.population)

    def sweep(self) -> list[Trial]:
        """Return the results of `run_trial`."""

        def compute(trial: int) -> Trial:
            rng = generator(self.config, "sweep", trial)
            return run_trial(self.population, self.truth, self.config, rng)

        return self._each("sweep", self.config.trials, compute)

    def baseline(self) -> list[Trial]:
        """Return the results of `collins.compare`."""

        def compute(trial: int) -> Trial:
            rng = generator(self.config, "collins", trial)
            sample = Sample.draw(self.population, self.config.collins.size, self.config.scored, rng)
            return collins.compare(sample, self.config, rng)

        return self._each("collins", self.config.collins.trials, compute)

    def classes(self) -> list[Trial]:
        """Return the results of `joint.compare`."""

        def compute(trial: int) -> Trial:
            return joint.compare(self._split(trial), self.truth, self.config)

        return self._each("classes", self.config.joint.trials, compute)

    def volume(self) -> list[Trial]:
        """Return the results of `volume.reconstruct`, on the same patterns as `classes`."""

        def compute(trial: int) -> Trial:
            return volume.reconstruct(self._split(trial), self.population)

        return self._each("volume", self.config.joint.trials, compute)

    def _split(self, trial: int) -> joint.Split:
        rng = generator(self.config, "joint", trial)
        return joint.Split.draw(self.population, self.config.joint, rng)

    def _each(self, name: str, count: int, compute: Callable[[int], Trial]) -> list[Trial]:
        inputs: dict[str, Any] = asdict(self.config) | {"molecule": self._digest}
        for field in sorted(_NEVER_READ | _NOT_READ[name], reverse=True):  # before its table
            table, _, key = field.rpartition(".")
            del (inputs[table] if table else inputs)[key]
        return [
            self._context.remember(f"{name}-{trial}", inputs, partial(compute, trial))
            for trial in self._context.track(range(count), f"xfel {name} trials")
        ]
