"""The faces experiment, from config to result."""

from typing import Any

import numpy as np
from jaxtyping import Float

from ..context import Context
from ..drawing import Mosaic, deviation_map, mosaics, parameters
from ..results import Picture, Result, Spread
from .claims import claims
from .config import FacesConfig
from .data import load_faces
from .trial import SAMPLES, Measurements, Trial, run_trial


def run(config: FacesConfig, context: Context) -> Result:
    """Reproduce Figures 3 to 6 of the TCA paper."""
    faces = load_faces(context.data)
    trials = [
        run_trial(faces, config, i) for i in context.track(range(config.trials), "faces trials")
    ]
    metrics = _metrics([trial.measurements for trial in trials])
    metrics["paper_start"] = _metrics([trial.paper_start for trial in trials])
    metrics["training_likelihood_by_start"] = by_start = np.array([t.by_start for t in trials])
    height, width = trials[0].images.shape[1:]
    return Result(
        title="Faces: expressions from imperfectly aligned images (TCA paper, §5)",
        config=config,
        data=faces.provenance,
        metrics=metrics,
        claims=claims(metrics, config.restarts),
        pictures=_pictures(trials[0], config),
        notes=[
            f"The paper's 100 images are not public. We crop {height}×{width} windows at offsets "
            f"of up to {config.radius} pixels: {config.train} from {len(faces.train)} training "
            f"frames, and {config.test} from {len(faces.test)} held-out frames. The head also "
            "moves by itself, which the offsets do not record.",
            *_on_starts(by_start),
            f"The paper gives no variance floor here. Ours is {config.min_var:g}, for FA and TCA.",
            f"TCA's latent image has a margin of {config.radius} pixels, so that no shift brings "
            "in empty pixels. Its samples are shown and measured without the margin.",
            "The paper judges by eye, so every number is ours. PCA's likelihood is that of "
            "probabilistic PCA. Sharpness is the mean squared difference between neighbouring "
            "pixels, relative to real images. The paper's EM converges slowly in the loadings' "
            "scale, which can exaggerate the contrast of samples, so reconstructions of held-out "
            "faces are the safer measure.",
        ],
    )


def _metrics(trials: list[Measurements]) -> dict[str, Any]:
    metrics: dict[str, Any] = {
        quantity: {name: Spread([trial[quantity][name] for trial in trials]) for name in names}
        for quantity, names in trials[0].items()
    }
    likelihood = metrics["log_likelihood"]
    return metrics | {"gain_over_fa": Spread(likelihood["TCA"].values - likelihood["FA"].values)}


def _on_starts(likelihoods: Float[np.ndarray, "trials restarts"]) -> list[str]:
    trials, restarts = likelihoods.shape
    if restarts == 1:
        return []
    gain = Spread(likelihoods.max(1) - likelihoods[:, 0])
    return [
        "The paper initializes EM once, at random, and components can then learn the shifts. FA "
        f"and TCA each keep the best of {restarts} initializations, by training likelihood. The "
        "first is the paper's. The others come from the default method's annealing, which "
        "registers the images before it adds components. The paper's EM then runs from each. For "
        f"TCA, an annealed one won {np.count_nonzero(likelihoods.argmax(1))} of {trials} trials, "
        f"and the choice gained {gain:.0f} nats per training image. --faces.restarts 1 is the "
        "paper's protocol."
    ]


def _pictures(trial: Trial, config: FacesConfig) -> list[Picture]:
    principal = trial.subspaces["PCA"]
    pca = [
        Mosaic("mean", principal.mean[None]),
        Mosaic("components", principal.loadings, signed=True),
        Mosaic("residual", deviation_map(trial.residual_var)),
    ]
    rows = {"PCA": pca} | {name: parameters(model, "") for name, model in trial.models.items()}
    training = mosaics([Mosaic("training images", trial.images[:SAMPLES], 20)])
    pictures = [Picture("training_set", "Figure 3: imperfectly aligned faces.", training)]
    for number, (name, row) in enumerate(rows.items(), start=4):
        samples = trial.subspaces[name].samples(SAMPLES, config.seed)
        caption = (
            f"Figure {number}: {name}, and {SAMPLES} samples from it without noise or shifts. "
            "Noise maps are four standard deviations, on the images' scale."
        )
        figure = mosaics(row, [Mosaic(f"samples from {name}", samples, 20)])
        pictures.append(Picture(name.lower(), caption, figure))
    rotation = mosaics(
        [Mosaic("as fitted", trial.models["TCA"].loadings, signed=True)],
        [Mosaic("localized", trial.localized.loadings, signed=True)],
    )
    caption = "TCA's components before and after the varimax rotation of tca.localize."
    return [*pictures, Picture("localized", caption, rotation)]
