"""Run by the tests in a fresh process with four devices: work follows the data's sharding."""

import re
import sys
import warnings
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType

from jcomp import epca, glm, tca
from tests.common import assert_close
from tests.scale import cases

N = 200
DATA = {
    "epca": np.float32(cases.COUNTS[:N]),
    "glm": np.float32(cases.COUNTS[:N]),
    "tca": cases.IMAGES[:N],
}
WEIGHTS = np.linspace(0.5, 1.5, N, dtype=np.float32)


def pipeline(name, data, weights):
    """Return something of the model, and a row for each sample."""
    if name == "tca":
        model, _ = tca.fit(data, cases.SHIFTS, 2, weights=weights, steps=4, tol=0, restarts=1)
        return model.mean, tca.denoise(model, data)
    method, options = (epca, {"tol": 1e-5}) if name == "epca" else (glm, {"steps": 4, "tol": 0})
    model, _ = method.fit(data, cases.POISSON, 2, size_factors="auto", weights=weights, **options)
    return model.variances, method.denoise(model, data)


def largest_gather(text):
    found = re.findall(r"= \w+\[([\d,]+)\]\S* (?:all-gather|all-to-all|collective-permute)", text)
    return max((np.prod(list(map(int, sizes.split(",")))) for sizes in found), default=0)


def follows(name):
    run = partial(pipeline, name)
    expected = run(DATA[name], WEIGHTS)
    for kind, traced in (
        (AxisType.Explicit, False),
        (AxisType.Explicit, True),
        (AxisType.Auto, True),
    ):
        mesh = jax.make_mesh((2, 2), ("a", "b"), (kind, kind))
        split = jax.NamedSharding(mesh, jax.P("b" if kind == AxisType.Explicit else ("a", "b")))
        given = jax.device_put((DATA[name], WEIGHTS), split)
        function = jax.jit(run).lower(*given).compile() if traced else run
        whole, rows = function(*given)
        jax.tree.map(partial(assert_close, tol=1e-3), (whole, rows), expected)
        assert whole.is_fully_replicated
        assert whole.sharding.mesh == mesh
        assert rows.sharding.is_equivalent_to(split, rows.ndim)
        if traced:  # no more than a few numbers for each sample
            assert largest_gather(function.as_text()) <= 8 * N, largest_gather(function.as_text())


def checks(_):
    mesh = jax.make_mesh((4,), ("a",))
    counts = np.nan_to_num(DATA["epca"])
    counts[123, 7] = -1
    with pytest.raises(ValueError, match=r"Entry \[123, 7\] is -1"):
        epca.fit(jax.device_put(counts, jax.NamedSharding(mesh, jax.P("a"))), cases.POISSON, 1)

    def top(counts):
        return epca.fit(counts, cases.POISSON, 1, tol=1e-5)[0].variances[0]

    split = jax.device_put(abs(counts) + 1, jax.NamedSharding(mesh, jax.P("a")))
    with jax.set_mesh(mesh):
        found = jax.grad(top)(split)
    assert found.sharding.is_equivalent_to(split.sharding, 2)
    assert_close(found, jax.jit(jax.grad(top))(abs(counts) + 1), 1e-3)


def ensemble(name):
    """One fit on each of two devices, inside a `shard_map` that checks its types."""
    mesh, split = jax.make_mesh((2, 2), ("a", "b")), jax.P("a")
    run = partial(pipeline, name) if name in DATA else posed
    data = DATA.get(name, np.float32(cases.PHOTONS[:N]))
    given = jax.device_put((data, WEIGHTS), jax.NamedSharding(mesh, split))
    found = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=split, out_specs=split))(*given)
    assert_close(np.asarray(found[1])[N // 2 :], run(data[N // 2 :], WEIGHTS[N // 2 :])[1], 2e-3)


def posed(counts, weights):
    model, _ = glm.fit(counts, cases.POISSON, 0, transforms=cases.SHIFTS, weights=weights, steps=2)
    return model.intercept, glm.denoise(model, counts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in sys.argv[1:]:
        globals()[job.split(":")[0]](job.split(":")[1])
