"""With its default options, the command finds what is known to be in real files."""

import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

pytestmark = [pytest.mark.slow, pytest.mark.heavy, pytest.mark.realdata]


def accuracy(scores, labels):
    return cross_val_score(KNeighborsClassifier(15), scores, labels).mean()


@pytest.mark.long
def test_blood_cells_part_by_type(command, data_dir):
    folder = data_dir / "single_cell" / "pbmc_facs"
    run = command("epca", folder)
    assert accuracy(run.table(), pd.read_csv(folder / "cell_types.tsv", sep="\t")["celltype"]) > 0.7
    assert "--size-factors auto" in run.stdout


def test_people_part_by_population(command, data_dir):
    run = command("epca", data_dir / "genotypes" / "HM3_thinned_autosomal_overlap.bed")
    people = pd.read_csv(data_dir / "genotypes" / "relationships_w_pops_121708.txt", sep="\t")
    scores = run.table()
    assert accuracy(scores, people.set_index("IID").iloc[:, -1][scores.index]) > 0.8
    assert (run.summary["family"], run.summary["trials"]) == ("binomial", 2)


def test_diffraction_frames_are_masked(command, data_dir):
    run = command("epca", data_dir / "imaging" / "PETRAIII_P25_Near_Field_Ptycho.cxi")
    assert run.summary["masked"] > 0
    assert "The noise model does not fit" in run.stdout


@pytest.mark.long
def test_particles_converge(command, data_dir):
    run = command("tca", data_dir / "imaging" / "sample.mrcs")
    assert run.summary["converged"]
    assert len(run.table()) == 17
