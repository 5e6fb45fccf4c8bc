"""Streamed, sharded and distributed fits equal the fit in memory."""

import functools
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
from scipy import sparse

import jcomp
from jcomp import _data, epca, tca
from tests.common import assert_close, assert_repeated
from tests.scale.cases import COUNTS, FITS, IMAGES, POISSON, SHIFTS, SIZES, in_batches, whole


@functools.cache
def in_memory(name):
    return FITS[name](whole, np.s_[:])


def run_workers(*argument_lists, module="worker", **settings):
    command = [sys.executable, "-m", f"tests.scale.{module}"]
    options = {
        "cwd": Path(__file__).parents[2],
        "env": os.environ | settings | {"JAX_PLATFORMS": "cpu"},
    }
    workers = [subprocess.Popen([*command, *map(str, a)], **options) for a in argument_lists]
    try:
        return [worker.wait(500) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def assert_equal_to_memory(path, count):
    with np.load(path) as results:
        assert len(results) == count
        for key, result in results.items():
            assert_close(result, in_memory(key.split()[0]), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_a_function_that_returns_batches(name):
    assert_close(FITS[name](in_batches, np.s_[:]), in_memory(name), 1e-3)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("name", ["sparse_automatic", "log_linear"])
def test_sparse_counts_that_are_cut_into_parts(name, monkeypatch):
    expected = in_memory(name)
    monkeypatch.setattr("jcomp._data.loading._PART_ENTRIES", np.count_nonzero(COUNTS) // 3)
    assert len(_data.load(sparse.csr_array(COUNTS), lambda block, _: block).lengths) > 2
    assert_close(FITS[name](whole, np.s_[:]), expected, 1e-3)


@pytest.mark.slow
@pytest.mark.long
def test_gradients_pass_through_the_parts(monkeypatch):
    counts = sparse.csr_array(np.nan_to_num(COUNTS))
    monkeypatch.setattr("jcomp._data.loading._PART_ENTRIES", counts.nnz // 2 + 1)

    def variance(power):
        return epca.fit(counts, POISSON, 1, size_factors=SIZES**power, tol=1e-5)[0].variances[0]

    assert_close(jax.grad(variance)(1.0), (variance(1.002) - variance(0.998)) / 0.004, 0.05)


@pytest.mark.parametrize("name", ["given_sizes", "mixture"])
@pytest.mark.parametrize("kind", ["memmap", "hdf5", "jcomp.io"])
def test_files_are_streamed(name, kind, tmp_path):
    def feed(data):
        np.save(tmp_path / "data.npy", data)
        if kind == "memmap":
            return np.load(tmp_path / "data.npy", mmap_mode="r")
        if kind == "hdf5":
            return file.create_dataset("data", data=data)
        return jcomp.io.stream(tmp_path / "data.npy", batch_size=55)

    with h5py.File(tmp_path / "data.h5", "w") as file:
        assert_close(FITS[name](feed, np.s_[:], batch_size=55), in_memory(name), 1e-3)


@pytest.mark.parametrize("name", ["given_sizes", "mixture"])
def test_a_stream_may_refill_one_buffer(name):
    def feed(data):
        size = 29 * data[0].size
        room = np.empty(size + 16, np.float32)  # a CPU device adopts a buffer that is aligned
        buffer = room[-room.ctypes.data % 64 // 4 :][:size].reshape(29, *data.shape[1:])

        def batches():
            for start in range(0, len(data), 29):
                buffer[:] = data[start : start + 29]
                yield buffer
                buffer[:] = 1e3

        return batches

    assert_close(FITS[name](feed, np.s_[:]), in_memory(name), 1e-3)


def test_inference_takes_streams():
    model, _ = epca.fit(COUNTS, POISSON, 2, size_factors="auto")
    assert_close(epca.scores(model, in_batches(COUNTS)), epca.scores(model, COUNTS), 1e-4)
    model = tca.init(IMAGES, SHIFTS, 2, method="paper")
    assert_close(tca.log_prob(model, in_batches(IMAGES)), tca.log_prob(model, IMAGES), 1e-5)


def test_a_stream_that_cannot_be_read_again_is_refused():
    batches = in_batches(IMAGES)()
    with pytest.raises(ValueError, match="fresh iterator over the same samples"):
        tca.fit(lambda: batches, SHIFTS, 2)
    with pytest.raises(ValueError, match="Sample 203 has shape"):
        epca.fit(lambda: [COUNTS, COUNTS[:, 1:]], POISSON, 2)
    with pytest.raises(ValueError, match="stream cannot be fitted under jit"):
        jax.jit(lambda: epca.fit(in_batches(COUNTS), POISSON, 2))()


@pytest.mark.slow
def test_a_mesh_of_four_devices(tmp_path):
    assert run_workers([tmp_path / "out.npz", "devices"]) == [0]
    assert_equal_to_memory(tmp_path / "out.npz", len(FITS))


@pytest.mark.slow
@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param("follows:epca ensemble:epca checks:", marks=pytest.mark.long),
        "follows:glm ensemble:glm ensemble:posed",
        "follows:tca ensemble:tca",
    ],
)
def test_work_follows_a_sharded_array_and_runs_inside_shard_map(jobs):
    assert run_workers(jobs.split(), module="following", JAX_NUM_CPU_DEVICES="4") == [0]


@pytest.mark.slow
def test_two_processes_with_two_devices_each(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    outputs = [tmp_path / f"{index}.npz" for index in (0, 1)]
    assert run_workers(*([out, "processes", address, i] for i, out in enumerate(outputs))) == [0, 0]
    for out in outputs:
        assert_equal_to_memory(out, len(FITS) + 1)


@pytest.mark.slow
def test_a_killed_fit_resumes_to_the_same_result(tmp_path):
    assert run_workers([tmp_path / "progress.npz", "killed"]) == [-signal.SIGKILL]
    resumed = tca.fit(
        IMAGES, SHIFTS, 2, steps=6, tol=0, resume=jcomp.load(tmp_path / "progress.npz")
    )
    assert_repeated(resumed, tca.fit(IMAGES, SHIFTS, 2, steps=6, tol=0))
