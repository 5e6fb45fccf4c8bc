import jax
import numpy as np
import pytest

from jcomp import tca, transforms
from tests.common import assert_finite, assert_matches_differences
from tests.tca.cases import SHAPE, SHIFTS, jittered, random_model

IMAGES = jittered(n=24, noise=1.0)[0].astype(float)


def loss(model, images):
    return tca.log_prob(model, images).mean() + (tca.scores(model, images) ** 3).mean()


@pytest.mark.parametrize("method", ["paper", pytest.param("fast", marks=pytest.mark.slow)])
def test_gradients_for_the_data_the_floor_and_the_start(method, x64):
    start = random_model(SHIFTS, np.float64)

    def through_fit(p):
        begin = start.replace(**{name: p[name] for name in ("mean", "loadings", "latent_var")})
        options = {"start": begin, "min_var": p["floor"], "method": method, "steps": 4, "tol": 0}
        return loss(tca.fit(p["images"], SHIFTS, 2, **options)[0], IMAGES)

    point = {"images": IMAGES, "floor": np.array(0.7), "mean": np.asarray(start.mean) - 3}
    point |= {name: np.asarray(getattr(start, name)) for name in ("loadings", "latent_var")}
    assert_matches_differences(through_fit, point, step=1e-6)


@pytest.mark.slow
def test_gradients_of_the_default_start(x64):
    shifts = transforms.shifts(SHAPE, None, "wrap")

    def of_start(p):
        start = tca.init(p["images"], shifts, 1)
        return (start.mean**3).mean() + (start.background**2).mean()

    assert_matches_differences(of_start, {"images": IMAGES}, step=1e-7)


@pytest.mark.slow
@pytest.mark.long
def test_gradients_through_the_default_start_and_the_fft(x64):
    shifts = transforms.shifts(SHAPE, None, "wrap")

    def through_fit(p):
        options = {"regularization": p["strength"], "backend": "fft", "steps": 3, "tol": 0}
        return loss(tca.fit(p["images"], shifts, 1, **options)[0], IMAGES)

    assert_matches_differences(
        through_fit, {"images": IMAGES, "strength": np.array(1.0)}, step=1e-7
    )


@pytest.mark.slow
@pytest.mark.long
def test_gradients_for_the_warps_of_a_fit(x64):
    def through_fit(p):
        turns = transforms.rotations(SHAPE, p["angles"], "zero")
        start = random_model(turns, np.float64)
        return loss(tca.fit(IMAGES, turns, 2, start=start, steps=3, tol=0)[0], IMAGES)

    assert_matches_differences(through_fit, {"angles": np.array([-11.0, 3.0, 17.0])}, step=1e-7)


@pytest.mark.slow
@pytest.mark.long
def test_float32_gradients_are_finite_with_constant_pixels_on_the_floor():
    images = jittered()[0]
    images[:, :3] = 0

    def through_fit(images, floor):
        options = {"min_var": floor, "regularization": 0, "learn_prior": True, "prior_count": 0}
        return loss(tca.fit(images, SHIFTS, 2, steps=20, restarts=1, **options)[0], images)

    gradients = jax.jit(jax.grad(through_fit, (0, 1)))(images, 0.02)
    assert_finite(gradients)
    assert gradients[1] < 0


@pytest.mark.slow
def test_the_backward_pass_keeps_only_parameters_for_each_step():
    images = jittered(n=500)[0]
    start = random_model(SHIFTS, np.float32)

    def memory(steps):
        def through_fit(images):
            return tca.fit(images, SHIFTS, 2, start=start, method="paper", steps=steps)[
                1
            ].objective[-1]

        return (
            jax.jit(jax.grad(through_fit))
            .lower(images)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    parameters = sum(leaf.nbytes for leaf in start.params.values())
    assert memory(210) - memory(10) < 200 * 2 * parameters
