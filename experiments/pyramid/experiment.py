"""The pyramid experiment, from config to result."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jcomp import tca, transforms

from ..context import Context
from ..datasets import Provenance
from ..results import Result, Spread
from . import figures, recovery
from .claims import claims
from .config import PyramidConfig
from .scene import SHAPE, SIDE, Scenes

_DATA = Provenance("simulated pyramid", "Drawn as the paper describes.")


@dataclass(frozen=True)
class Trial:
    """The best fit on one training set, centred, at the paper's step and at the last one."""

    scenes: Scenes
    recovered: list[float]  # the fraction of positions, after each step
    every_start: list[float]  # the same after the last step, for the discarded fits too
    early: tca.Model
    late: tca.Model
    peaks: recovery.Peaks
    unseen: Scenes


def run(config: PyramidConfig, context: Context) -> Result:
    """Reproduce Figures 1 and 2 of the TCA paper, and its bimodal posterior."""
    trials = [
        _trial(config, number) for number in context.track(range(config.trials), "pyramid trials")
    ]
    metrics: dict[str, Any] = {
        "recovered": Spread([trial.recovered for trial in trials]),
        "recovered_finally": Spread([trial.recovered[-1] for trial in trials]),
        "recovered_by_start": np.array([trial.every_start for trial in trials]),
        "shape_error_early": Spread([recovery.shape_error(trial.early) for trial in trials]),
        "shape_error": Spread([recovery.shape_error(trial.late) for trial in trials]),
        "deviation": _deviations([trial.late for trial in trials]),
        "deviation_early": _deviations([trial.early for trial in trials]),
        "second_peak": Spread([np.median(trial.peaks.weights.min(1)) for trial in trials]),
        "peak_separation": Spread([np.median(trial.peaks.separation) for trial in trials]),
    }
    first = trials[0]
    return Result(
        title="Pyramid: shape and lighting from unaligned images (TCA paper, §4)",
        config=config,
        data=_DATA,
        metrics=metrics,
        claims=claims(metrics, config),
        pictures=[
            figures.overview(first.scenes, first.late),
            figures.training_set(first.scenes, first.late, config),
            figures.models(first.scenes, first.early, first.late, config),
            figures.samples(first.early, first.late, config),
            figures.progress(metrics["recovered"], config),
            figures.normals(first.early, first.late, config),
            figures.two_peaks(first.unseen, first.peaks),
        ],
        notes=[
            "The paper's images are not public, and it gives neither the pyramid's size nor the "
            "ranges of its lights. Ours is 5×5 on 9×9, shifted cyclically, and lit from within 45° "
            "of overhead.",
            "The paper shows one run. EM can end in a local optimum, so each trial keeps the best "
            f"of {config.restarts} random initializations, by training likelihood.",
            "A latent image that wraps around has no preferred position. Positions count as "
            "recovered up to one common offset, and the figures undo that offset.",
            "The paper says that the loadings are the normals up to a rotation. That needs lights "
            "that vary equally in all directions, so we test the span.",
            "The paper only describes the bimodal posterior. We add 180° rotations to the fitted "
            "model's shifts and show it new images.",
        ],
    )


def _trial(config: PyramidConfig, number: int) -> Trial:
    rng = np.random.default_rng([config.seed, number])
    scenes, unseen = (Scenes.draw(config.images, config.noise, rng) for _ in range(2))
    keys = [jax.random.key(rng.integers(2**31)) for _ in range(config.restarts)]
    histories, likelihoods = zip(*(_fit(scenes, config, key) for key in keys), strict=True)
    history = histories[np.argmax(likelihoods)]
    early, late = (recovery.centred(history[i], scenes) for i in (config.paper_steps - 1, -1))
    return Trial(
        scenes=scenes,
        recovered=[recovery.positions(model, scenes)[0] for model in history],
        every_start=[recovery.positions(models[-1], scenes)[0] for models in histories],
        early=early,
        late=late,
        peaks=recovery.Peaks.of(late, unseen.images),
        unseen=unseen,
    )


def _fit(scenes: Scenes, config: PyramidConfig, key: jax.Array) -> tuple[list[tca.Model], float]:
    """Run the paper's EM. Return the model after each step, and the final log-likelihood."""
    history: list[Any] = []
    _, info = tca.fit(
        scenes.images,
        transforms.shifts(SHAPE, SIDE // 2, "wrap"),
        config.rank,
        key=key,
        method="paper",
        steps=config.steps,
        tol=0,
        callback=lambda progress: history.append(progress.model),
    )
    return history, float(info.log_likelihood[-1])


def _deviations(models: list[tca.Model]) -> dict[str, Spread]:
    noise = [recovery.deviations(model) for model in models]
    return {name: Spread([found[name] for found in noise]) for name in noise[0]}
