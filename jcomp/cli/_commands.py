"""The commands and their flags. The docstrings here are the text of `--help`."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

import tyro
from tyro.conf import DisallowNone, FlagCreatePairsOff, OmitArgPrefixes, Positional, arg

_DESCRIPTION = """Components of noisy counts (ePCA), of misaligned images (TCA), and of both (glm).

Examples:
  jcomp epca counts.csv --out results
  jcomp tca movie.tif --out registered
  jcomp tca particles.star --clusters 50 --out classes
  jcomp glm cells.h5ad --covariates batch --out cells
  jcomp apply results/model.npz more.tif --out more"""

_MINIMA = dict.fromkeys(["skip_rows", "seed", "shifts", "rank"], 0)
_MINIMA |= dict.fromkeys(["batch_size", "max_bytes", "max_rank", "trials"], 1)
_MINIMA |= dict.fromkeys(["rotations", "clusters", "steps", "restarts"], 1) | {"box": 8}

Format: TypeAlias = Literal["npy", "csv", "tif", "mrcs"]
Truth: TypeAlias = Literal["true", "false"]
Columns: TypeAlias = Annotated[tuple[str, ...], arg(metavar="[TABLE:]COLUMN ...")]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read FILE."""

    dataset: Annotated[str | None, arg(metavar="NAME")] = None
    """The array, variable, HDF5 path, signal or genome, where the file holds several."""
    layer: Annotated[str | None, arg(metavar="NAME")] = None
    """The AnnData or Loom layer, the feature type, or both as LAYER/TYPE."""
    transpose: bool = False
    """The samples lie along the last axis, as the columns of a table do."""
    pixels_as_samples: bool = False
    """The file is one spectrum image, and each pixel's spectrum is a sample."""
    shape: Annotated[tuple[int, int] | None, arg(metavar="ROWS COLUMNS")] = None
    """Each flat sample is an image of this shape, stored row by row."""
    header: Truth | None = None
    """Whether a table's first row holds names. Needed only if that is unclear."""
    names: Truth | None = None
    """Whether a table's first column holds names. Needed only if that is unclear."""
    decimal: Annotated[Literal[".", ","] | None, arg(metavar="MARK")] = None
    """The decimal mark of the tables, a point or a comma. Needed only if that is unclear."""
    skip_rows: int | None = None
    """The number of lines above a table. Needed only if that is unclear."""
    batch_size: int | None = None
    """Stream the file, this many samples at a time, in place of loading it."""
    max_bytes: Annotated[float, arg(metavar="BYTES", help_behavior_hint="(default: 4 GiB)")] = 2**32
    """Refuse a file, a batch or a fit whose arrays are larger than this; 16e9 is 16 GB."""


@dataclass(frozen=True, kw_only=True)
class Command:
    """What all commands take."""

    file: Positional[Annotated[Path, arg(metavar="FILE")]]
    """NumPy, MATLAB, CSV, HDF5, NeXus, CXI, .hspy, .emd, .mtx, 10x, .h5ad, Zarr, .loom, .bed, MRC,
    STAR, TIFF, a folder of images, or a folder of stacks that are numbered in a series."""
    out: Annotated[Path, arg(metavar="DIR")]
    """The folder for the results."""
    denoised: bool = False
    """Also write the denoised data."""
    format: Format | None = None
    """The format of aligned and denoised data, and of components that are images. By default npy,
    but aligned TIFF, MRC and tables come back as they came."""
    color: Annotated[str | None, arg(metavar="[TABLE:]COLUMN")] = None
    """Colour the report's scores by a column of a table or of an .h5ad; by default, of FILE."""
    reading: Reading = Reading()

    @property
    def writes_aligned(self) -> bool:
        """Whether the aligned data is to be written."""
        flags = vars(self)
        return bool(flags.get("aligned") or flags.get("crop") or not flags.get("no_aligned", True))


@dataclass(frozen=True, kw_only=True)
class FitCommand(Command):
    """What all fits take."""

    mask: Annotated[str | None, arg(metavar="FILE|none")] = None
    """An array or image that is 0 at the features to ignore. By default, the file's own."""
    seed: int = 0
    """Seeds the random numbers."""


