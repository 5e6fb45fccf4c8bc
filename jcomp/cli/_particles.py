"""2-D classification of the cryo-EM particles of a STAR file, with their CTFs."""

import math
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage, signal

from .. import plot, tca
from . import _star
from ._checkpoints import Checkpoints
from ._classes import class_sections, half_sets
from ._commands import Apply, Tca
from ._data import Input, open_data
from ._output import check_output
from ._parts import by_cluster, component_section
from ._poses import Plan, check_clusters, pose_columns
from ._progress import announce
from ._report import Section
from ._result import Result, convergence, derived, plural, score_columns
from ._writers import Stack

_BATCH, _ROTATIONS, _SHIFTS = 512, 36, 5
_A_CLASS, _MOST_CLASSES = 200, 50  # particles, and classes, where --clusters is not given
_PIXEL, _BOXES = 4.0, (64, 128)  # the fit's pixel in Å, as far as its box can stay in this range


def run(command: Tca) -> Result:
    """Classify the particles."""
    checkpoints, whole = Checkpoints(command), _open(command)
    n, size, _ = whole.shape
    check_clusters(command, whole)
    if command.mask or command.background or command.knots or command.shifts == "all":
        raise ValueError("--mask, --background, --knots and --shifts all do not suit a STAR file.")
    box = 2 * math.ceil(size * (whole.about.pixel_size or 1) / _PIXEL / 2)
    data, transfer = _cropped(command, whole, min(command.box or int(np.clip(box, *_BOXES)), size))
    command = replace(
        command,
        rotations=_ROTATIONS if command.rotations == 1 else command.rotations,
        shifts=min(_SHIFTS, data.shape[1] // 4) if command.shifts == "auto" else command.shifts,
        clusters=command.clusters or int(np.clip(n // _A_CLASS, 1, _MOST_CLASSES)),
        rank=0 if command.rank == "auto" else command.rank,
    )
    poses = Plan.of(command, data).build("wrap")
    check_output(command, data, dict.fromkeys(_stacks(command), data.shape[1:]))
    resume = checkpoints.begin(whole, None, *map(np.asarray, jax.tree.leaves(transfer)))
    announce(f"Classifying {plural(n, 'particle')}")
    with checkpoints:
        model, info = tca.fit(
            data.source,
            poses,
            int(command.rank),
            key=command.seed,
            clusters=command.clusters or 1,
            refine=True,
            transfer=transfer,
            steps=command.steps,
            restarts=command.restarts,
            resume=resume,
            checkpoint=checkpoints.record,
        )
        assert info.survey is not None
        result = _described(command, model, info.survey.match, whole, data, transfer)
    result.findings.append(f"The fit {convergence(info)}.")
    result.summary |= {"converged": bool(info.converged), "steps": int(info.steps)}
    result.model, result.checkpoints = model, checkpoints
    arrays = {"mean": model.mean, "component": model.loadings}
    result.components = by_cluster(arrays, mixed=True)
    if model.rank:
        sizes = result.summary["cluster_sizes"]
        result.sections.insert(1, component_section(result.components, data, sizes, False))
    result.sections.append(Section("Convergence", result.findings[-1], [plot.convergence(info)]))
    return result


def apply(command: Apply, model: tca.Model | tca.Mixture) -> Result:
    """Put particles into a saved model's classes."""
    if not _star.is_star(command.file) or not isinstance(model, tca.Mixture):
        raise ValueError(f"{command.model} was fitted with a CTF, so it needs a STAR file.")
    data, transfer = _cropped(command, whole := _open(command), model.transforms.shape[0])
    match = tca.match(model, data.source, transfer=transfer)
    return _described(command, model, match, whole, data, transfer)


def _open(command: Tca | Apply) -> Input:
    reading = replace(command.reading, batch_size=command.reading.batch_size or _BATCH)
    data = open_data(replace(command, reading=reading))
    if len(data.shape) != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"Particles must be square images, but these have shape {data.shape[1:]}.")
    return data


def _stacks(command: Tca | Apply) -> list[str]:
    return ["aligned"] * (command.aligned or command.crop) + ["denoised"] * command.denoised


def _cropped(command: Tca | Apply, whole: Input, box: int) -> tuple[Input, tca.CTF]:
    """Crop the particles in Fourier space. Return their CTFs too: 1, if the file has none."""
    pixel = (whole.about.pixel_size or 1) * whole.shape[1] / box
    batches: Any = whole.source  # they stay whole, since each costs the fit some work of its own
    data = replace(whole, source=lambda: (_resampled(x, box) for x in batches()), layout=None)
    zeros = np.zeros(whole.shape[0])
    none = {"voltage": 1, "spherical_aberration": 0, "amplitude_contrast": 1, "pixel_size": 1}
    transfer = whole.about.transfer or tca.CTF(defocus_u=zeros, defocus_v=zeros, **none)
    flipped = np.maximum(transfer.phase_flipped, command.phase_flipped)
    transfer = transfer.replace(pixel_size=zeros + pixel, phase_flipped=flipped)
    about = replace(data.about, pixel_size=whole.about.pixel_size and pixel)
    return replace(data, shape=(len(zeros), box, box), about=about), transfer


def _resampled(images: Float[np.ndarray, "n y x"], size: int) -> Float[np.ndarray, "n size size"]:
    if images.shape[1] == size:
        return images
    return np.stack([signal.resample(signal.resample(x, size), size, axis=1) for x in images])


def _described(
    command: Tca | Apply,
    model: tca.Mixture,
    match: Any,
    whole: Input,
    data: Input,
    transfer: tca.CTF,
) -> Result:
    match, size, box = jax.device_get(match), whole.shape[1], data.shape[1]
    columns = score_columns(match.factors) | pose_columns(model.transforms, match, refined=True)
    columns |= {f"shift_{k + 1}": size / box * match.offsets[:, k] for k in (0, 1)}
    columns |= {"probability": match.probability, "cluster": match.cluster + 1}
    columns |= {"outlier": match.outlier}
    # The fit's center lies between pixels, and RELION's on one.
    center = (box - 1) / 2 * size / box
    move = (size // 2 - center) * box / size
    spectra = ndimage.fourier_shift(np.fft.fft2(model.mean - model.center), (0, move, move))
    averages = _resampled(np.fft.ifft2(spectra).real, size).astype(np.float32)

    sizes = np.bincount(match.cluster[match.outlier < 0.5], minlength=len(model))
    flips = columns.get("flipped", np.zeros(len(match.cluster)))
    curves = half_sets(model, match, flips, data, transfer, sizes)
    pixel, unit = data.about.pixel_size or 1, "Å" if data.about.pixel_size else "pixels"
    resolutions = [each.resolution * pixel for each in curves]
    findings = [
        f"{sizes.sum():,} particles are in {np.count_nonzero(sizes)} of {len(model)} classes, and "
        f"{len(match.cluster) - sizes.sum():,} are junk, which noise explains better."
    ]
    if box < size:
        findings.append(f"They were fitted at {box} pixels, so to {2 * pixel:.1f} {unit} at best.")

    def inferred(name: str, images: np.ndarray, rows: np.ndarray) -> Any:
        function: Any = tca.align if name == "aligned" else tca.denoise
        return function(model, images, transfer=jax.tree.map(itemgetter(rows), transfer))

    stacks = {name: derived(data, (box, box), partial(inferred, name)) for name in _stacks(command)}
    stacks["classes"] = Stack(
        shape=averages.shape, batches=[averages].__iter__, pixel_size=whole.about.pixel_size
    )
    return Result(
        method="2-D classification",
        data=replace(data, shape=whole.shape),
        mask=None,
        columns=columns,
        findings=findings,
        summary={
            "rank": model.rank,
            "box": box,
            "cluster_sizes": dict(enumerate(sizes.tolist(), 1)),
            "resolutions": {k: r if r < math.inf else None for k, r in enumerate(resolutions, 1)},
        },
        sections=class_sections(averages, sizes, curves, resolutions, pixel, unit),
        stacks=stacks,
        star=_star.with_poses(whole, columns, center),
    )
