"""`jcomp tca`, and what any TCA model says about a file."""

import importlib.util
import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import plot, tca, transforms
from . import _particles, _star
from ._alignment import compare, drift
from ._checkpoints import Checkpoints
from ._commands import Apply, Tca
from ._data import Input, check_dense_size, check_size, open_data, read_mask
from ._messages import warn
from ._output import check_output
from ._parts import background_section, by_cluster, choice_section, component_section
from ._posed import Posed
from ._poses import (
    Plan,
    check_clusters,
    check_knots,
    check_reach,
    moving_axes,
    pose_columns,
    wanted,
)
from ._progress import announce
from ._report import Section
from ._result import Result, convergence, derived, plural, score_columns, score_sections

BIG = 2**28  # bytes of a file whose fit is checked against the memory before it is loaded
_STREAMED_ENTRIES = 2**21
_VISIBLE = 0.05  # of the noise's variance: a weaker pattern on the sensor is not shown


def run(command: Tca) -> Result:
    """Register or fit the file, and describe the result."""
    if _star.is_star(command.file):
        return _particles.run(command)
    if command.box or command.phase_flipped:
        raise ValueError("--box and --phase-flipped go with a STAR file.")
    checkpoints = Checkpoints(command)
    data = _open(command)
    if data.shape[0] < 2:
        raise ValueError("The fit needs at least 2 samples, but the file has one.")
    check_clusters(command, data)
    check_knots(command, data)
    check_dense_size(data, command)
    mask = read_mask(command.mask, data)
    if _star.holds_particles(command.file, data):
        _star.check_path(command.file)
    check_output(command, data, wanted(command, transforms.identity(data.shape[1:])))
    if command.registers(len(moving_axes(data))):
        result = _registered(command, data, mask)
    else:
        result = _fitted(command, data, mask, checkpoints)
    result.checkpoints = checkpoints
    return result


def _register(command: Tca, data: Input, mask: Any, **options: Any) -> tca.Registration:
    announce(f"Registering {plural(data.shape[0], 'sample')}")
    options |= {"axes": moving_axes(data), "background": command.background or None, "mask": mask}
    return tca.register(data.source, **options)


def _registered(command: Tca, data: Input, mask: Any) -> Result:
    rank = None if command.rank == "auto" else command.rank
    radius, knots = None, command.knots
    if isinstance(command.shifts, int):
        check_reach(command.shifts, data)
        radius, knots = command.shifts, knots or 0
    check_size("The components", (rank or 0) * math.prod(data.shape[1:]), command, "lower --rank")
    found = _register(command, data, mask, rank=rank, radius=radius, knots=knots)
    result = describe(command, Posed.of(found), data)
    warp = f", with a warp of {max(found.model.knots)} knots" if found.model.knots else ""
    text = f"They are registered{warp}, and then vary in {plural(found.model.rank, 'component')}."
    result.findings.insert(0, text)
    converged = all(each.code != "not_converged" for each in found.warnings)
    result.summary |= {"converged": converged, "steps": found.steps, "backend": "fft"}
    _add_the_model(result, command, found.model, found.candidates)
    return result


def _fitted(command: Tca, data: Input, mask: Any, checkpoints: Checkpoints) -> Result:
    if command.shifts == "auto" and command.only_shifts:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the fit has its own
            reach = _register(command, data, mask, rank=0, knots=0).model.transforms.radius
        command = replace(command, shifts=max(reach or [0]), refine=True)
    plan = Plan.of(command, data)
    resume, poses = checkpoints.begin(data, mask), plan.build()
    check_output(command, data, wanted(command, poses))

    announce(f"Fitting {plural(data.shape[0], 'sample')} in {plural(len(poses), 'pose')}")
    with checkpoints:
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
        result = describe(command, Posed.by(model, data, info.survey.match), data)
        _add_the_fit(result, command, model, info)
    return result


