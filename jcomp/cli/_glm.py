"""`jcomp glm`, and what any glm model says about a file."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from .. import glm, plot
from ._alignment import drift
from ._checkpoints import Checkpoints
from ._commands import Apply, Glm
from ._counts import FAMILIES, check_counts, choose_family
from ._covariates import as_array, as_table, effect_names, findings_on, read_covariates
from ._data import Input, check_size, open_data, read_mask, read_size_factors
from ._known import Known
from ._memory import check_memory
from ._output import check_output
from ._parts import before_and_after, by_cluster, component_section, patterns
from ._poses import Plan, check_clusters, pose_columns, wanted
from ._progress import announce
from ._report import Section, axes
from ._result import (
    SHOWN,
    Result,
    blanked,
    convergence,
    derived,
    plural,
    score_columns,
    score_sections,
)


def run(command: Glm) -> Result:
    """Fit the file and describe the fit."""
    checkpoints, data = Checkpoints(command), open_data(command)
    check_clusters(command, data)
    name, parameter = choose_family(command, data)
    family_type, option = FAMILIES[name]
    family = family_type() if parameter is None else family_type(parameter)
    mask = read_mask(command.mask, data)
    sizes = read_size_factors(command, data, "auto")
    columns = read_covariates(command, data)
    numbers = as_array(columns)
    _check_size(command, data, columns)
    check_counts(data, family, mask, assumed=command.family is None)
    poses = Plan.of(command, data).build() if command.posed else None
    check_output(command, data, stacks_wanted(command, poses, data))
    resume = checkpoints.begin(data, mask, sizes, numbers)
    covariates = numbers if resume and resume.model.coding is None else as_table(columns)

    announce(f"Fitting {plural(data.shape[0], 'sample')}")
    with checkpoints:
        model, info = glm.fit(
            data.source,
            family,
            command.rank,
            transforms=poses,
            clusters=command.clusters,
            size_factors=sizes,
            covariates=covariates,
            mask=mask,
            key=command.seed,
            max_rank=command.max_rank,
            steps=command.steps,
            restarts=command.restarts,
            resume=resume,
            checkpoint=checkpoints.record,
        )
        assert info.survey is not None
        result = describe(command, model, data, sizes, columns, covariates, info.survey.match)
        noise = {} if option is None else {option: float(getattr(model.family, option))}
        _add_the_fit(result, model, info, {"family": name} | noise)
    result.checkpoints = checkpoints
    return result


def stacks_wanted(command: Glm | Apply, poses: Any, data: Input) -> dict[str, tuple[int, ...]]:
    """Return the shape of a sample in each stack that the command is to write."""
    if poses is not None:
        return wanted(command, poses)
    return {"denoised": data.shape[1:]} if command.denoised else {}


def describe(
    command: Glm | Apply,
    model: glm.Model,
    data: Input,
    sizes: Any,
    known: list[Known],
    covariates: Any,
    match: glm.Match | None = None,
) -> Result:
    """Score the samples, unless the fit has, and show a few of them denoised."""
    given = {"size_factors": sizes, "covariates": covariates}

    def of_some(function: Any, counts: np.ndarray, rows: np.ndarray) -> Any:
        own = jax.tree.map(lambda x: x[rows] if isinstance(x, np.ndarray) else x, given)
        return function(model, counts, **own)

    announce("Scoring")
    match = jax.device_get(match or glm.match(model, data.source, **given))
    scores = np.asarray(match.factors)
    columns, poses = score_columns(scores) | {"size": match.sizes}, model.transforms
    summary = {"rank": model.rank, "variances": model.variances.tolist()}
    result = Result(method="glm", data=data, mask=model.mask, columns=columns, summary=summary)
    if poses is not None and len(poses) > 1:
        columns |= pose_columns(poses, match) | {"probability": match.probability}
        certainty = f"has a median probability of {np.median(match.probability):.2f}"
        result.findings.append(f"A sample's best pose of {len(poses):,} {certainty}.")
        result.sections += drift(columns, data)
    text = "Each sample's coordinates, in which distance is that between log rates."
    if model.log_weights.ndim:
        columns["cluster"], text = match.cluster + 1, f"{text} Each cluster has its own."
        counts = np.bincount(match.cluster, minlength=len(model.log_weights)).tolist()
        result.summary["cluster_sizes"] = dict(enumerate(counts, 1))
        result.findings.append(f"Samples by cluster: {', '.join(f'{n:,}' for n in counts)}.")
    result.sections += score_sections(scores, data, text, columns.get("cluster"))
    result.sections += _mixing(scores, known)
    denoise = partial(of_some, glm.denoise)
    result.sections.append(before_and_after(data, denoise, model.mask, scores))
    makers = {
        "denoised": denoise,
        "aligned": partial(of_some, partial(glm.align, crop=command.crop)),
    }
    for name, shape in stacks_wanted(command, poses, data).items():
        result.stacks[name] = derived(data, shape, makers[name])
    return result


def _check_size(command: Glm, data: Input, columns: list[Known]) -> None:
    """Each feature has a system of equations, however sparse the samples are."""
    n, p = data.shape[0], math.prod(data.shape[1:])
    most = glm.default_max_rank(bool(command.posed or command.clusters))
    rank = min(n, p, command.max_rank or most if command.rank is None else command.rank)
    covariates = sum(1 if each.numeric else len(set(each.labels)) for each in columns)
    entries = (command.clusters or 1) * p * (1 + covariates + rank) * (4 + covariates)
    way_out = f"set a lower --rank{' or --clusters' * bool(command.clusters)}, use fewer features"
    check_size(f"A fit of {p:,} features at rank {rank}", entries, command, way_out)
    check_memory(
        command,
        getattr(data.source, "nbytes", 0),
        4 * (4 * entries + 8 * n * rank * (command.clusters or 1)),
    )


def _add_the_fit(result: Result, model: glm.Model, info: glm.Info, noise: dict[str, Any]) -> None:
    assert info.survey is not None
    result.model = model
    outcome, dispersion = convergence(info, " beyond its start"), float(info.survey.dispersion)
    parameters = "".join(f", {k} {v:.4g}" for k, v in noise.items() if k != "family")
    result.findings[:0] = [
        f"The fit of {plural(model.rank, 'component')} {outcome}.",
        f"Noise model: {noise['family']}{parameters}.",
        *findings_on(model),
        *["Each sample's size was inferred, and is kept out of the scores."]
        * (model.size_factors == "auto"),
    ]
    result.summary |= noise | {"converged": bool(info.converged), "steps": int(info.steps)}
    result.summary |= {"dispersion": dispersion, "size_factors": model.size_factors}
    arrays = {"intercept": model.intercept, "component": model.components}
    if model.transforms is None:  # a feature that was left out has no intercept
        arrays["intercept"] = jax.numpy.where(model.used, model.intercept, np.nan)
    for k, name in enumerate(effect_names(model)):
        arrays[f"effect of {name}"] = model.effects.take(k, model.log_weights.ndim)
    result.components = by_cluster(arrays, mixed=model.log_weights.ndim > 0)
    result.sections += _model_sections(model, result, effect_names(model))
    text = (
        f"The fit {outcome}. What it leaves has {dispersion:.3g} times the noise model's variance; "
        "near 1, the model fits."
    )
    result.sections.append(Section("Convergence", text, [plot.convergence(info)]))


def _model_sections(model: glm.Model, result: Result, effects: list[str]) -> list[Section]:
    data, sections = result.data, []
    if model.transforms is not None:
        arrays = {k: v for k, v in result.components.items() if "effect of" not in k}
        shown = {
            name.replace("intercept", "mean"): np.exp(x) if name.endswith("intercept") else x
            for name, x in arrays.items()
        }
        rotated = "angles" in model.transforms.parameters
        return [component_section(shown, data, result.summary.get("cluster_sizes"), rotated)]
    average = np.asarray(model.average)
    weights, used = np.sqrt(average / (1 + average)), np.asarray(model.used)
    text = "Each feature's change in log rate, weighted by how well the feature is measured."
    if model.rank:
        ax = axes("component", "variance of its score")
        ax.plot(np.arange(1, model.rank + 1), model.variances, "o")
        ax.set_ylim(bottom=0)
        vectors = blanked(np.asarray(model.components[:SHOWN]) * weights, used)
        sections.append(Section("Variances", "How much the samples vary along each.", [ax]))
        sections.append(patterns("Components", text, vectors, data))
    if effects:
        listed = "; ".join(f"{k}, {name}" for k, name in enumerate(effects[:SHOWN], 1))
        vectors = blanked(np.asarray(model.effects[:SHOWN]) * weights, used)
        sections.append(patterns("Effects of the covariates", f"{listed}. {text}", vectors, data))
    return sections


def _mixing(scores: np.ndarray, columns: list[Known]) -> list[Section]:
    """Show the first scores by each covariate."""
    if not columns or not scores.size:
        return []
    figures = [plot.scores(scores, **column.colors) for column in columns]
    names = ", then by ".join(column.name for column in columns)
    text = f"The first scores, coloured by {names}. Samples of one kind should be well mixed."
    return [Section("What is left of the covariates", text, figures)]
