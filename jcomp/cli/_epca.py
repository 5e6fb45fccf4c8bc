"""`jcomp epca`, and what any ePCA model says about a file."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from .. import epca, families, plot
from ._commands import Apply, Epca
from ._counts import FAMILIES, check_counts, choose_family
from ._data import Input, check_size, open_data, read_mask, read_size_factors
from ._memory import check_memory
from ._output import check_output
from ._parts import before_and_after, numbered, patterns
from ._progress import announce
from ._report import Section
from ._result import SHOWN, Result, blanked, derived, plural, score_columns, score_sections

_SPECTRUM = (
    "The variance along each direction once every feature is divided by its noise. Noise alone "
    "stays below the dashed line."
)


def run(command: Epca) -> Result:
    """Fit the file and describe the fit."""
    data = open_data(command)
    name, parameter = choose_family(command, data)
    family_type, option = FAMILIES[name]
    family = families.Poisson() if parameter is None else family_type(parameter)
    if command.steerable and len(data.shape) != 3:
        raise ValueError(
            f"--steerable needs grey images, but a sample has shape {data.shape[1:]}. "
            "For images stored as rows, add --shape."
        )
    _check_size(command, data)
    check_output(command, data, {"denoised": data.shape[1:]} if command.denoised else {})
    cells = data.about.single_cell and name in ("poisson", "negative-binomial")
    mask = read_mask(command.mask, data)
    sizes = read_size_factors(command, data, "auto" if cells else None)
    check_counts(data, family, mask, assumed=command.family is None)

    if option is not None and parameter is None:
        announce("Estimating theta")
        rank = max(1, command.rank or min(10, min(data.shape[0], math.prod(data.shape[1:])) // 4))
        parameter = float(epca.estimate_theta(data.source, rank, size_factors=sizes, mask=mask))
        family = family_type(parameter)
    announce(f"Fitting {plural(data.shape[0], 'sample')}")
    model, info = _fit(command, data, family, size_factors=sizes, mask=mask)

    result = describe(command, model, data, sizes, in_sample=True)
    result.model = model
    noise = name if option is None else f"{name}, {option.replace('_', ' ')} {parameter:.4g}"
    result.findings = [_verdict(info, command.rank), f"Noise model: {noise}."]
    if cells and command.size_factors is None:
        result.findings.append(
            "These are single cells, so each one's total is its size factor. To keep depth in the "
            "components, set --size-factors none."
        )
    result.summary |= {"family": name} | ({option: parameter} if option else {})
    for key in "rank", "explained", "eigenvalues", "edge", "dispersion", "converged", "passes":
        result.summary[key] = np.asarray(getattr(info, key)).tolist()
    result.components = {"mean": np.asarray(model.mean)} | numbered("component", model.components)
    result.components |= numbered("direction", _unit_directions(model))
    *scores, comparison = result.sections
    spectrum = Section("Scree plot", _SPECTRUM, [plot.spectrum(info)])
    result.sections = [spectrum, *scores, *_components(model, data), comparison, _convergence(info)]
    return result


def describe(
    command: Epca | Apply, model: epca.Model, data: Input, sizes: Any, *, in_sample: bool = False
) -> Result:
    """Score the samples, and show a few of them denoised."""

    def denoise(counts: np.ndarray, rows: np.ndarray) -> Any:
        own = sizes[rows] if isinstance(sizes, np.ndarray) else sizes
        return epca.denoise(model, counts, size_factors=own)

    announce("Scoring")
    scores = np.asarray(epca.scores(model, data.source, size_factors=sizes, in_sample=in_sample))
    signal = scores[:, np.asarray(model.spikes) > 0]
    return Result(
        method="ePCA",
        data=data,
        mask=model.mask,
        columns=score_columns(scores),
        summary={"size_factors": model.size_factors, "variances": model.variances.tolist()},
        sections=[
            *score_sections(signal, data, "Each sample's coordinates, in units of the noise."),
            before_and_after(data, denoise, model.mask, scores),
        ],
        stacks={"denoised": derived(data, data.shape[1:], denoise)} if command.denoised else {},
    )


def _check_size(command: Epca, data: Input) -> None:
    """Sparse samples are small however many features they have, but the fit's arrays are not."""
    n, p = data.shape[0], math.prod(data.shape[1:])
    rank = min(n, p, command.max_rank if command.rank is None else command.rank)
    way_out = "set a lower --rank, use fewer features"
    check_size(f"A fit of {p:,} features at rank {rank}", max(4 * rank, 1) * p, command, way_out)
    check_size(f"The scores of {n:,} samples", n * rank, command, "set a lower --rank")
    check_memory(command, getattr(data.source, "nbytes", 0), 4 * rank * (4 * p + n))


def _fit(command: Epca, data: Input, family: Any, **options: Any) -> tuple[epca.Model, epca.Info]:
    options |= {"rank": command.rank, "max_rank": command.max_rank}
    if command.steerable:
        return epca.fit_steerable(data.source, family, center=command.center, **options)
    return epca.fit(data.source, family, key=command.seed, **options)


def _verdict(info: epca.Info, asked: int | None) -> str:
    rank = int(info.rank)
    if rank == 0:
        return "No component was asked for." if asked == 0 else "No component is above the noise."
    kept = len(info.explained)
    found = plural(rank, "component") if rank == kept else f"{rank} of {kept} components"
    share = float(info.explained.sum())
    return f"{found} above the noise, with an estimated {share:.0%} of the signal's variance."


def _unit_directions(model: epca.Model) -> Float[np.ndarray, "rank ..."]:
    deviation = np.sqrt(np.asarray(model.noise))
    return np.asarray(model.directions) / np.where(deviation > 0, deviation, np.inf)


def _components(model: epca.Model, data: Input) -> list[Section]:
    if (shown := min(SHOWN, int(np.count_nonzero(model.variances)))) == 0:
        return []
    scored = min(SHOWN, int(np.count_nonzero(model.spikes)))
    return [
        patterns(
            "Components",
            "The leading patterns of the signal in the data's own units, in which bright "
            "features weigh most.",
            blanked(model.components[:shown], model.mask),
            data,
        ),
        patterns(
            "Directions of the scores",
            "The leading patterns in units of each feature's noise. Score 1 measures direction 1, "
            "and so on; their order can differ from the components'.",
            blanked(_unit_directions(model)[:scored], model.mask),
            data,
        ),
    ]


def _convergence(info: epca.Info) -> Section:
    verb = "converged" if info.converged else "had not converged"
    return Section(
        "Convergence",
        f"The eigensolver {verb} after {plural(int(info.passes), 'step')}, with a "
        f"residual of {float(info.residual):.1e}. What the components leave has "
        f"{float(info.dispersion):.3g} times the noise model's variance; near 1, the model fits.",
    )