def _open(command: Tca) -> Input:
    """Open a large file as a stream if it is to be registered; if not, check its fit first."""
    files = list(command.file.iterdir()) if command.file.is_dir() else [command.file]
    if command.reading.batch_size or sum(f.stat().st_size for f in files if f.is_file()) < BIG:
        return open_data(command)

    def streamed(rows: int) -> Input:
        return open_data(replace(command, reading=replace(command.reading, batch_size=rows)))

    try:
        data = streamed(1)
    except ValueError:  # loading it will tell, if anything is wrong
        return open_data(command)
    if command.registers(len(moving_axes(data))):
        return streamed(max(_STREAMED_ENTRIES // math.prod(data.shape[1:]), 1))
    Plan.of(command, data)
    return open_data(command)


def _add_the_fit(
    result: Result, command: Tca, model: tca.Model | tca.Mixture, info: tca.Info
) -> None:
    outcome = convergence(info)
    result.findings.insert(0, f"The fit of {plural(model.rank, 'component')} {outcome}.")
    still = len(model.transforms) > 1 and len(np.unique(result.columns["pose"])) == 1
    if still and not model.refine and all(each.code != "sensor_pattern" for each in info.warnings):
        warn(
            "same_pose",
            "Every sample has the same pose. Either they were aligned already, or something that "
            "stays with the sensor outweighs the scene.",
        )
    result.summary |= {
        "converged": bool(info.converged),
        "steps": int(info.steps),
        "backend": info.backend,
    }
    _add_the_model(result, command, model, info.candidates)
    text = f"The fit {outcome}. Of {plural(len(info.restarts), 'start')}, the best is kept."
    result.sections.append(Section("Convergence", text, [plot.convergence(info)]))


def _add_the_model(
    result: Result, command: Tca, model: tca.Model | tca.Mixture, tried: tca.Candidates | None
) -> None:
    result.model = model
    arrays = {"mean": model.mean, "component": model.loadings}
    result.components = by_cluster(arrays, mixed=isinstance(model, tca.Mixture))
    sizes = result.summary.get("cluster_sizes")
    rotated = "angles" in model.transforms.parameters
    result.sections.append(component_section(result.components, result.data, sizes, rotated))
    if _star.holds_particles(command.file, result.data):
        if importlib.util.find_spec("starfile") is None:
            warn("no_starfile", "To get the poses as a STAR file, run `pip install starfile`.")
        else:
            result.star = _star.of_stack(command.file, result.data, result.columns)
    pattern, noise = (
        np.asarray(0 if model.background is None else model.background),
        np.median(model.latent_var),
    )
    if pattern.var() > _VISIBLE * noise:
        result.findings.append(
            f"A pattern with a deviation of {pattern.std():.3g} stays with the sensor. It makes "
            "the halves agree before aligning too."
        )
        result.sections.append(background_section(pattern, result.data, command.background))
    if tried is not None:
        result.sections.append(choice_section(tried))


def describe(command: Tca | Apply, posed: Posed, data: Input) -> Result:
    """Tabulate each sample's pose and scores, and show what aligning has done."""
    model, match, poses = posed.model, posed.match, posed.model.transforms
    columns = score_columns(match.factors) | pose_columns(poses, match, model.refine)
    if "shift_1" in columns:
        columns |= {f"stderr_{axis}": along for axis, along in enumerate(match.stderr.T, 1)}
    columns |= {"probability": match.probability, "log_likelihood": posed.log_likelihood}
    if model.refine and "shift_1" in columns:
        moving, unit = moving_axes(data), "pixels" if len(data.shape) > 2 else "points"
        largest, error = abs(match.offsets[match.outlier < 0.5]).max(initial=0), match.stderr
        findings = [
            f"The largest shift is {largest:.2f} {unit}, and the median standard error is "
            f"{np.median(error[:, moving]):.2g}."
        ]
    else:
        certainty = f"{np.median(match.probability):.2f}"
        findings = [
            f"A sample's best pose of {len(poses):,} has a median probability of {certainty}."
        ]
    summary: dict[str, Any] = {
        "rank": model.rank,
        "poses": len(poses),
        "knots": model.knots,
        "log_likelihood": float(posed.log_likelihood.mean()),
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
    text = "Each sample's factors in its most likely pose."
    if groups is not None:
        text += f" Each {noun} has its own, so compare within one."
    # After a rotation or a flip, the aligned axes are not those of the shifts.
    upright = isinstance(command, Tca) and command.rotations == 1 and not command.flips
    radius = getattr(command, "shifts", None) if upright else None
    comparison, agreement = compare(posed, data, radius if isinstance(radius, int) else None)
    if agreement is not None:
        summary["frc"] = agreement.summary
        findings.append(agreement.finding)
    functions: dict[str, Any] = {
        "denoised": lambda images, _: tca.denoise(model, images),
        "aligned": partial(posed.aligned, crop=command.crop or not command.aligned),
    }
    sections = drift(columns, data, posed.displacements) + comparison
    sections += score_sections(match.factors, data, text, groups)
    return Result(
        method="TCA",
        data=data,
        mask=model.mask,
        columns=columns,
        findings=findings,
        summary=summary,
        sections=sections,
        stacks={
            name: derived(data, shape, functions[name])
            for name, shape in wanted(command, poses).items()
        },
    )
