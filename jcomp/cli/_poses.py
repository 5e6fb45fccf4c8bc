"""The transformations that the flags ask for, checked before any is built, and their names."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from .. import io, tca, transforms
from ..transforms import Transforms
from ._commands import Apply, Glm, Tca
from ._data import Input, check_size
from ._memory import check_memory

_CHANNELS = 4  # a third axis up to this long holds colours, which are not shifted
_USUAL_SHIFTS = 2  # pixels, where the samples are not of one scene, so that no range can be found


@dataclass(frozen=True)
class Plan:
    """Shifts up to `radii`, or every cyclic one; rotations; a flip along an axis; a warp."""

    shape: tuple[int, ...]
    radii: list[int] | None
    angles: np.ndarray
    flip: int | None
    knots: list[int] | None

    @classmethod
    def of(cls, command: Tca | Glm, data: Input) -> Self:
        """Read the flags, and refuse those that do not suit the samples or the memory."""
        shape, moving = data.shape[1:], moving_axes(data)
        radii = None
        largest = _USUAL_SHIFTS if command.shifts == "auto" else command.shifts
        if largest == "all":
            if len(moving) < len(shape) or command.rotations > 1 or command.flips:
                raise ValueError(
                    "--shifts all does not go with colour or other channels, --rotations or "
                    "--flips: give the largest shift in pixels."
                )
        else:
            check_reach(largest, data)
            radii = [largest * (size > 1 and k in moving) for k, size in enumerate(shape)]
        angles = (
            np.linspace(0, 360, command.rotations, endpoint=False)
            if command.max_angle is None
            else np.linspace(-command.max_angle, command.max_angle, command.rotations)
        )
        knots = None
        if isinstance(command, Tca) and command.knots:
            knots = [min(command.knots, size) if k in moving else 1 for k, size in enumerate(shape)]
        rows = min(data.shape[0], command.reading.batch_size or data.shape[0])
        if callable(data.source) and isinstance(data.about, io.Dataset):
            rows = 1  # sparse samples, which are folded into images a batch at a time
        samples = 4 * rows * math.prod(shape) + getattr(data.source, "nbytes", 0)
        working = tca.memory_needed(
            shape,
            radii,
            None if command.rank == "auto" else command.rank,
            angles=angles,
            flips=command.flips,
            clusters=command.clusters,
            max_bytes=command.reading.max_bytes,
        )
        check_memory(command, samples, working if jax.default_backend() == "cpu" else 0)
        return cls(shape, radii, angles, moving[-1] if command.flips else None, knots)

    def build(self, boundary: str = "pad") -> Transforms:
        """Return the set."""
        if self.radii is None:
            return transforms.shifts(self.shape, None, "wrap")
        sets = [] if self.flip is None else [transforms.flips(self.shape, self.flip)]
        if len(self.angles) > 1:
            sets.append(transforms.rotations(self.shape, self.angles, boundary))
        shifts = transforms.shifts(self.shape, self.radii, boundary)
        return transforms.product(*sets, shifts) if sets else shifts


def moving_axes(data: Input) -> list[int]:
    """Return the axes of a sample that are not its channels."""
    shape, axes = data.shape[1:], data.about.axes or ()
    fixed = {k for k, axis in enumerate(axes) if axis in ("channel", "module")}
    if not fixed and len(shape) == 3 and shape[2] <= _CHANNELS:
        fixed = {2}
    return [k for k in range(len(shape)) if k not in fixed] or [0]  # as a spectrum's channels


def check_reach(largest: int, data: Input) -> None:
    """Refuse shifts that are as large as a sample."""
    if largest >= max(data.shape[1 + axis] for axis in moving_axes(data)):
        raise ValueError(
            f"--shifts {largest} moves a sample of shape {data.shape[1:]} out of sight. "
            "Lower it, or use --shifts all."
        )


def check_knots(command: Tca, data: Input) -> None:
    """Refuse a warp that the samples cannot determine, or whose Jacobian is too large."""
    if command.knots:
        sizes = [data.shape[1 + axis] for axis in moving_axes(data)]
        parameters = len(sizes) * math.prod(min(command.knots, size) for size in sizes)
        if command.knots > max(sizes) or parameters > math.prod(sizes):
            raise ValueError(
                f"--knots {command.knots} gives the warp more parameters than a sample of shape "
                f"{data.shape[1:]} can determine: lower it."
            )
        entries = parameters * math.prod(data.shape[1:])
        check_size("The Jacobian of one sample's warp", entries, command, "lower --knots")


def check_clusters(command: Tca | Glm, data: Input) -> None:
    """Refuse more clusters than there are samples."""
    if isinstance(command.clusters, int) and command.clusters > data.shape[0]:
        raise ValueError(
            f"--clusters {command.clusters} is more than the {data.shape[0]:,} samples: lower it."
        )


def wanted(command: Tca | Glm | Apply, poses: Transforms) -> dict[str, tuple[int, ...]]:
    """Return the shape of a sample in each stack that the command is to write."""
    shapes = {"denoised": poses.shape} if command.denoised else {}
    if command.writes_aligned:
        with_margin = command.aligned and not command.crop
        shapes["aligned"] = poses.latent_shape if with_margin else poses.shape
    return shapes


def pose_columns(poses: Transforms, match: Any, refined: bool = False) -> dict[str, Any]:
    """Name the parameters of the chosen poses; any other set is known by its index alone."""
    columns, known = {"pose": match.index}, poses.parameters
    chosen = {
        name: np.asarray(known[name])[match.index]
        for name in known.keys() & {"offsets", "angles", "flipped"}
    }
    if refined or any(name.startswith(("offsets_", "angles_")) for name in known):
        chosen |= {name: getattr(match, name) for name in {"offsets"} | chosen.keys() & {"angles"}}
    if "offsets" in chosen:
        columns |= {f"shift_{axis}": along for axis, along in enumerate(chosen["offsets"].T, 1)}
    if "angles" in chosen:
        columns["angle"] = chosen["angles"]
    if "flipped" in chosen:
        columns["flipped"] = chosen["flipped"].any(axis=1).astype(int)
    return columns