@dataclass(frozen=True, kw_only=True)
class Epca(FitCommand):
    """Find the components of noisy counts, and denoise them.

    Examples:
      jcomp epca counts.csv --out results
      jcomp epca filtered_feature_bc_matrix --size-factors auto --out cells
      jcomp epca counts.csv --transpose --color cells.csv:type --out cells
      jcomp epca people.bed --rank 10 --out ancestry
      jcomp epca shots.cxi --steerable --batch-size 500 --denoised --out shots
    """

    family: Literal["poisson", "binomial", "negative-binomial", "gaussian", "gamma"] | None = None
    """The noise model. By default binomial for PLINK, and otherwise poisson."""
    trials: int | None = None
    """For binomial: the number of trials. PLINK has 2."""
    theta: float | None = None
    """For negative-binomial: the variance is mean + mean^2 / theta. By default it is estimated."""
    variance: float | None = None
    """For gaussian: the noise's variance."""
    gamma_shape: float | None = None
    """For gamma: the variance is mean^2 / shape."""
    rank: int | None = None
    """The number of components. By default, all that stand above the noise."""
    max_rank: int = 50
    """The most components that are kept without --rank."""
    size_factors: Annotated[str | None, arg(metavar="auto|none|FILE")] = None
    """Each sample's depth or exposure: auto for its total, or a file of them. By default auto for
    counts in 10x, AnnData and Loom files, and otherwise none."""
    steerable: bool = False
    """The images show randomly oriented objects: fit as if every rotation had been seen."""
    center: Annotated[tuple[float, float] | None, arg(metavar="ROW COLUMN")] = None
    """For --steerable: the axis of rotation, from 0. By default the middle."""


@dataclass(frozen=True, kw_only=True)
class _Iterative(FitCommand):
    """What the fits that can find poses take."""

    rotations: int = 1
    """The number of evenly spaced angles to try."""
    max_angle: Annotated[float | None, arg(metavar="DEGREES")] = None
    """The angles run this far each way. By default they fill a whole turn."""
    flips: bool = False
    """Also try each sample reversed from left to right."""
    steps: int | None = None
    """The most steps of the fit, which are then plain. By default, up to 200 accelerated ones."""
    aligned: bool = False
    """Write the aligned data with the margin that the poses bring into view."""
    crop: bool = False
    """Write the aligned data in the samples' own shape, as jcomp tca does by default."""
    resume: bool = False
    """Go on from the checkpoint that a stopped run with the same data and flags left in DIR."""


@dataclass(frozen=True, kw_only=True)
class Tca(_Iterative):
    """Register a movie or spectra, classify cryo-EM particles, or align images of any pose.

    A STAR file gets 36 rotations, shifts of up to 5 pixels, refined poses and rank 0 by default.

    Examples:
      jcomp tca movie.tif --out registered
      jcomp tca traces.csv --out traces
      jcomp tca particles.star --clusters 50 --out classes
      jcomp tca digits.csv --shape 8 8 --shifts 1 --rotations 5 --max-angle 20 --out digits
    """

    shifts: Annotated[int | Literal["auto", "all"], arg(metavar="PIXELS|auto|all")] = "auto"
    """auto finds the range of the shifts, and refines them; but with --rotations, --flips or
    --clusters it is 2. A number tries the whole pixels up to it, and all every cyclic shift."""
    refine: bool = False
    """With given poses: find shifts to a fraction of a pixel, and angles between those tried."""
    knots: int | None = None
    """Also undo a smooth warp, with this many knots along each axis; 0 for none. It implies
    --refine. For spectra with --shifts auto, it is chosen by default."""
    no_aligned: bool = False
    """Do not write the aligned data."""
    background: bool = False
    """Learn the sensor's pattern without shrinking it, and take it out of the aligned samples."""
    rank: Annotated[int | Literal["auto"], arg(metavar="INT|auto")] = "auto"
    """The number of components. 0 only aligns; auto chooses it on held-out samples."""
    clusters: Annotated[int | Literal["auto"] | None, arg(metavar="INT|auto")] = None
    """Also sort the samples into this many clusters, each with its own components."""
    restarts: int | None = None
    """Keep the best of this many starts. By default 2, or 4 with --clusters; but 1 with --refine,
    --knots or --clusters auto, and for large images or sets of poses."""
    box: int | None = None
    """For a STAR file: fit the particles at this size, cropped in Fourier space. By default, one
    from 64 to 128 that brings the pixel near 4 Å."""
    phase_flipped: bool = False
    """For a STAR file that does not say so: the particles are phase-flipped already."""

    @property
    def only_shifts(self) -> bool:
        """Whether the samples are of one scene, and neither rotate nor flip."""
        return self.rotations == 1 and not self.flips and self.clusters is None

    def registers(self, axes: int) -> bool:
        """Tell whether `tca.register` can do the job, for samples that move along so many axes.

        With given shifts and components, it is the joint fit that is asked for.
        """
        given = self.shifts not in (0, "all") and (self.refine or bool(self.knots))
        shifts = self.shifts == "auto" or (given and self.rank in (0, "auto"))
        warps = not self.knots or (axes == 1 and not self.background)
        steps = self.steps or self.restarts or self.resume
        return self.only_shifts and shifts and warps and not steps


