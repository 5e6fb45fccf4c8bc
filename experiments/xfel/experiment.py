"""The XFEL experiment, from config to result."""

from typing import Any

import numpy as np

from ..context import Context
from ..results import Picture, Result, Spread
from . import claims, figures, joint, side_claims
from .collins import time_epca
from .config import TOP, XfelConfig
from .covariances import RunningCovariance, Truth
from .molecule import load_molecule
from .spiked import SpikedTrial
from .sweep import Sample, analyse, steerable_sizes
from .trials import Trials, generator

_TIMED_CALLS = 3


def run(config: XfelConfig, context: Context) -> Result:
    """Reproduce the ePCA slides."""
    molecule, provenance = load_molecule(context.data, config.structure)
    trials = Trials(molecule, config, context)
    volumes, classes = trials.volume(), trials.classes()
    sweep, baseline = trials.sweep(), trials.baseline()
    spiked = [
        SpikedTrial.run(config.spiked, generator(config, "spiked", trial))
        for trial in context.track(range(config.spiked.trials), "xfel spiked trials")
    ]
    rng = generator(config, "showcase")
    sample = Sample.draw(trials.population, config.headline_size, config.scored, rng)

    metrics = _sweep_metrics(sweep, trials.truth, config)
    metrics["collins"] = _baseline_metrics(baseline)
    metrics["spiked"] = side_claims.measure(spiked, config.spiked)
    metrics["joint"] = {
        name: Spread([trial["errors"][name] for trial in part])
        for part in (classes, volumes)
        for name in part[0]["errors"]
    }
    counts = sample.counts.toarray()
    timings = {
        "fit_seconds": Spread(time_epca(counts, config.rank, _TIMED_CALLS)),
        "collins_seconds": Spread([np.mean(trial["seconds"]) for trial in baseline]),
        "epca_seconds": Spread([trial["epca_seconds"] for trial in baseline]),
    }
    return Result(
        title="XFEL: covariance and denoising at a few photons (ePCA slides)",
        config=config,
        data=provenance,
        metrics=metrics,
        timings=timings,
        claims=[
            *side_claims.claims(metrics["spiked"]),
            *claims.covariance(metrics, config),
            *claims.denoising(metrics, config),
            *claims.baseline(metrics, timings, config),
            joint.question(metrics["joint"], config),
        ],
        pictures=[
            *side_claims.pictures(spiked[0], metrics["spiked"]),
            figures.covariance_error(metrics),
            figures.eigenvalue_error(metrics),
            *_showcase(sample, trials.truth, config),
            figures.denoising_error(metrics, config),
            *figures.baseline(baseline[0], config),
            *joint.pictures(classes[0], volumes[0], config),
        ],
        notes=_notes(config, trials.truth),
    )


def _sweep_metrics(sweep: list[dict[str, Any]], truth: Truth, config: XfelConfig) -> dict[str, Any]:
    found = {
        key: {name: Spread([trial[key][name] for trial in sweep]) for name in sweep[0][key]}
        for key in ("spectral", "frobenius", "eigenvalues", "overlap", "denoising")
    }
    true, errors = truth.covariance.variances[:TOP], found["denoising"]
    slopes = np.polyfit(np.log(config.sizes), np.log(found["frobenius"]["debiased"].values.T), 1)[0]
    return {
        "sizes": config.sizes,
        "true_eigenvalues": true,
        **found,
        "eigenvalue_error": {
            k: Spread(s.values / true - 1) for k, s in found["eigenvalues"].items()
        },
        "rate": Spread(slopes),
        "gain_over_pca": Spread(errors["pca"].values / errors["eblp"].values),
        "steerable_sizes": steerable_sizes(config),
        "steerable": Spread([trial["steerable"] for trial in sweep]),
    }


def _baseline_metrics(baseline: list[dict[str, Any]]) -> dict[str, Spread]:
    errors = np.array([trial["errors"] for trial in baseline])  # trials, penalties, steps
    return {
        "final": Spread(errors[:, :, -1]),
        "published": Spread(np.nanmin(errors[:, 0], axis=1)),
        "penalized": Spread(np.nanmin(errors[:, 1:], axis=(1, 2))),
        "epca": Spread([trial["epca_error"] for trial in baseline]),
    }


def _showcase(sample: Sample, truth: Truth, config: XfelConfig) -> list[Picture]:
    analysis = analyse(sample, RunningCovariance(len(truth.mean)), truth, config)
    patterns = {"clean": sample.clean, "noisy": sample.noisy}
    patterns |= {
        name: analysis.denoised[name] for name in ("pca", "anscombe", "projection", "eblp")
    }
    return [
        figures.eigenimages(truth.covariance, analysis.spectra, config),
        figures.reconstructions(patterns, config),
    ]


def _notes(config: XfelConfig, truth: Truth) -> list[str]:
    detector, collins = config.detector, config.collins
    return [
        f"The patterns are from our own simulator: {detector.pixels}×{detector.pixels} pixels, "
        f"{detector.reach:g} Å⁻¹ at the edge and {detector.photons:g} photons a pixel. The slides "
        "do not give their geometry, so errors compare with theirs only in order and ratio.",
        f"We run {config.trials} trials, and the slides 50. Each draws with replacement from "
        f"the same {config.orientations} orientations, with fresh photons; its smaller samples are "
        "the first patterns of its largest. The truth is those orientations' covariance, "
        f"truncated to rank {len(truth.covariance.variances)} ({truth.retained:.2%} of its trace).",
        f"Denoising is scored on the first {config.scored} patterns, which are in every fit. The "
        "EBLP has a ridge of 0.1 and is clipped at 0; “no ridge” is the slides' formula.",
        "The published scaling rule pairs each eigenvalue with one spike. Ours gives each a "
        "weighted sum of all spikes, since heterogenizing can reorder them.",
        f"The baseline of Collins et al. is fitted by {collins.steps} steps of Adam to "
        f"{collins.size} patterns (trials: {collins.trials}), not by their alternating "
        "minimization. In its favour, it gets an offset for each pixel and stops at the step "
        "where its true error is least, which no user could do. It is also tried with ridge "
        "penalties, which the published method lacks. Its time is for one fit.",
        "The claims on homogenization and shrinkage are tested on spiked models of "
        f"{config.spiked.samples} samples and {config.spiked.features} features, not on patterns.",
        "glm's 2-D and 3-D fits, which are not in the slides, use the central "
        f"{config.joint.crop:.0%} of the detector's width and predict the mean count elsewhere. "
        "All errors are over the whole detector.",
    ]
