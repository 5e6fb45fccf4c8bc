"""A job that is stopped loses nothing, and no other job takes its place."""

import errno
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jcomp
from jcomp.cli import _checkpoints, _job
from tests.cli.samples import IMAGES, QUICK, saved

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("frames"), IMAGES)


@pytest.fixture(scope="module")
def whole(command, frames):
    return command("tca", frames, *QUICK).table()


def after_each_step(monkeypatch, action):
    record = _checkpoints.Checkpoints.record

    def then(self, progress):
        record(self, progress)
        action(progress)

    monkeypatch.setattr(_checkpoints.Checkpoints, "record", then)


@pytest.fixture
def stop(command, monkeypatch, tmp_path):
    """Run into `out` until a step, and send SIGTERM there."""

    def run(path, step):
        with monkeypatch.context() as patch:
            after_each_step(patch, lambda p: p.step == step and signal.raise_signal(signal.SIGTERM))
            return command("tca", path, *QUICK, out=tmp_path / "out", status=143)

    return run


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_sigterm_during_annealing_is_resumed_from_there(command, stop, frames, whole, monkeypatch):
    stopped, steps = stop(frames, 3), []
    assert stopped.stderr.splitlines()[-1] == "jcomp: stopped by SIGTERM"
    assert "add --resume" in stopped.stdout
    assert names(stopped.out) == ["checkpoint.npz"]

    after_each_step(monkeypatch, lambda p: steps.append(p.step))
    run = command("tca", frames, *QUICK, "--resume", out=stopped.out)
    pd.testing.assert_frame_equal(run.table(), whole, check_exact=True)
    assert steps == list(range(4, run.summary["steps"] + 1))
    assert names(run.out) == sorted(run.summary["files"])


def test_a_real_process_logs_its_progress_and_saves_on_sigterm(frames, tmp_path):
    code = """
import sys, threading
from jcomp.cli import _checkpoints as c, _progress, main
_progress.FIRST = _progress.LONGEST = 0.05
record = c.Checkpoints.record
c.Checkpoints.record = lambda self, progress: (record(self, progress), threading.Event().wait())
sys.exit(main())"""
    args = [sys.executable, "-c", code, "tca", frames, *map(str, QUICK), "--out", tmp_path]
    with subprocess.Popen(args, stderr=subprocess.PIPE) as process:
        try:
            line = next(line for line in process.stderr if b", step 1" in line)
            assert names(tmp_path) == []  # so not even SIGKILL leaves a folder
        finally:
            process.terminate()
        assert process.stderr.read().endswith(b"jcomp: stopped by SIGTERM\n")
    assert b"] Fitting 60 samples in 9 poses; start 1, step 1, objective" in line
    assert (process.returncode, names(tmp_path)) == (143, ["checkpoint.npz"])
    assert jcomp.load(tmp_path / "checkpoint.npz").step == 1


def test_checkpoints_are_saved_as_time_passes_and_on_ctrl_c(command, frames, tmp_path, monkeypatch):
    def check(progress):
        assert jcomp.load(tmp_path / "checkpoint.npz").step == progress.step
        if progress.step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(_checkpoints, "INTERVAL", 0)
    after_each_step(monkeypatch, check)
    assert "add --resume" in command("tca", frames, *QUICK, out=tmp_path, status=130).stdout
    assert jcomp.load(tmp_path / "checkpoint.npz").step == 3


def test_resume_refuses_other_data_and_flags(command, stop, frames, tmp_path):
    out = stop(frames, 2).out
    before = (out / "checkpoint.npz").read_bytes()
    for other in IMAGES[:, ::-1], IMAGES[::-1]:  # both keep the mean and the scale
        run = command("tca", saved(tmp_path, other), *QUICK, "--resume", out=out, status=1)
        assert "is from other data" in run.stderr
    run = command("tca", frames, *QUICK, "--resume", "--flips", out=out, status=1)
    assert "another --flips" in run.stderr
    assert "Reading" not in run.stderr
    assert (out / "checkpoint.npz").read_bytes() == before


def test_jobs_that_share_a_folder_keep_their_own_checkpoints(
    command, stop, frames, whole, tmp_path
):
    out, other = stop(frames, 5).out, saved(tmp_path, IMAGES[:, ::-1])
    first = (out / "checkpoint.npz").read_bytes()
    assert "checkpoint-2.npz" in stop(other, 2).stdout
    assert "checkpoint-3.npz" in stop(frames, 2).stdout  # --resume was forgotten
    run = command("tca", other, *QUICK, "--resume", out=out)
    assert "Left by another run: checkpoint.npz, checkpoint-3.npz" in run.stdout
    assert (out / "checkpoint.npz").read_bytes() == first

    moved = shutil.copy(frames, tmp_path / "moved.npy")
    pd.testing.assert_frame_equal(command("tca", moved, *QUICK, "--resume", out=out).table(), whole)
    assert [name for name in names(out) if "checkpoint" in name] == ["checkpoint-3.npz"]


def test_a_checkpoint_without_a_checksum_is_refused(command, stop, frames):
    path = stop(frames, 2).out / "checkpoint.npz"
    flags = {k: v for k, v in jcomp.io.read_metadata(path).items() if k not in ("checksum", "file")}
    jcomp.save(path, jcomp.load(path), metadata=flags)
    run = command("tca", frames, *QUICK, "--resume", out=path.parent, status=1)
    assert "has no checksum" in run.stderr


def test_a_fit_outlives_a_failure_to_write_its_results(command, frames, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_job, "write_report", fail)
    assert "Out of disk space" in command("tca", frames, *QUICK, out=tmp_path, status=1).stderr
    assert names(tmp_path) == ["checkpoint.npz"]
    assert np.size(jcomp.load(tmp_path / "checkpoint.npz").objective) == 8