@dataclass(frozen=True, kw_only=True)
class Glm(_Iterative):
    """Find the components of counts' log rates, free of covariates, and in unknown poses.

    Examples:
      jcomp glm cells.h5ad --covariates batch --color cell_type --out cells
      jcomp glm counts.csv --family negative-binomial --covariates samples.csv:age --out results
      jcomp glm frames.tif --shifts 3 --rank 0 --aligned --out frames
      jcomp glm shots.cxi --rotations 36 --clusters 12 --rank 0 --denoised --out shots
    """

    family: Literal["poisson", "binomial", "negative-binomial"] | None = None
    """The noise model. By default binomial for PLINK, and otherwise poisson."""
    trials: int | None = None
    """For binomial: the number of trials. PLINK has 2."""
    theta: float | None = None
    """For negative-binomial: the variance is mean + mean^2 / theta. By default it is learned."""
    rank: int | None = None
    """The number of components. By default, all that raise the evidence."""
    max_rank: int | None = None
    """The most components that are kept without --rank. By default 30, or 6 with poses."""
    size_factors: Annotated[str | None, arg(metavar="auto|none|FILE")] = None
    """Each sample's depth or exposure: a file of them, or none. By default it is inferred."""
    covariates: Columns = ()
    """Columns of a table or of an .h5ad, by default of FILE, to keep out of the scores."""
    shifts: Annotated[int | Literal["all"], arg(metavar="PIXELS|all")] = 0
    """The largest shift along each axis; or all, for every cyclic shift."""
    clusters: int | None = None
    """Also sort the samples into this many clusters, each with its own components."""
    restarts: int = 1
    """With poses or clusters: keep the best of this many starts."""

    @property
    def posed(self) -> bool:
        """Whether the samples may have moved."""
        return self.shifts != 0 or self.rotations > 1 or self.flips


@dataclass(frozen=True, kw_only=True)
class _WithModel:
    model: Positional[Annotated[Path, arg(metavar="MODEL")]]
    """A model.npz from a fit. Features are matched by name where it and FILE have names."""


@dataclass(frozen=True, kw_only=True)
class Apply(Command, _WithModel):
    """Score, denoise or align new samples with a saved model.

    Examples:
      jcomp apply cells/model.npz more_cells.h5ad --out more_cells
      jcomp apply results/model.npz more.tif --aligned --format tif --out more
    """

    size_factors: Annotated[str | None, arg(metavar="auto|FILE")] = None
    """For ePCA and glm: as in the fit. A model that was fitted with auto goes on so."""
    covariates: Columns = ()
    """For glm: as many columns as in the fit, in the same order."""
    aligned: bool = False
    """With poses: also write the aligned data."""
    crop: bool = False
    """With poses: write the aligned data in the samples' own shape, without a margin."""
    phase_flipped: bool = False
    """For a STAR file that does not say so: the particles are phase-flipped already."""


def parse(args: Sequence[str]) -> Command:
    """Return the checked command; or print the help or a usage error, and exit."""
    kinds: dict[str, Any] = {"epca": Epca, "tca": Tca, "glm": Glm, "apply": Apply}
    config = (FlagCreatePairsOff, DisallowNone, OmitArgPrefixes)
    if args and (kind := kinds.get(args[0])):  # as a subcommand, its help would lose the examples
        prog, description = f"jcomp {args[0]}", inspect.getdoc(kind)
        command = tyro.cli(kind, args=args[1:], prog=prog, description=description, config=config)
    else:
        command = tyro.extras.subcommand_cli_from_dict(
            kinds, args=args, prog="jcomp", description=_DESCRIPTION, config=config
        )
    _check(command)
    return command


def flag(name: str) -> str:
    """Return the flag of a field."""
    return "--" + name.replace("_", "-")


def _check(command: Command) -> None:
    """Refuse impossible flags, before any file is read."""
    flags = vars(command) | vars(command.reading)
    for name, minimum in (_MINIMA | ({"knots": 2} if flags.get("knots") else {})).items():
        if isinstance(value := flags.get(name), int | float) and not minimum <= value < math.inf:
            raise ValueError(f"{flag(name)} must be at least {minimum}, not {value}.")
    if min(command.reading.shape or [1]) < 1:
        raise ValueError("--shape takes two sizes of at least 1.")
    if flags.get("center") and not flags["steerable"]:
        raise ValueError("--center goes with --steerable.")
    if (rotations := flags.get("rotations", 1)) > 3600:
        raise ValueError(f"--rotations must be at most 3600, not {rotations}.")
    if flags.get("max_angle") is not None and not (rotations > 1 and 0 < flags["max_angle"] < 180):
        raise ValueError("--max-angle lies between 0 and 180, and needs --rotations above 1.")
    if flags.get("no_aligned") and command.writes_aligned:
        raise ValueError("--no-aligned does not go with --aligned or --crop.")
    if isinstance(command, Glm) and command.writes_aligned and not command.posed:
        raise ValueError("--aligned and --crop need --shifts, --rotations or --flips.")
