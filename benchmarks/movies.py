"""Registration against its peers: on small movies in Python, and as a command on large files."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import tyro
from scipy import ndimage

from benchmarks import measure
from benchmarks.checkouts import HERE
from examples import movie
from jcomp import tca


def by_register(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Register with nothing set, and resample."""
    found = tca.register(frames)
    np.asarray(tca.resample(frames, found.displacements))
    return np.asarray(found.match.offsets), np.asarray(found.match.factors)


def by_stackreg(frames: np.ndarray, reference: str) -> tuple[np.ndarray, np.ndarray]:
    """Register by pystackreg, and then take PCA."""
    from pystackreg import StackReg

    peer = StackReg(StackReg.TRANSLATION)
    shifts = peer.register_stack(frames, reference=reference)[:, 1::-1, 2]
    return shifts, movie.principal_scores(peer.transform_stack(frames))


METHODS = {
    "tca.register": by_register,
    "tca.fit": movie.by_tca,
    "correlation, to the mean": partial(movie.by_correlation, rounds=3),
    "pystackreg, to the mean": partial(by_stackreg, reference="mean"),
}


def _error(shifts: np.ndarray, drift: np.ndarray) -> float:
    return float(np.sqrt((shifts - drift).var(0).mean()))


def _entrant(file: Path, noise: float, n: int, name: str) -> tuple:
    made = movie.simulate(file, noise, seed=10, n=n)
    return lambda: METHODS[name](made.frames), lambda found: _error(found[0], made.drift)


def _photons(path: Path, n: int, size: int) -> np.ndarray:
    """Write a texture of 4 photons a pixel that bleaches to 2, and return its drift of ±11."""
    rng = np.random.default_rng(10)
    noise = rng.normal(size=(2, size + 32, size + 32))
    widths = zip(noise, (2, 12), strict=True)
    scene = np.exp(sum(w * ndimage.gaussian_filter(x, w, mode="wrap") for x, w in widths))
    spectrum, drift = np.fft.rfft2(scene / scene.mean()), np.cumsum(rng.normal(size=(n, 2)), 0)
    drift -= drift.mean(0)
    drift *= 11 / abs(drift).max()

    def frame(shift: np.ndarray, photons: float) -> np.ndarray:
        moved = np.fft.irfft2(ndimage.fourier_shift(spectrum, shift, size + 32))[16:-16, 16:-16]
        return rng.poisson(photons * moved).astype(np.uint16)

    frames = map(frame, drift, np.linspace(4, 2, n))
    tifffile.imwrite(path, frames, shape=(n, size, size), dtype=np.uint16)
    return drift


def _command(checkout: Path, file: Path) -> dict[str, float]:
    """Run `jcomp tca`. Its programs are kept beside the file."""
    cache = file.with_name(f"programs of {checkout.name}")
    settings = os.environ | {"PYTHONPATH": str(checkout), "JAX_COMPILATION_CACHE_DIR": str(cache)}
    words = [sys.executable, "-P", "-c", "from jcomp.cli import main; main()", "tca", file]
    start = time.perf_counter()
    subprocess.run([*words, "--out", file.parent / "out"], env=settings, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = {"seconds": time.perf_counter() - start, "CPU s": used.ru_utime + used.ru_stime}
    return seconds | {"peak, GB": used.ru_maxrss * 1024 / 1e9}


def _peer(file: Path, name: str) -> tuple[np.ndarray, dict[str, float]]:
    """Read, register, resample and write, as the command does."""
    from pystackreg import StackReg
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)  # more threads only add to its CPU time
    start, used = time.perf_counter(), time.process_time()
    frames = tifffile.imread(file)
    if name == "pystackreg":
        peer = StackReg(StackReg.TRANSLATION)
        shifts = peer.register_stack(frames, reference="mean")[:, 1::-1, 2]
        aligned = peer.transform_stack(frames).astype(np.float32)
    else:
        shifts, aligned = movie.correlated(frames.astype(np.float32), rounds=3)
    tifffile.imwrite(file.with_name("peer.tif"), aligned)
    return shifts, {"seconds": time.perf_counter() - start, "CPU s": time.process_time() - used}


def small(file: Path) -> None:
    """Time each method on the drifting cell; the error is the shifts', in pixels.

    Args:
        file: As for `examples.movie`.
    """
    for n, noise in (100, 0.2), (100, 2), (12, 4):
        entrants = {name: partial(_entrant, file, noise, n, name) for name in METHODS}
        measure.compare(f"{n} frames, noise {noise}", entrants, rounds=1)


def large(
    n: int = 500,
    size: int = 256,
    peer: str = "correlation",
    runs: int = 2,
    others: tuple[Path, ...] = (),
) -> None:
    """Time the command with no flags, from a TIFF of photon counts to the registered one.

    Args:
        n: The number of frames.
        size: Their side.
        peer: "correlation", for three rounds of it, or "pystackreg".
        runs: How often this checkout runs. Only the first compiles.
        others: Checkouts to compare with, such as a `git worktree` of the last release.
    """
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        drift = _photons(file := Path(folder, "movie.tif"), n, size)
        for checkout in HERE, *others:
            for run in range(1, runs + 1 if checkout == HERE else 2):
                figures = measure.isolated(_command, checkout, file)[0]
                shifts = pd.read_csv(file.parent / "out/scores.csv")[["shift_1", "shift_2"]]
                error = _error(shifts.to_numpy(), drift)
                rows[f"{checkout.name}, run {run}"] = figures | {"error": error}
        (found, figures), peak = measure.isolated(_peer, file, peer)
        rows[peer] = figures | {"peak, GB": peak, "error": _error(found, drift)}
    print(pd.DataFrame(rows).T.round(3))


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"small": small, "large": large})
