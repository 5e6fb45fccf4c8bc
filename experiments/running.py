"""Running the experiments that a command names, in two processes where that is faster."""

import gc
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import as_completed
from pathlib import Path

import jax
from joblib.externals import loky

from .context import Context
from .registry import EXPERIMENTS, Experiment
from .results import Result, write

_PROCESSES = 2  # the XFEL experiment takes as long as the other three together
_ALLOCATIONS = 100_000  # between garbage collections, since tracing makes many small objects
Finished = tuple[str, Result, float]  # an experiment's name, its result and its seconds


def run_one(name: str, experiment: Experiment, context: Context, out: Path) -> Finished:
    """Run an experiment, and write its metrics and figures to `out / name`."""
    began = time.perf_counter()
    result = experiment.run(experiment.config, context)
    write(result, out / name)
    return name, result, time.perf_counter() - began


def run_all(chosen: Mapping[str, Experiment], context: Context, out: Path) -> Iterator[Finished]:
    """Yield the experiments as they finish.

    A user's own experiment runs in this process, since it may rely on what its script has set up.
    So does every experiment on an accelerator, whose memory the first process reserves.
    """
    threads = loky.cpu_count() // _PROCESSES
    papers_only = chosen.keys() <= EXPERIMENTS.keys()
    if not (len(chosen) > 1 and papers_only and threads and jax.default_backend() == "cpu"):
        yield from (run_one(name, experiment, context, out) for name, experiment in chosen.items())
        return
    limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
    limits["PJRT_NPROC"] = str(threads)  # XLA's
    pool = loky.ProcessPoolExecutor(
        _PROCESSES, initializer=gc.set_threshold, initargs=(_ALLOCATIONS,), env=limits
    )
    longest_first = [name for name in reversed(EXPERIMENTS) if name in chosen]
    try:
        jobs = [pool.submit(run_one, name, chosen[name], context, out) for name in longest_first]
        yield from (job.result() for job in as_completed(jobs))
    finally:
        pool.shutdown(kill_workers=True)
