"""Enabling x64 changes nothing for data that is not float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jcomp import epca, families, glm, tca, transforms
from tests.common import assert_close
from tests.scale.test_accelerators import PROGRAMS, SHAPE, glm_pipeline, tca_pipeline

N = 40


def turns_and_shifts():
    rotations = transforms.rotations(SHAPE, [0, 90, 180], "wrap")
    return transforms.product(rotations, transforms.shifts(SHAPE, 1, "wrap"))


def dimmings():
    return transforms.from_function(jnp.multiply, np.array([0.5, 1.0]), SHAPE)


def particles(images):
    microscope = {"voltage": 300, "spherical_aberration": 2.7, "amplitude_contrast": 0.1}
    defocus = np.linspace(1e4, 2e4, N)
    ctf = tca.CTF(defocus_u=defocus, defocus_v=defocus, pixel_size=5, **microscope)
    model, info = tca.fit(images, turns_and_shifts(), 0, clusters=2, refine=True, transfer=ctf)
    return model, info, tca.denoise(model, images, transfer=ctf)


TRACED = PROGRAMS | {
    "glm default": lambda y: glm.fit(y, families.Poisson(), 2, weights=np.ones(N)),
    "glm binomial": lambda y: glm.fit(y, families.Binomial(9), 2, covariates=np.ones((N, 1))),
    "glm clusters": lambda y: glm_pipeline(y, families.Poisson(), clusters=2),
    "glm slices": lambda y: glm.fit(
        y, families.Poisson(), 0, transforms=transforms.slices(SHAPE, 9)
    ),
    "tca default": lambda x: tca.fit(x, transforms.shifts(SHAPE, 1), 1, weights=np.ones(N)),
    "tca refined": lambda x: tca_pipeline(x, turns_and_shifts(), refine=True),
    "tca warped": lambda x: tca_pipeline(x, transforms.shifts(SHAPE, 1), refine=True, knots=3),
    "tca function": lambda x: tca_pipeline(x, dimmings(), refine=True),
    "tca prior": lambda x: tca.fit(x, dimmings(), 1, pose_prior=np.full((N, 2), 0.5)),
    "tca particles": particles,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRACED)
def test_float32_data_gives_float32_arrays(name, x64):
    data = jax.ShapeDtypeStruct((N, *SHAPE), jnp.float32)
    leaves = jax.tree.leaves_with_path(jax.eval_shape(TRACED[name], data))
    wide = [jax.tree_util.keystr(path) for path, x in leaves if x.dtype == float and x.ndim]
    # Poses keep the precision in which their set was made.
    assert [path for path in wide if ".transforms" not in path and ".match" not in path] == []


def blobs():
    rng = np.random.default_rng(0)
    centers = rng.uniform(7, 10, (N, 2, 1, 1))
    return rng.poisson(1 + 20 * np.exp(-((np.indices(SHAPE) - centers) ** 2).sum(1) / 12))


EAGER = {
    "epca": lambda y: epca.denoise(epca.fit(y, families.Poisson())[0], y),
    "glm": lambda y: glm.denoise(glm.fit(y, families.Poisson())[0], y),
    "glm batches": lambda y: glm.denoise(
        glm.fit(y, families.Poisson(), 2, covariates=(labels := ["a", "b"] * (N // 2)))[0],
        y,
        covariates=labels,
    ),
    "tca": lambda x: tca.denoise(tca.fit(x, transforms.shifts(SHAPE, 2))[0], x),
    "movie": lambda x: tca.resample(x, tca.register(x).displacements),
    "traces": lambda x: tca.resample(x[:, 9], tca.register(x[:, 9]).displacements),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EAGER)
def test_integer_data_has_the_same_results(name):
    expected = np.asarray(EAGER[name](blobs()))
    with jax.enable_x64():
        found = np.asarray(EAGER[name](blobs()))
    assert found.dtype == np.float32
    assert_close(found, expected, 0.05)
