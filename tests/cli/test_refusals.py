"""Bad input gets one line that names the cause, and earlier output stays as it was."""

import errno
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import imageio.v3 as iio
import mrcfile
import numpy as np
import pytest
from scipy import sparse

from jcomp.cli import _commands, _job
from tests.cli.samples import COUNTS, IMAGES, TABLE, saved
from tests.io.models import folder_of
from tests.io.test_models import rewrite


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "empty.csv").touch()
    (folder / "{layer}`layer`.csv").touch()
    (folder / "cut.npy").write_bytes(saved(folder, COUNTS, "counts.npy").read_bytes()[:-9])
    saved(folder, IMAGES, "images.npy")
    saved(folder, IMAGES[:1], "one.npy")
    saved(folder, np.where(IMAGES[3, 1, 2] == IMAGES, np.inf, IMAGES), "inf.npy")
    saved(folder, -COUNTS, "negative.npy")
    saved(folder, np.where(COUNTS > 10, 9, COUNTS % 3), "calls.npy")
    saved(folder, np.ones(7), "seven.npy")
    saved(folder, np.zeros((2, 600, 600), np.uint8), "large.npy")
    TABLE.to_csv(folder / "counts.csv")
    np.log1p(TABLE.iloc[6:, 4:]).to_csv(folder / "logs.csv")
    (folder / "sizes.csv").write_text("cell,size\ncell6,1.5\n")
    np.savez(folder / "two.npz", first=COUNTS, second=COUNTS)
    sparse.save_npz(folder / "wide.npz", sparse.eye_array(300, 10**9, format="coo").tocsr())
    (folder / "pictures").mkdir()
    for size in (4, 5):
        iio.imwrite(folder / "pictures" / f"{size}.png", np.zeros((size, 4), np.uint8))
    for kind in ("gamma", "table", "progress"):
        shutil.copy(folder_of(1) / f"{kind}.npz", folder)
    newer = shutil.copy(folder / "gamma.npz", folder / "newer.npz")
    rewrite(newer, lambda header, _: header.update(format=99))
    return folder


@pytest.fixture
def out(fitted, tmp_path):
    """A folder of earlier results, which the test must leave as it is."""
    folder = shutil.copytree(fitted.out, tmp_path / "out", ignore=shutil.ignore_patterns("model*"))
    before = {file: file.read_bytes() for file in folder.iterdir()}
    yield folder
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


