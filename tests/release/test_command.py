"""The flags, files and columns that the manual of commit 3709939 shows are all still there."""

import contextlib
import dataclasses
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import starfile
from mrcfile import write as write_mrc

from jcomp import cli
from jcomp.cli import _commands
from jcomp_experiments import cli as reproduce
from tests.cli.samples import COUNTS, IMAGES

ANY = """out denoised format color dataset layer transpose pixels-as-samples header names decimal
    skip-rows max-bytes shape batch-size"""
COUNTING = "mask seed family trials theta rank max-rank size-factors"
POSING = "shifts rotations max-angle flips clusters aligned crop steps restarts resume"
FLAGS = {
    "epca": f"{ANY} {COUNTING} variance gamma-shape steerable center",
    "tca": f"{ANY} {POSING} mask seed rank refine knots background",
    "glm": f"{ANY} {COUNTING} {POSING} covariates",
    "apply": f"{ANY} size-factors covariates aligned crop",
    "reproduce": """out data download config seed digits.scored-on digits.trials faces.rank
        faces.restarts xfel.detector.photons xfel.structure""",
}

# What each command line writes: files, with a table's columns or the summary's keys.
SUMMARY = "findings warnings flags"
FIT = {"report.html": "", "summary.json": f"{SUMMARY} components", "model.npz": ""}
APPLIED = {"report.html": "", "summary.json": SUMMARY}
POSE = "sample pose shift_1 shift_2 probability"
TCA = "--shifts 1 --rank 1 --steps 8 --restarts 1"
STAR = """rlnImageName rlnClassNumber rlnAnglePsi rlnAngleTilt rlnOriginXAngst rlnOriginYAngst
    rlnVoltage rlnSphericalAberration"""
QUICK = {
    "epca counts.csv --rank 2 --denoised --format csv --out epca": FIT
    | {
        "scores.csv": "sample score_1 score_2",
        "components.csv": "mean component_1 direction_1",
        "denoised.csv": "gene0",
    },
    "apply epca/model.npz counts.csv --denoised --out counts": APPLIED
    | {"scores.csv": "sample score_1 score_2", "denoised.npy": ""},
    f"tca images.npy {TCA} --aligned --denoised --format tif --out tca": FIT
    | {
        "scores.csv": f"{POSE} score_1 log_likelihood outlier",
        "summary.json": f"{SUMMARY} components",
    }
    | dict.fromkeys(["components.tif", "aligned.tif", "denoised.tif"], ""),
    "apply tca/model.npz images.npy --crop --format mrcs --out images": APPLIED
    | {"scores.csv": f"{POSE} score_1 log_likelihood outlier", "aligned.mrcs": ""},
    "glm counts.csv --rank 1 --covariates known.csv:lane --denoised --out glm": FIT
    | {
        "scores.csv": "sample score_1 size",
        "components.csv": "intercept component_1",
        "denoised.npy": "",
    },
}
SLOW = {
    "epca cube.npy --pixels-as-samples --rank 2 --out pixels": {"scores.csv": "row column"},
    f"tca counts.csv {TCA} --aligned --format csv --out signals": {
        "components.csv": "mean component_1",
        "aligned.csv": "",
    },
    f"tca images.mrcs {TCA} --rotations 2 --flips --clusters 2 --out classes": {
        "scores.csv": f"{POSE} angle flipped cluster",
        "components.npy": "",
        "particles.star": STAR,
    },
    "glm photons.npy --shifts 1 --clusters 2 --rank 0 --steps 2 --aligned --out photons": {
        "scores.csv": f"{POSE} size cluster",
        "aligned.npy": "",
    },
}


def lost_flags(name):
    main, words = (reproduce.main, []) if name == "reproduce" else (cli.main, [name])
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
        main([*words, "--help"])
    return set(FLAGS[name].split()) - set(re.findall(r"^\W{1,3}--([\w.-]+)", text.getvalue(), re.M))


def headings(path):
    assert path.is_file()
    if path.suffix == ".star":
        return {column for table in starfile.read(path).values() for column in table}
    if path.suffix == ".json":
        return set(json.loads(path.read_text("utf-8")))
    return set(pd.read_csv(path, nrows=0)) if path.suffix == ".csv" else set()


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_is_still_there(name):
    assert lost_flags(name) == set()


def test_a_renamed_flag_is_noticed(monkeypatch):
    renamed = dataclasses.make_dataclass(
        "Apply", [("sizes", str, "")], bases=(_commands.Command,), frozen=True, kw_only=True
    )
    monkeypatch.setattr(_commands, "Apply", renamed)
    assert "size-factors" in lost_flags("apply")


@pytest.mark.parametrize(
    "runs", [pytest.param(QUICK, id="quick"), pytest.param(SLOW, id="slow", marks=pytest.mark.slow)]
)
def test_every_file_and_column_is_still_written(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(COUNTS).add_prefix("gene").add_prefix("cell", axis=0)
    table.to_csv("counts.csv")
    pd.DataFrame({"lane": np.repeat(["a", "b"], 30)}, table.index).to_csv("known.csv")
    np.save("cube.npy", COUNTS.reshape(6, 10, 36))
    np.save("images.npy", IMAGES)
    np.save("photons.npy", np.random.default_rng(0).poisson(6 * np.abs(IMAGES)))
    write_mrc("images.mrcs", IMAGES)
    for line, files in runs.items():
        assert cli.main(words := line.split()) == 0
        for name, released in files.items():
            assert set(released.split()) <= headings(Path(words[-1], name)), (line, name)
