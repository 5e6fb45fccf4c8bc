"""Signals, logs, memory and disk: what a job meets on a cluster."""

import contextlib
import errno
import io
import os
import re
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import imageio.v3 as iio
import jax.numpy as jnp
import numpy as np
import pytest
import tifffile

from jcomp import transforms
from jcomp.cli import _epca, _job, _memory, _output, _progress, _signals, _tca, _writers
from jcomp.cli._writers import Stack
from jcomp.tca import limits
from tests.cli.samples import COUNTS, IMAGES, QUICK, saved

MAIN = "import jcomp.cli; raise SystemExit(jcomp.cli.main())"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME names the folder on Linux")
def test_another_file_with_the_same_features_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def programs(counts):
        command = "epca", saved(tmp_path, counts), "--rank", "2", "--out", tmp_path / "out"
        subprocess.run([sys.executable, "-c", MAIN, *command], check=True)
        return set((tmp_path / "jcomp" / "programs").iterdir())

    first = programs(COUNTS)
    assert len(first) > 5
    assert programs(COUNTS[:0:-1]) == first


def test_sigterm_while_writing_leaves_nothing(command, table, tmp_path, monkeypatch):
    handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(_job, "write_report", lambda *_: signal.raise_signal(signal.SIGTERM))
    command("epca", table, "--rank", 2, out=tmp_path / "out", status=143)
    assert list(tmp_path.iterdir()) == []
    assert signal.getsignal(signal.SIGTERM) == handler


def test_sigterm_does_not_leave_half_of_the_results(command, table, tmp_path, monkeypatch):
    move = Path.replace

    def then_stop(self, target):
        move(self, target)
        if target.parent == tmp_path:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Path, "replace", then_stop)
    run = command("epca", table, "--rank", 2, out=tmp_path, status=143)
    assert {file.name for file in tmp_path.iterdir()} == set(run.summary["files"])


def test_a_killed_run_s_folder_is_deleted_and_a_live_one_s_is_kept(command, table, tmp_path):
    code = """
import os, pathlib, signal, sys
from jcomp.cli._output import staging
with staging(pathlib.Path(sys.argv[1])) as folder:
    (folder / "aligned.npy").write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)"""
    with _output.hidden_folder(tmp_path) as live:
        subprocess.run([sys.executable, "-c", code, tmp_path], check=False)
        assert len(list(tmp_path.iterdir())) == 2
        command("epca", table, "--rank", 2, out=tmp_path)
        assert list(tmp_path.glob(".*")) == [live.parent]


@pytest.mark.parametrize("changed", [False, True])
def test_only_a_change_of_its_values_stops_a_stream(command, tmp_path, monkeypatch, changed):
    def write_again(stage):
        if stage == "Scoring":
            saved(tmp_path, COUNTS + changed * (np.arange(60) == 47)[:, None])

    monkeypatch.setattr(_epca, "announce", write_again)
    run = command("epca", saved(tmp_path, COUNTS), "--rank", 2, "--batch-size", 25, status=changed)
    assert ("data.npy: it changed while" in run.stderr) == changed


