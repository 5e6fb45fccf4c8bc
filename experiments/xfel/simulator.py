"""Far-field diffraction of single molecules at random orientations.

A molecule scatters the intensity |Σ_j f_j(|q|) exp(2πi q·r_j)|² to the spatial frequency q. That
is tabulated once in three dimensions, and each pattern is a slice along the rotated Ewald sphere.
Polarization and solid angle are left out: both are flat at small angles.
"""

import warnings
from dataclasses import dataclass

import gemmi
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Float, Int
from scipy.spatial.transform import Rotation

from .config import Detector
from .molecule import Molecule

_BATCH = 256  # patterns held densely at a time
_ATOM_BATCH = 1024
_OVERSAMPLING = 6  # table entries across a speckle, which is 1 / diameter wide
_MAX_HALF_TABLE = 128


def frequencies(detector: Detector) -> Float[np.ndarray, "p 3"]:
    """Return each pixel's spatial frequency, on the Ewald sphere."""
    axis = (np.arange(detector.pixels) - (detector.pixels - 1) / 2) / (detector.pixels / 2)
    y, x = detector.reach * np.stack(np.meshgrid(axis, axis, indexing="ij")).reshape(2, -1)
    squared, wavelength = x**2 + y**2, detector.wavelength
    z = -wavelength * squared / (1 + np.sqrt(1 - wavelength**2 * squared))
    return np.column_stack([x, y, z])


def form_factor(number: int, q: Float[np.ndarray, "*s"]) -> Float[np.ndarray, "*s"]:
    """Return an element's X-ray form factor, from the International Tables' four Gaussians."""
    fit = gemmi.Element(number).it92
    assert fit is not None
    gaussians = (a * np.exp(-b * (q / 2) ** 2) for a, b in zip(fit.a, fit.b, strict=True))
    return np.asarray(fit.c + sum(gaussians))


def intensity_table(
    molecule: Molecule, axis: Float[np.ndarray, " g"]
) -> Float[np.ndarray, "g g g"]:
    """Return the intensity on the grid axis³, where the phase factors separate by axis."""
    centred = molecule.positions - molecule.positions.mean(0)
    radius = np.sqrt(axis[:, None, None] ** 2 + axis[:, None] ** 2 + axis**2)
    amplitude = np.zeros(radius.shape, np.complex64)
    for number in np.unique(molecule.numbers):
        factor, atoms = form_factor(int(number), radius), np.flatnonzero(molecule.numbers == number)
        for batch in np.split(atoms, range(_ATOM_BATCH, len(atoms), _ATOM_BATCH)):
            x, y, z = np.exp(2j * np.pi * axis[:, None] * centred[batch].T[:, None]).astype("c8")
            amplitude += factor * (
                (x[:, None] * y) @ (z * molecule.occupancies[batch]).T.astype("c8")
            )
    return np.abs(amplitude) ** 2


def diffract(
    molecule: Molecule, detector: Detector, rotations: Float[np.ndarray, "n 3 3"]
) -> Float[np.ndarray, "n p"]:
    """Return the intensity at each pixel, in electrons², for each rotation of the molecule."""
    q = frequencies(detector)
    reach = np.linalg.norm(q, axis=1).max()
    diameter = 2 * np.linalg.norm(molecule.positions - molecule.positions.mean(0), axis=1).max()
    half = int(np.clip(_OVERSAMPLING * diameter * reach, detector.pixels, _MAX_HALF_TABLE))
    if half < 2 * diameter * reach:
        warnings.warn(
            f"The speckles of a molecule {diameter:.0f} Å across are too fine to tabulate out to "
            f"{detector.reach:g} 1/Å, so the patterns are smoothed. Lower the detector's reach.",
            stacklevel=2,
        )
    table = jnp.asarray(intensity_table(molecule, np.linspace(-reach, reach, 2 * half + 1)))
    patterns = np.empty((len(rotations), len(q)), np.float32)
    for start in range(0, len(rotations), _BATCH):
        batch = slice(start, start + _BATCH)
        patterns[batch] = _slices(table, q * half / reach, rotations[batch])
    return patterns


@jax.jit
def _slices(
    table: Float[Array, "g g g"], q: Float[Array, "p 3"], rotations: Float[Array, "n 3 3"]
) -> Float[Array, "n p"]:
    def one(rotation: Float[Array, "3 3"]) -> Float[Array, " p"]:
        indices = jnp.matmul(q, rotation, precision="highest").T + len(table) // 2
        return jax.scipy.ndimage.map_coordinates(table, list(indices), order=1, mode="nearest")

    return jax.lax.map(one, rotations)


@dataclass(frozen=True)
class Population:
    """A fixed set of clean patterns. Samples are drawn from it, so its moments are the truth.

    Attributes:
        patterns: Each pixel's expected count, with the images flattened.
        rotations: The molecule's, in each pattern.
        shape: The shape of an image.
    """

    patterns: Float[np.ndarray, "m p"]
    rotations: Float[np.ndarray, "m 3 3"]
    shape: tuple[int, int]

    def draw(
        self, n: int, rng: np.random.Generator
    ) -> tuple[Int[np.ndarray, " n"], scipy.sparse.csr_array]:
        """Choose n patterns with replacement. Return their indices, and their photon counts."""
        chosen = rng.integers(len(self.patterns), size=n)
        batches = np.split(chosen, range(_BATCH, n, _BATCH))
        counts = [sparse_poisson(self.patterns[batch], rng) for batch in batches]
        return chosen, scipy.sparse.vstack(counts, format="csr")


def sparse_poisson(
    rates: Float[np.ndarray, "n p"], rng: np.random.Generator
) -> scipy.sparse.csr_array:
    """Draw Poisson counts photon by photon, which at low rates is far quicker than pixel by pixel.

    With the pixels laid end to end, each as long as its rate, the photons fall uniformly.
    """
    ends = np.cumsum(rates, dtype=np.float64)
    photons = np.sort(rng.uniform(0, ends[-1], rng.poisson(ends[-1])))
    hits = np.searchsorted(ends, photons, side="right").astype(np.int32)
    entries = np.ones(len(hits), np.float32), np.divmod(hits, rates.shape[1])
    return scipy.sparse.csr_array(entries, shape=rates.shape)


def simulate(
    molecule: Molecule, detector: Detector, orientations: int, rng: np.random.Generator
) -> Population:
    """Return patterns at uniformly random orientations, scaled to the detector's mean count."""
    rotations = Rotation.random(orientations, rng=rng).as_matrix()
    patterns = diffract(molecule, detector, rotations)
    patterns *= detector.photons / patterns.mean(dtype=np.float64)
    return Population(patterns, rotations, (detector.pixels, detector.pixels))
