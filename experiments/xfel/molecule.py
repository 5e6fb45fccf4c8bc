"""The atoms that scatter: read from a PDB or mmCIF file, or generated."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import gemmi
import numpy as np
from jaxtyping import Float, Int

from ..datasets import LYSOZYME, DataError, DataSource, Provenance


@dataclass(frozen=True)
class Molecule:
    """Atoms: their positions in Å, atomic numbers and occupancies."""

    positions: Float[np.ndarray, "atoms 3"]
    numbers: Int[np.ndarray, " atoms"]
    occupancies: Float[np.ndarray, " atoms"]

    @property
    def digest(self) -> str:
        """A hash of the atoms."""
        table = np.column_stack([self.positions, self.numbers, self.occupancies])
        return hashlib.sha256(table.tobytes()).hexdigest()


def read_molecule(path: str | Path) -> Molecule:
    """Read the first model of a PDB or mmCIF file, which may be gzipped, without its water."""
    try:
        structure = gemmi.read_structure(str(path), format=gemmi.CoorFormat.Detect)
    except (OSError, RuntimeError, ValueError) as error:
        raise DataError(f"Could not read {path} as a PDB or mmCIF structure: {error}") from error
    structure.remove_waters()
    atoms = [site.atom for site in structure[0].all()] if len(structure) else []
    atoms = [atom for atom in atoms if atom.occ > 0]
    if not atoms:
        raise DataError(f"{path} holds no atoms, apart from water.")
    for atom in atoms:
        if atom.element.atomic_number == 0 or atom.element.it92 is None:
            raise DataError(f"{path}: atom {atom.serial} has no element with a known form factor.")
    return Molecule(
        positions=np.array([atom.pos.tolist() for atom in atoms]),
        numbers=np.array([atom.element.atomic_number for atom in atoms]),
        occupancies=np.array([atom.occ for atom in atoms]),
    )


def stand_in_molecule() -> Molecule:
    """Return 1001 atoms scattered through an ellipsoid, with lysozyme's size and composition."""
    numbers = np.repeat([6, 7, 8, 16], [613, 193, 185, 10])
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(len(numbers), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    in_ball = directions * np.cbrt(rng.uniform(size=(len(numbers), 1)))
    return Molecule(in_ball * [23.0, 15.0, 14.0], numbers, np.ones(len(numbers)))


def load_molecule(source: DataSource, structure: str = "") -> tuple[Molecule, Provenance]:
    """Return the named structure; or else lysozyme, if it can be found; or else its stand-in."""
    if structure:
        molecule = read_molecule(structure)
        description = f"Patterns simulated from the {len(molecule.numbers)} atoms of this file."
        return molecule, Provenance(Path(structure).name, description)
    if path := source.find(LYSOZYME):
        description = (
            "Patterns simulated from hen egg-white lysozyme, Protein Data Bank entry 1AKI "
            "(Carter, He, Ruble and Wright)."
        )
        return read_molecule(path), Provenance(LYSOZYME.name, description)
    description = "Patterns simulated from random atoms in an ellipsoid of lysozyme's size."
    return stand_in_molecule(), Provenance("simulated molecule", description, stand_in=True)