def test_the_results_need_no_file_that_was_loaded(command, tmp_path, monkeypatch):
    tifffile.imwrite(movie := tmp_path / "a.tif", IMAGES, resolution=(3, 3))
    (sheet := tmp_path / "a.csv").write_text("half\n" + "a\n" * 30 + "b\n" * 30)
    monkeypatch.setattr(_tca, "announce", lambda _: (movie.unlink(), sheet.unlink()))
    run = command("tca", movie, *QUICK, "--color", f"{sheet}:half")
    with tifffile.TiffFile(run.out / "aligned.tif") as file:
        assert file.pages.first.resolution == (3, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_that_are_not_utf_8_are_written_with_escapes(command, tmp_path):
    for k, image in enumerate(COUNTS.astype(np.uint8).reshape(-1, 6, 6)):
        picture = iio.imwrite("<bytes>", image, extension=".png")
        (tmp_path / os.fsdecode(b"5\xb5m_%d.png" % k)).write_bytes(picture)
    assert command("epca", tmp_path, "--rank", 2).table().index[11] == r"5\udcb5m_11.png"


def test_sigterm_in_a_finalizer_is_not_lost():
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        Doomed()
        for _ in range(6000):
            threading.Event().wait(0.01)

    with pytest.raises(_signals.Terminated), _signals.terminable():
        work()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_while_the_work_is_busy(terminal, monkeypatch):
    shown = threading.Event()

    class Stream(io.StringIO):
        def isatty(self):
            return terminal

        def write(self, text):
            if "25 of 60 samples" in text:
                shown.set()
            return super().write(text)

    for name in "FIRST", "LONGEST", "REDRAW":
        monkeypatch.setattr(_progress, name, 0.01)
    monkeypatch.setenv("COLUMNS", "200")
    with contextlib.redirect_stderr(stream := Stream()), _progress.showing():
        _progress.announce("Fitting")
        for number, _ in enumerate(_progress.counted(np.split(COUNTS, [25]), 60, "pass 1")):
            assert number == 0 or shown.wait(60)
    assert re.search(r"\[[\d:]+\] Fitting; pass 1, 25 of 60 samples", text := stream.getvalue())
    assert ("\r" in text) == terminal


@pytest.mark.parametrize("library", [np, jnp])
def test_running_out_of_memory_gives_one_line(command, table, monkeypatch, library):
    monkeypatch.setattr(_epca, "_fit", lambda *_, **__: float(library.ones((2**24, 2**24))[0, 0]))
    last = command("epca", table, status=1).stderr.splitlines()[-1]
    assert re.fullmatch(
        r"jcomp: Out of memory, on asking for [\d.]+ ?\w+ more\. Stream the file with "
        r"--batch-size, or lower --rank, or give the job more memory\.",
        last,
    )


def test_a_kernel_that_cannot_allocate_gives_one_line(command, table, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError(
            "INTERNAL: Error dispatching computation: YNNPACK operation failed: error"
        )

    monkeypatch.setattr(_epca, "_fit", fail)
    assert "jcomp: Most likely out of memory" in command("epca", table, status=1).stderr


def test_a_fault_of_jcomp_s_own_keeps_its_traceback(command, table, monkeypatch):
    monkeypatch.setattr(_epca, "_fit", lambda *_, **__: {}["absent"])
    with pytest.raises(KeyError):
        command("epca", table)


@pytest.mark.parametrize("extension", ["npy", "csv", "tif", "mrcs"])
def test_each_writer_says_why_it_could_not_write(extension, tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)

    def batches():
        for _ in range(4):
            yield np.ones((2, 100, 100), np.float32)
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))

    try:
        with pytest.raises(OSError, match="too large") as caught:
            _writers.write_stack(
                tmp_path / f"a.{extension}", Stack(shape=(8, 100, 100), batches=batches)
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert caught.value.errno == errno.EFBIG


@pytest.fixture
def allow(tmp_path, monkeypatch):
    """Limit the job as Slurm does: in a control group above the process's own."""

    def limit(size, controller="", file="memory.max"):
        step = tmp_path / "groups" / controller / "job_7" / "step_0"
        step.mkdir(parents=True)
        (step / file).write_text("max\n")
        (step.parent / file).write_text(f"{size}\n")
        (tmp_path / "own").write_text(f"3:cpu:/other\n0:{controller}:/job_7/step_0\n")
        monkeypatch.setattr(_memory, "GROUPS", tmp_path / "own")
        monkeypatch.setattr(_memory, "CONTROLS", tmp_path / "groups")

    return limit


@pytest.mark.parametrize("version", [(), ("memory", "memory.limit_in_bytes")])
def test_a_file_larger_than_the_job_s_memory_is_not_read(command, allow, tmp_path, version):
    allow(1000, *version)
    stderr = command("epca", saved(tmp_path, COUNTS), status=1).stderr
    assert "limit of 1,000; stream it with --batch-size, or raise the job's memory" in stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shifts 9 --rotations 36 --rank 9", "working array of 2.8 GiB"),
        ("--shifts 9 --rotations 720", "working table of 2.2 GiB"),
        (
            "--shifts 9 --rotations 36 --rank 5",
            "at least 1.8 GiB of memory, and this job has 1.0 GiB. Lower",
        ),
        ("--shifts all --rank 50", "at least 1.3 GiB of memory"),
    ],
)
def test_an_oversized_fit_is_refused_before_anything_is_built_or_loaded(
    command, allow, tmp_path, monkeypatch, flags, cause
):
    allow(2**30)
    monkeypatch.setattr(transforms, "shifts", None)
    monkeypatch.setattr("jcomp.io.read", None)
    monkeypatch.setattr(_tca, "BIG", 0)
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")  # whose memory the job's limit is
    path = saved(tmp_path, np.zeros((3, 300, 300), np.uint8))
    assert cause in command("tca", path, *flags.split(), status=1).stderr


def test_the_command_s_limits_are_the_library_s(command, tmp_path, monkeypatch):
    path = saved(tmp_path, np.zeros((3, 300, 300), np.uint8))
    monkeypatch.setattr(limits, "_MAX_WORKING_BYTES", 2**20)
    monkeypatch.setattr(limits, "FIRST_TRY", 7)
    monkeypatch.setattr(transforms, "shifts", None)
    stderr = command("tca", path, "--rotations", 4, "--rank", "auto", status=1).stderr
    assert "at rank 7 need a working array" in stderr
    assert "Lower --shifts, --rotations or --rank." in stderr
    monkeypatch.setattr("jcomp.glm.algorithm._MAX_RANK", 2)
    assert "features at rank 2" in command("glm", path, "--max-bytes", 10**6, status=1).stderr
