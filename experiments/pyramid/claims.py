"""The paper's claims on the pyramid, tested against the metrics."""

from typing import Any

import numpy as np

from ..results import Claim, Spread
from .config import PyramidConfig

_ENOUGH = 0.95  # of the positions


def claims(metrics: dict[str, Any], config: PyramidConfig) -> list[Claim]:
    """Test the claims. Those on the model are tested at the last step, and at the paper's."""
    recovered = metrics["recovered"]
    early, late = recovered[config.paper_steps - 1], recovered[-1]
    enough = np.flatnonzero(recovered.mean >= _ENOUGH)
    reached = f"; the mean reaches 95% at step {enough[0] + 1}" if len(enough) else ""
    starts = metrics["recovered_by_start"] >= _ENOUGH
    second, apart = metrics["second_peak"], metrics["peak_separation"]
    last = _on_the_model(metrics["shape_error"], metrics["deviation"], config)
    papers = _on_the_model(metrics["shape_error_early"], metrics["deviation_early"], config)
    departure = f"Measured after {config.steps} steps. After the paper's {config.paper_steps}"
    return [
        Claim(
            f"{config.paper_steps} steps of EM find the pyramid.",
            "Shown after 10 steps",
            f"{early:.0%} of positions",
            "at least 95% of positions are recovered, in the mean",
            early.mean >= _ENOUGH,
            why=f"Randomly initialized EM needs more steps on our images{reached}. The paper "
            "shows one run, on images that are not public.",
        ),
        Claim(
            f"Do {config.steps} steps of EM find the pyramid?",
            "",
            f"{late:.1%} of positions{reached}. Of single initializations, {starts.sum()} in "
            f"{starts.size} reach 95%",
            "at least 95% of positions are recovered, in every trial",
            late.values.min() >= _ENOUGH,
            further=True,
        ),
        *(ours.beside(paper, departure) for ours, paper in zip(last, papers, strict=True)),
        Claim(
            "An object with 180° rotational symmetry has a bimodal posterior.",
            "Described in §2.2",
            f"Weight of the smaller mode {second:.0%}; degrees between their lights {apart:.0f}",
            "in the median image, the smaller mode has over 5% and the lights are over 170° apart",
            second.mean > 0.05 and apart.mean > 170,
        ),
    ]


def _on_the_model(angle: Spread, noise: dict[str, Spread], config: PyramidConfig) -> list[Claim]:
    return [
        Claim(
            "The loadings span the surface normals.",
            "“Proportional to the object surface normals”",
            f"Largest angle, in degrees: {angle:.1f}",
            "on the pyramid, the two spans are within 10° of each other in every trial",
            angle.values.max() < 10,
        ),
        Claim(
            "The latent noise is low on the object and high on the clutter.",
            "Shown as an image",
            f"Standard deviation {noise['object']:.3f} against {noise['clutter']:.3f}",
            "the median standard deviation on the pyramid is under a third of that around it",
            3 * noise["object"].mean < noise["clutter"].mean,
        ),
        Claim(
            "The sensor's variance map accounts for the small noise in the images.",
            "Shown as an image",
            f"Standard deviation {noise['sensor']:.3f}; the truth is {config.noise:g}",
            "the median standard deviation is within a factor of 2 of the truth",
            config.noise / 2 <= noise["sensor"].mean <= 2 * config.noise,
        ),
    ]
