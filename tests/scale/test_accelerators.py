"""The methods lower for GPUs and TPUs. This shows that they compile there, not that they ran."""

import math
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCSR

from benchmarks import h100
from jcomp import epca, families, glm, tca, transforms
from jcomp._base.compiling import compiled
from jcomp._base.sizes import chunk_entries
from jcomp.linalg import Sparse, matrices
from tests.common import assert_close, tolerance

SHAPE = (18, 18)


def epca_pipeline(counts, fit=epca.fit):
    model, info = fit(counts, families.Poisson(), 3, size_factors="auto")
    return info, epca.covariance(model), epca.scores(model, counts), epca.denoise(model, counts)


def tca_pipeline(images, members, **options):
    model, info = tca.fit(images, members, 2, steps=3, restarts=1, **options)
    uses = tca.log_prob, tca.posterior, tca.scores, tca.align, tca.denoise
    return info, [use(model, images) for use in uses], tca.sample(model, 2, key=jax.random.key(0))


def glm_pipeline(counts, family, **options):
    model, info = glm.fit(counts, family, 2, steps=3, **options)
    return info, glm.log_prob(model, counts), glm.denoise(model, counts)


PROGRAMS = {
    "glm": lambda y: glm_pipeline(y, families.NegativeBinomial(), size_factors="auto"),
    "glm posed": lambda y: glm_pipeline(
        y, families.Poisson(), transforms=transforms.shifts(SHAPE, 1)
    ),
    "epca": epca_pipeline,
    "epca sparse": lambda y: epca_pipeline(BCSR.fromdense(y.reshape(len(y), -1), nse=500)),
    "epca gradient": jax.grad(lambda y: epca_pipeline(y)[-1].var()),
    "epca steerable": lambda y: epca_pipeline(y, epca.fit_steerable),
    "tca paper": lambda x: tca_pipeline(x, transforms.shifts(SHAPE, 1), method="paper"),
    "tca mixture": lambda x: tca_pipeline(x, transforms.rotations(SHAPE, [0, 30]), clusters=2),
    "tca fft": lambda x: tca_pipeline(x, transforms.shifts(SHAPE, None, "wrap"), backend="fft"),
}
QUICK = "epca", "tca paper"


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in PROGRAMS]
)
def test_lowers_in_float32_at_full_precision_without_callbacks(name, platform):
    leaves = jax.jit(lambda data: jax.tree.leaves(PROGRAMS[name](data)))
    data = jax.ShapeDtypeStruct((40, *SHAPE), jnp.float32)
    text = jax.export.export(leaves, platforms=[platform])(data).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    # A product that contracts nothing is an elementwise one, and is exact anyway.
    products = [line for line in products if "contracting_dims = [] x []" not in line]
    assert len(products) > 10
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
    assert not re.search(r"custom_call @\w*callback|xf64>", text)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_large_sparse_fit_holds_no_array_of_entries_times_columns(platform):
    (n, p), entries = (16384, 4096), 2_600_000

    def fit(*arrays):
        return jax.tree.leaves(epca.fit(BCSR(arrays, shape=(n, p)), families.Poisson(), 10))

    shapes = (entries, jnp.float32), (entries, jnp.int32), (n + 1, jnp.int32)
    arrays = (jax.ShapeDtypeStruct((size,), kind) for size, kind in shapes)
    text = jax.export.export(jax.jit(fit), platforms=[platform])(*arrays).mlir_module()
    sizes = [map(int, axes.split("x")) for axes in re.findall(r"tensor<([\dx]+)x[a-z]", text)]
    assert entries <= max(map(math.prod, sizes)) <= 2 * entries


def test_the_accelerators_sparse_product_is_scipys(monkeypatch, dtype):
    monkeypatch.setattr(matrices, "chunk_entries", lambda _: 100)
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.csr_array(rng.poisson(0.1, (40, 30)).astype(dtype))
    held, block = Sparse.from_scipy(matrix, 257, True), rng.normal(size=(30, 3)).astype(dtype)
    by_row, block = jax.device_put((held.by_row, block))
    product, pull_back = jax.vjp(lambda block: matrices._in_pieces(by_row, block), block)
    assert_close(product, matrix @ block, tolerance(dtype))
    assert_close(pull_back(product)[0], matrix.T @ (matrix @ block), tolerance(dtype))


@pytest.mark.parametrize(("memory", "entries"), [(2**28, 2**22), (60 * 2**30, 2**25)])
def test_chunks_grow_with_the_devices_memory(monkeypatch, memory, entries):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": memory})
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert chunk_entries(2**22) == entries


@pytest.mark.slow
@pytest.mark.skipif(not h100.COMPILER.exists(), reason="`make cuda` installs XLA's CUDA compiler")
def test_the_fits_compile_for_an_h100_in_little_more_memory_than_their_data():
    found = h100.main(("ePCA", "TCA's gradient")).iloc[:, 0]
    for name, memory, kernels in ("ePCA", 2, 1000), ("TCA's gradient", 10, 2600):
        assert found[f"{name}: temporaries over the data"] < memory
        assert found[f"{name}: fused kernels"] < kernels


def test_a_gpu_compiles_without_autotuning_by_options_that_xla_knows(monkeypatch):
    given, jit = [], jax.jit
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "jit", lambda *args, **kw: given.append(kw) or jit(*args, **kw))
    assert compiled(lambda x: 2 * x)(np.float32(3)) == 6
    assert given[-1]["compiler_options"]["xla_gpu_autotune_level"] == 0
    assert "static_argnums" in given[-1]


def test_no_chunk_of_a_sparse_matrix_is_larger_than_its_entries(monkeypatch):
    monkeypatch.setattr(matrices, "chunk_entries", lambda _: 2**25)
    held = Sparse.from_scipy(scipy.sparse.csr_array(np.eye(50, dtype="f4")), 64, True)

    def residuals(held, side):
        return held.map_product(lambda y, r, c, fit: y - fit, side, side, lambda y, r, c: y > 0)

    text = str(jax.make_jaxpr(residuals)(held, np.ones((50, 3), "f4")))
    assert max(map(int, re.findall(r"32\[(\d+)", text))) < 100