REFUSALS = {
    "epca absent.csv": "absent.csv: no such file",
    "epca empty.csv": "it is empty",
    "epca cut.npy": "it is truncated",
    "epca {layer}`layer`.csv": "{layer}`layer`.csv: it is empty",
    "epca two.npz": "set --dataset to one of 'first', 'second'",
    "tca pictures": "5.png",
    "epca logs.csv": "In sample 'cell6', feature 'gene4' is",
    "epca negative.npy": "In sample 1, feature 1 is -",
    "epca images.npy --family binomial --trials 2": "not a count",
    "epca counts.npy --family binomial --trials 2": "cannot be above trials = 2",
    "epca counts.npy --family binomial": "needs --trials",
    "epca counts.npy --theta 2": "--theta goes with --family negative-binomial",
    "epca counts.npy --family gaussian --variance 0": "--variance must be above 0",
    "epca counts.npy --rank -1": "--rank must be at least 0",
    "epca counts.csv --rank 37": "allow at most 36",
    "epca counts.npy --center 1 1": "goes with --steerable",
    "epca counts.npy --steerable": "add --shape",
    "epca counts.npy --shape 5 5": "flat samples of 25 values",
    "epca counts.npy --layer raw": "--layer does not apply",
    "epca counts.npy --mask seven.npy": "the mask has shape (7,)",
    "epca counts.npy --mask cut.npy": "cut.npy: it is not a whole NumPy array",
    "epca counts.npy --size-factors seven.npy": "7 rows for 60 samples",
    "epca counts.csv --size-factors sizes.csv": "no size for the sample '=1+1'",
    "epca counts.csv --size-factors counts.csv": "two columns",
    "epca counts.npy --denoised --format mrcs": "cannot hold samples of shape (36,)",
    "epca counts.npy --max-bytes 1e3": "stream it with --batch-size, or raise --max-bytes",
    "epca wide.npz": "1,000,000,000 features at rank 50 would take",
    "tca wide.npz": "made dense, would take 1,200,000,000,000 bytes",
    "tca large.npy --shifts 100 --flips": "Shifts alone run by FFT",
    "tca large.npy --shifts all --rank 900": "lower --rank",
    "epca counts.csv --color sizes.csv:type": "no column named 'type'",
    "epca counts.npy --color sizes.csv:size": "1 rows for 60 samples",
    "epca counts.csv --transpose --color sizes.csv:size": "'cell6', but the samples like",
    "tca images.npy --color absent.csv:type": "with a TABLE that exists",
    "tca images.npy --knots 100000": "more parameters than a sample of shape (8, 8)",
    "tca images.npy --knots 6": "more parameters than a sample of shape (8, 8)",
    "tca counts.npy --knots 37": "more parameters than a sample of shape (36,)",
    "tca large.npy --knots 200": "115,200,000,000 bytes",
    "tca images.npy --clusters 61": "more than the 60 samples",
    "glm counts.npy --clusters 1000000": "more than the 60 samples",
    "glm counts.npy --clusters 60 --max-bytes 1e5": "lower --rank or --clusters",
    "epca calls.npy": "genotypes with 9 for a missing call",
    "glm calls.npy --family binomial --trials 2": "genotypes with 9 for a missing call",
    "tca images.npy --rank 100000000": "lower --rank",
    "tca one.npy": "at least 2 samples",
    "tca inf.npy": "leave the pixel out with --mask",
    "tca images.npy --shifts 8": "out of sight",
    "tca images.npy --shifts all --flips": "does not go with",
    "tca images.npy --max-angle 10": "needs --rotations",
    "tca images.npy --resume": "leave out --resume",
    "apply newer.npz counts.npy": "from a newer jcomp",
    "apply two.npz counts.npy": "not a jcomp model",
    "apply progress.npz images.npy": "is a checkpoint",
    "apply gamma.npz images.npy --aligned": "needs a TCA model",
    "apply table.npz images.npy --size-factors auto": "needs an ePCA model",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_refusal(command, files, out, monkeypatch, line):
    monkeypatch.chdir(files)
    run = command(*line.split(), out=out, status=1)
    last = run.stderr.splitlines()[-1]
    assert last.startswith("jcomp: ")
    assert REFUSALS[line] in last
    assert len(last) < 320
    assert run.stdout == ""


def test_a_failure_while_writing_changes_nothing(command, table, out, monkeypatch):
    def fail(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(_job, "write_report", fail)
    run = command("epca", table, "--rank", 2, "--denoised", out=out, status=1)
    assert run.stderr.splitlines()[-1] == (
        f"jcomp: Out of disk space in {out} (Disk quota exceeded). Free some, or choose another "
        "--out, or leave out --denoised."
    )


def test_output_larger_than_the_disk_is_refused_before_the_fit(command, table, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    run = command("epca", table, "--denoised", out=out, status=1)
    assert "leave out --denoised" in run.stderr
    assert "Fitting" not in run.stderr


def test_an_input_is_never_replaced(command, out):
    assert "could replace" in command("epca", out / "denoised.csv", out=out, status=1).stderr
    colors = f"{out / 'scores.csv'}:score_1"
    assert "could replace" in command("epca", "a.csv", "--color", colors, out=out, status=1).stderr
    assert "is a file" in command("epca", "a.csv", out=out / "scores.csv", status=1).stderr


def test_a_code_for_no_call_is_only_a_warning_with_a_given_family(command, files):
    run = command("epca", files / "calls.npy", "--family", "poisson", "--rank", 2)
    assert run.summary["warning_codes"][0] == "missing_code"


@pytest.mark.parametrize(("rank", "status"), [(2, 0), (9, 1)])
def test_a_mask_with_1_at_the_bad_pixels_is_named(command, files, tmp_path, rank, status):
    mask = saved(tmp_path, np.arange(36) % 6 == 1)
    run = command("epca", files / "counts.npy", "--mask", mask, "--rank", rank, status=status)
    assert "keeps only 6 of 36 features. If it has 1 at the bad" in run.stdout + run.stderr


def test_what_could_not_be_written_is_refused_before_the_fit(command, tmp_path):
    mrcfile.write(tmp_path / "a\tb.mrcs", IMAGES)
    (tmp_path / "out" / "scores.csv").mkdir(parents=True)
    for cause, run in {
        "cannot be written in particles.star": command("tca", tmp_path / "a\tb.mrcs", status=1),
        "is a folder": command("tca", saved(tmp_path, IMAGES), out=tmp_path / "out", status=1),
    }.items():
        assert cause in run.stderr
        assert "Registering" not in run.stderr


def test_a_failure_makes_no_folder(command, tmp_path):
    command("epca", tmp_path / "absent.csv", out=tmp_path / "new" / "out", status=1)
    assert list(tmp_path.iterdir()) == []


def test_a_missing_library_is_named(command, files, monkeypatch):
    monkeypatch.setitem(sys.modules, "mrcfile", None)
    run = command("tca", files / "images.npy", "--format", "mrcs", status=1)
    assert "pip install mrcfile" in run.stderr


@pytest.mark.parametrize("name", ["", "epca", "tca", "apply"])
def test_help_has_valid_examples_and_loads_nothing_numerical(name):
    code = "import sys; sys.modules.update(jax=None, numpy=None); import jcomp.cli as c; c.main()"
    args = [sys.executable, "-c", code, *name.split(), "--help"]
    text = subprocess.run(args, capture_output=True, encoding="utf-8", check=True).stdout
    examples = [line for line in text.splitlines() if line.startswith(f"  jcomp {name}")]
    assert len(examples) >= 2
    for example in examples:
        words = shlex.split(example)
        assert _commands.parse(words[1:]).out.name == words[-1]
