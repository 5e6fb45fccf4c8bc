"""Sweeps of a config field, on an experiment whose metrics are known."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from jcomp_experiments import cli, report
from jcomp_experiments.config import Config, Count
from jcomp_experiments.datasets import Provenance
from jcomp_experiments.results import Claim, Result, Spread
from jcomp_experiments.sweeps import Sweep


@dataclass(frozen=True)
class Inner(Config):
    step_size: float = 1.0


@dataclass(frozen=True)
class Mine(Config):
    inner: Inner = Inner()
    trials: Count = 2
    rank: Count | None = 1
    name: str = "a"
    file: Path = Path("a.npy")
    crop: bool = False
    sizes: tuple[int, ...] = (1,)


def run(config, context):
    x = config.inner.step_size
    squares = Spread([x**2 + trial for trial in range(config.trials)])
    metrics = {"error": {"square": squares, "name": len(config.name)}, "constant": 3}
    claim = Claim("It is positive.", "", "", "", x > 0)
    return Result("Mine", config, Provenance("made up", ""), metrics, [claim])


ADDED = {"mine": cli.Experiment(run, Mine())}


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], report.save_figure
    monkeypatch.setattr(report, "save_figure", lambda *args: (saved.append(args[0]), save(*args)))
    return saved


def sweep(out, *words):
    return cli.main(["--out", str(out), "--sweep", *words], ADDED)


def test_a_nested_field_is_swept_and_plotted(tmp_path, figures):
    assert sweep(tmp_path, "mine.inner.step-size", "3", "-1", "0.5", "--mine.trials", "3") == 0
    [ax] = figures[-1].axes
    mean, *trials = ax.lines
    assert (ax.get_title(), ax.get_xlabel()) == ("error", "mine.inner.step_size")
    assert mean.get_xydata().tolist() == [[-1, 2], [0.5, 1.25], [3, 10]]
    assert trials[0].get_xydata().tolist() == [[3, 9], [3, 10], [3, 11]]
    page = (tmp_path / "index.html").read_text("utf-8")
    assert "<td>error.square</td><td>10 ± 1</td><td>2 ± 1</td><td>1.25 ± 1</td>" in page
    assert "<td>It is positive.</td><td>yes</td><td>no</td><td>yes</td>" in page
    assert 'href="mine.inner.step_size/2/index.html">-1.0<' in page
    record = json.loads((tmp_path / "mine.inner.step_size/2/mine/metrics.json").read_text("utf-8"))
    assert record["metrics"]["error"]["square"]["values"] == [1, 2, 3]


def test_text_values_stay_text(tmp_path, figures):
    assert sweep(tmp_path, "mine.name", r"$\oops$", "<b>") == 0
    assert [label.get_text() for label in figures[-1].axes[0].get_xticklabels()] == [
        r"$\oops$",
        "<b>",
    ]
    assert "<b></a>" not in (tmp_path / "index.html").read_text("utf-8")


def test_a_field_that_changes_nothing_is_reported_as_such(tmp_path):
    assert sweep(tmp_path, "mine.crop", "true", "false") == 0
    assert "no metric differs" in (tmp_path / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "values"),
    [
        ("mine.rank 2 none None 2", [2, None]),
        ("mine.name 12 b", ["12", "b"]),
        ("mine.file a/b.npy", [Path("a/b.npy")]),
        ("mine.sizes 1,2 [3]", [(1, 2), (3,)]),
        ("xfel.detector.photons .5 1e-2 1", [0.5, 0.01, 1.0]),
        ("xfel.joint.steps 4 auto", [4, "auto"]),
    ],
)
def test_values_take_the_type_of_their_field(words, values):
    assert Sweep.of(words.split(), cli.default_settings(ADDED)).values == values


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("mine.trials", "and then its values"),
        ("trials 1 2", "full name"),
        ("mine.trails 1 2", "Try: trials"),
        ("mine.trials 1 0", "trials must be at least 1"),
        ("mine.inner 1 2", "inner must be a table"),
        ("mine.trials.x 1 2", "trials must be a whole number"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(words, message, tmp_path, capsys):
    assert sweep(tmp_path, *words.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_sweep_refuses_other_experiments(tmp_path, capsys):
    assert cli.main(["faces", "--out", str(tmp_path), "--sweep", "mine.trials", "1"], ADDED) == 2
    assert "Remove faces" in capsys.readouterr().err
