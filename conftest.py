"""Strict JAX settings and shared fixtures, for the tests and the doctests alike."""

import gc
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import AbstractArray, install_import_hook


def check_shapes(function):
    """Check array annotations alone, so that other bad arguments meet jcomp's own errors."""
    function.__annotations__ = {
        name: hint
        for name, hint in function.__annotations__.items()
        if isinstance(hint, type) and issubclass(hint, AbstractArray)
    }
    return beartype(function)


if jax.__version__.startswith("0.10."):
    # Its older code generator compiles twice as fast, and no core is free to share the work.
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)
gc.set_threshold(100_000)  # tracing makes many small objects, among the many that caches keep
# The workers, and the processes that tests start, share their programs. The command would
# otherwise keep them in the user's own folder.
PROGRAMS = {
    "jax_compilation_cache_dir": str(Path(__file__).with_name(".pytest_cache") / "programs"),
    "jax_persistent_cache_min_compile_time_secs": 0.1,
}
for name, value in PROGRAMS.items():
    jax.config.update(name, type(value)(os.environ.setdefault(name.upper(), str(value))))
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # for the processes that tests start
jax.config.update("jax_numpy_rank_promotion", "raise")
CORE = [
    "jcomp.linalg",
    "jcomp.tca",
    "jcomp.epca",
    "jcomp.glm",
    "jcomp.transforms",
    "jcomp._poses",
    "jcomp._counts",
]
install_import_hook(CORE, "conftest.check_shapes")


def pytest_runtest_setup(item):
    """Most tests spend their time compiling, so XLA optimizes only for the heavy ones."""
    jax.config.update("jax_disable_most_optimizations", not item.get_closest_marker("heavy"))


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Drop the tests' own compiled programs too, before they use up the process's memory maps."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def keep_programs(monkeypatch):
    monkeypatch.setattr("jcomp._base.compiling._MOST_PROGRAMS", np.inf)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture(scope="session")
def data_dir():
    if "JCOMP_DATA" not in os.environ:
        pytest.skip("JCOMP_DATA does not name a folder of real data")
    return Path(os.environ["JCOMP_DATA"])
