"""The fit and what follows it, under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jcomp import families, glm, transforms
from tests.common import assert_close, assert_matches_differences
from tests.glm.cases import POISSON, frames, log_rates, scene

pytestmark = pytest.mark.slow
_rng, _logs = log_rates(level=1.5, n=30)
COUNTS = _rng.poisson(np.exp(_logs[:, :10])) + 1.0
SHIFTS = transforms.shifts((5, 5), 1)
_latents = scene(_rng, (7, 7)) * np.exp(_rng.normal(0, 0.3, (30, 1, 1)) * np.linspace(-3, 3, 7))
FRAMES = frames(_rng, _latents, SHIFTS, 300)[0] + 1.0


def test_jit_and_vmap_give_the_plain_result_and_report_bad_data():
    def denoised(counts):
        model, info = glm.fit(counts, POISSON, 2, steps=5, tol=0)
        return glm.denoise(model, counts), info

    stack = np.float32([COUNTS, COUNTS[::-1] + 1, -COUNTS])
    found, info = jax.jit(jax.vmap(denoised))(stack)
    for k in 0, 1:
        assert_close(found[k], denoised(stack[k])[0], 1e-3)
    assert info.valid.tolist() == [True, True, False]
    assert "In fit 2, counting from 0: The data is infinite or outside" in info.warnings[-1]
    assert info.warnings[-1].code == "invalid_data"
    with pytest.raises(ValueError, match="give a rank"):
        jax.jit(lambda counts: glm.fit(counts, POISSON)[0])(stack[0])


@pytest.mark.long
def test_gradients_without_poses(x64):
    def loss(at):
        given = {"size_factors": at["sizes"], "covariates": at["covariates"]}
        family = families.NegativeBinomial(at["theta"])
        model, _ = glm.fit(at["counts"], family, 1, steps=3, tol=0, **given)
        return (glm.scores(model, at["counts"], **given) ** 2).sum() + model.intercept.sum()

    rng = np.random.default_rng(0)
    point = {"counts": COUNTS, "theta": 20.0, "sizes": rng.uniform(0.8, 1.2, 30)}
    assert_matches_differences(loss, point | {"covariates": rng.normal(size=(30, 1))}, tol=1e-4)


@pytest.mark.long
def test_gradients_with_poses_and_by_the_start(x64):
    start, _ = glm.fit(FRAMES, POISSON, 1, transforms=SHIFTS, steps=2, tol=0)

    def loss(at):
        options = {"start": start.replace(intercept=at["intercept"]), "steps": 2, "tol": 0}
        model, _ = glm.fit(at["counts"], POISSON, 1, transforms=SHIFTS, **options)
        return jnp.exp(model.intercept).sum() + (model.loadings**2).sum()

    point = {"counts": FRAMES, "intercept": np.asarray(start.intercept)}
    assert_matches_differences(loss, point, tol=1e-3)
