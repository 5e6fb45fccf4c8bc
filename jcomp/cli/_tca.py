"""`jcomp tca`, and what any TCA model says about a file."""

import importlib.util
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from .. import plot, tca
from . import _star
from ._alignment import compare, drift
from ._checkpoints import Checkpoints
from ._colors import Colors, read_colors
from ._commands import Apply, Tca
from ._data import Input, check_dense_size, open_data, read_mask
from ._memory import open_within_memory
from ._messages import warning
from ._output import check_output
from ._parts import background_section, choice_section, component_section, components_of
from ._poses import Plan, pose_columns, wanted
from ._progress import announce
from ._reach import beyond_reach
from ._result import Result, Section, derived, masked, plural, score_columns, score_sections

BIG = 2**28  # bytes of a file that is sized up before it is loaded


def run(command: Tca) -> Result:
    """Fit the file and describe the fit."""
    checkpoints = Checkpoints(command)
    _size_up(command)
    data = open_within_memory(command)
    if data.shape[0] < (
        least := max(2, command.clusters if isinstance(command.clusters, int) else 0)
    ):
        raise ValueError(
            f"The fit needs at least {least} samples, but the file has {data.shape[0]}."
        )
    check_dense_size(data, command)
    plan, mask = Plan.of(command, data), read_mask(command.mask, data)
    read_colors(command, data)  # a fault in them is better met before the fit
    resume, poses = checkpoints.begin(data, mask), plan.build()
    check_output(command, data, wanted(command, poses))

    announce(f"Fitting {plural(data.shape[0], 'sample')} in {plural(len(poses), 'pose')}")
    with checkpoints:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # they are in the info
            model, info = tca.fit(
                data.source,
                poses,
                None if command.rank == "auto" else command.rank,
                key=command.seed,
                clusters=command.clusters,
                background=command.background or None,
                refine=command.refine,
                knots=plan.knots,
                steps=command.steps,
                restarts=command.restarts,
                mask=mask,
                resume=resume,
                checkpoint=checkpoints.record,
            )
        assert info.survey is not None
        result = describe(command, model, data, info.survey.match)
        _add_the_fit(result, command, model, info)
    result.checkpoints = checkpoints
    result.warnings += checkpoints.warnings + checkpoints.others()
    return result


def _size_up(command: Tca) -> None:
    """Refuse an oversized fit of a large file by its headers alone, if it is one that streams."""
    files = list(command.file.iterdir()) if command.file.is_dir() else [command.file]
    if command.reading.batch_size or sum(f.stat().st_size for f in files if f.is_file()) < BIG:
        return
    data = None
    with suppress(ValueError):  # loading it will tell, if anything is amiss
        data = open_data(replace(command, reading=replace(command.reading, batch_size=1)))
    if data is not None:
        Plan.of(command, data)


def _add_the_fit(
    result: Result, command: Tca, model: tca.Model | tca.Mixture, info: tca.Info
) -> None:
    result.model = model
    steps = plural(int(info.steps), "step")
    outcome = f"converged in {steps}" if info.converged else f"had not converged after {steps}"
    result.findings.insert(0, f"The fit of {plural(model.rank, 'component')} {outcome}.")
    result.warnings += info.warnings
    still = len(model.transforms) > 1 and len(np.unique(result.columns["pose"])) == 1
    if still and not model.refine and all(each.code != "sensor_pattern" for each in info.warnings):
        text = (
            "Every sample has the same pose. Either they were aligned already, or something that "
            "stays with the sensor outweighs the scene."
        )
        result.warnings.append(warning("same_pose", text))
    result.summary |= {
        "converged": bool(info.converged),
        "steps": int(info.steps),
        "backend": info.backend,
    }
    result.components, sizes = components_of(model), result.summary.get("cluster_sizes")
    turned = "angles" in model.transforms.parameters
    result.sections.append(component_section(result.components, result.data, sizes, turned))
    if _star.holds_particles(command.file, result.data):
        if importlib.util.find_spec("starfile") is None:
            text = "To get the poses as a STAR file, run `pip install starfile`."
            result.warnings.append(warning("no_starfile", text))
        else:
            result.star = _star.tables(command.file, result.data, result.columns)
    if model.background is not None and np.any(pattern := np.asarray(model.background)):
        result.sections.append(background_section(pattern, result.data, command.background))
    if info.candidates is not None:
        result.sections.append(choice_section(info.candidates))
    text = f"The fit {outcome}. Of {plural(len(info.restarts), 'start')}, the best is kept."
    result.sections.append(Section("Convergence", text, [plot.convergence(info)]))


def describe(
    command: Tca | Apply,
    model: tca.Model | tca.Mixture,
    data: Input,
    found: tca.Match | None = None,
) -> Result:
    """Find each sample's pose and scores, unless the fit has, and show a few of them."""
    colors = read_colors(command, data)
    announce("Scoring")
    poses, match = model.transforms, jax.device_get(found or tca.match(model, data.source))
    likelihoods = np.asarray(tca.log_prob(model, data.source))
    columns = score_columns(match.factors) | pose_columns(poses, match, model.refine)
    columns |= {"probability": match.probability, "log_likelihood": likelihoods}
    certainty = f"{np.median(match.probability):.2f}"
    findings = [f"A sample's best pose of {len(poses):,} has a median probability of {certainty}."]
    summary: dict[str, Any] = {
        "rank": model.rank,
        "poses": len(poses),
        "masked": masked(model),
        "log_likelihood": float(likelihoods.mean()),
    }

    groups = None
    if isinstance(model, tca.Classifier):
        noun, groups = "class", tca.predict(model, data.source)
    elif isinstance(model, tca.Mixture):
        noun, groups = "cluster", match.cluster + 1
    if groups is not None:
        columns[noun] = groups
        sizes = dict(zip(*(x.tolist() for x in np.unique(groups, return_counts=True)), strict=True))
        if isinstance(model, tca.Mixture) and noun == "cluster":
            sizes = dict.fromkeys(range(1, len(model) + 1), 0) | sizes
        summary[f"{noun}_sizes"] = sizes
        listed = ", ".join(f"{size:,} in {group!r}" for group, size in sizes.items())
        findings.append(f"Samples by {noun}: {listed}.")

    columns["outlier"] = match.outlier

    functions = {
        "denoised": lambda images, _: tca.denoise(model, images),
        "aligned": lambda images, _: tca.align(model, images, crop=command.crop),
    }
    text = "Each sample's factors in its most likely pose."
    if groups is not None:
        text += f" Each {noun} has its own, so compare within one."
        colors = colors or Colors(noun, {"groups": groups})
    comparison = compare(model, data, columns, match.cluster + 1)
    amiss = [] if colors is None else list(colors.warnings)
    if isinstance(command, Tca):
        amiss += beyond_reach(command, columns, comparison.residuals)
    if spread := comparison.spread:
        summary["spread"] = spread
        findings.append(
            f"The samples' deviation from their mean is {spread['before']:,.4g} before aligning, "
            f"and {spread['after']:,.4g} after."
        )
    sections = drift(columns, data) + comparison.sections
    sections += score_sections(match.factors, data, text, colors)
    return Result(
        method="TCA",
        data=data,
        columns=columns,
        findings=findings,
        summary=summary,
        sections=sections,
        warnings=amiss,
        stacks={
            name: derived(data, shape, functions[name])
            for name, shape in wanted(command, poses).items()
        },
    )
