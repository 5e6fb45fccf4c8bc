import runpy
import shutil
from pathlib import Path

import pytest

from jcomp_experiments import context
from jcomp_experiments.config import override
from jcomp_experiments.context import Context
from jcomp_experiments.xfel import Molecule, XfelConfig, stand_in_molecule, trials

CONFIG = override(XfelConfig(), {"orientations": 16, "detector": {"pixels": 8, "reach": 0.01}})
MOLECULE = stand_in_molecule()


class Sweeps:
    """Runs sweeps whose trial is one random number, counting those that are computed."""

    def __init__(self, store):
        self.context, self.computed, self.interrupt_after = Context(store=store), 0, None

    def trial(self, population, truth, config, rng):
        if self.computed == self.interrupt_after:
            raise KeyboardInterrupt
        self.computed += 1
        return {"value": rng.uniform()}

    def __call__(self, changes=None, molecule=MOLECULE):
        return trials.Trials(molecule, override(CONFIG, changes or {}), self.context).sweep()


@pytest.fixture
def sweeps(tmp_path, monkeypatch):
    sweeps = Sweeps(tmp_path)
    monkeypatch.setattr(trials, "run_trial", sweeps.trial)
    return sweeps


def test_an_interrupted_sweep_resumes_to_the_same_result(sweeps):
    sweeps.interrupt_after = 2
    with pytest.raises(KeyboardInterrupt):
        sweeps()
    sweeps.interrupt_after = None
    resumed = sweeps()
    assert sweeps.computed == 3
    assert resumed == trials.Trials(MOLECULE, CONFIG, Context()).sweep()
    assert len({trial["value"] for trial in resumed}) == 3


def test_more_trials_build_on_the_finished_ones(sweeps):
    assert sweeps() == sweeps({"trials": 5})[:3]
    assert sweeps.computed == 5


def test_a_trial_that_was_cut_off_while_written_runs_again(sweeps):
    whole = sweeps()
    next(sweeps.context.store.iterdir()).write_text('{"val')
    assert sweeps() == whole
    assert sweeps.computed == 4


@pytest.mark.parametrize(
    "other",
    [
        {"changes": {"seed": 1}},
        {"changes": {"rank": 6}},
        {"changes": {"detector": {"photons": 1}}},
        {"molecule": Molecule(2 * MOLECULE.positions, MOLECULE.numbers, MOLECULE.occupancies)},
    ],
)
def test_trials_from_other_settings_are_never_reused(sweeps, other):
    sweeps()
    sweeps(**other)
    assert sweeps.computed == 6


def test_the_settings_of_other_parts_leave_trials_valid(sweeps):
    sweeps()
    sweeps({"joint": {"rotations": 50}, "collins": {"steps": 3}, "headline_size": 1024})
    assert sweeps.computed == 3


@pytest.mark.parametrize("edited", ["0/epca/stages.py", "1/xfel/denoisers.py"])
def test_trials_follow_the_source_and_not_its_location(sweeps, edited, tmp_path, monkeypatch):
    sweeps()
    copies = [
        Path(shutil.copytree(folder, tmp_path / str(k), ignore=lambda *_: ["__pycache__"]))
        for k, folder in enumerate(context._PACKAGES)
    ]
    monkeypatch.setattr(context, "_PACKAGES", copies)
    sweeps()
    assert sweeps.computed == 3
    with (tmp_path / edited).open("a") as file:
        file.write("EDITED = True\n")
    sweeps()
    assert sweeps.computed == 6
    # A new process loads the edited file, which the trials above did not run.
    context._first_digest.cache_clear()
    sweeps()
    assert sweeps.computed == 9


def test_a_users_trials_follow_their_own_script(tmp_path):
    def result(value, answer):
        script = tmp_path / "mine.py"
        script.write_text(f"found = context.remember('a', {{}}, lambda: {value} * answer)")
        context._first_digest.cache_clear()
        names = {"context": Context(store=tmp_path / "trials"), "answer": answer}
        return runpy.run_path(str(script), names)["found"]

    assert [result(1, 10), result(1, 20), result(2, 20)] == [10, 10, 40]
