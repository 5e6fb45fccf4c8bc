"""Default fits are differentiated at their fixed points. The oracle is many plain steps."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from jcomp import families, glm, tca, transforms
from jcomp._em.acceleration import History
from jcomp._em.implicit import at_fixed_point
from jcomp._poses import Motion
from jcomp.transforms import splines
from tests.common import assert_close
from tests.glm.cases import POISSON, frames, log_rates
from tests.glm.cases import scene as spots
from tests.tca.cases import SHIFTS, filmed, jittered, scene

_rng, _logs = log_rates(level=1.0, n=80)
COUNTS = _rng.poisson(np.exp(_logs[:, :24])) + 0.01


def assert_within_a_percent(loss, point, dtype, steps=300):
    """Compare the gradient of `loss(point)` with differences of `loss(point, steps=…, tol=0)`."""
    rng = np.random.default_rng(0)
    with jax.enable_x64(dtype is np.float64):
        gradient = jax.jit(jax.grad(loss))(jax.tree.map(lambda x: np.asarray(x, dtype), point))
    for name, at in point.items():
        # Along the gradient in part, so that the slope is not near 0 by chance.
        slope = np.asarray(gradient[name], float)
        direction = rng.normal(size=np.shape(at)) + 4 * slope / np.linalg.norm(slope)
        direction *= 1e-5 * np.abs(at)
        with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
            ends = (point | {name: at + sign * direction} for sign in (1, -1))
            ahead, behind = (float(loss(end, steps=steps, tol=0)) for end in ends)
        assert (slope * direction).sum() == pytest.approx((ahead - behind) / 2, rel=0.01), name


def test_anderson_solves_a_linear_system_in_as_many_steps_as_it_has_unknowns(x64):
    rng = np.random.default_rng(0)
    matrix, offset = 0.999 * np.linalg.qr(rng.normal(size=(6, 6)))[0], rng.normal(size=6)
    history = History.at(jnp.zeros(6), depth=6)
    for _ in range(7):
        history = history.mixed(matrix @ history.point + offset)
    assert_close(history.point, np.linalg.solve(np.eye(6) - matrix, offset), 1e-8)


def babylonian(square, root):
    return (root + square / root) / 2, root**3


def test_every_order_and_mode_of_a_square_root(dtype):
    def root(square, which=0):
        guess = jax.lax.stop_gradient(1.01 * jnp.sqrt(square))
        return at_fixed_point(babylonian, square, guess, guess**3)[which]

    x = jnp.asarray(3, dtype)
    assert jax.jit(root)(x) == pytest.approx(1.01 * 3**0.5)
    assert jax.jit(jax.value_and_grad(root))(x) == pytest.approx((3**0.5, 3**-0.5 / 2), rel=1e-5)
    assert jax.jit(jax.jacfwd(root))(x) == pytest.approx(3**-0.5 / 2, rel=1e-5)
    assert jax.jit(jax.hessian(root))(x) == pytest.approx(-(3**-1.5) / 4, rel=1e-4)
    assert jax.jit(jax.grad(lambda x: root(x, 1)))(x) == pytest.approx(1.5 * 3**0.5, rel=1e-5)


@pytest.mark.parametrize("mode", [jax.grad, jax.jacfwd])
def test_without_a_fixed_point_or_with_a_line_of_them_the_derivative_is_nan(mode):
    def slope(step):
        return jax.jit(mode(lambda x: at_fixed_point(step, x, jnp.ones(()), None)[0]))(1.0)

    assert np.isnan(slope(lambda x, point: (point + x + jnp.sin(point) / 2, None)))
    assert np.isnan(slope(lambda x, point: (point + (x - 1), None)))


@pytest.mark.slow
def test_tca_in_float32_with_an_outlier_and_a_missing_pixel():
    images, held_out = np.split(jittered(n=120, noise=0.4)[0].astype(float), 2)
    images[3, 2, 2] += 20
    missing = np.where(np.arange(images.size).reshape(images.shape) == 500, np.nan, 0)

    def loss(at, **options):
        given = {"weights": at["weights"], "regularization": at["strength"], "restarts": 1}
        spoiled = at["images"] + missing.astype(at["images"].dtype)
        model, info = tca.fit(spoiled, SHIFTS, 2, **given, **options)
        own = (model.loadings[0] ** 2).sum() + 100 * model.noise_var.mean()
        return own + info.log_likelihood[-1] + (model.mean[1:-1, 1:-1] * held_out[0]).sum()

    point = {"images": images, "weights": np.linspace(0.5, 1.5, 60), "strength": np.array(1.0)}
    assert_within_a_percent(loss, point, np.float32)


@pytest.mark.slow
@pytest.mark.long
def test_tca_with_refined_poses():
    offsets = np.random.default_rng(0).uniform(-1.3, 1.3, (20, 1))
    signals = filmed(scene((40,), 0, 2), offsets, 24, 0.05).astype(float)

    def loss(at, **options):
        shifts = transforms.shifts((24,), 2)
        given = {"refine": True, "background": False, "restarts": 1}
        model, _ = tca.fit(at["signals"], shifts, 0, **given, **options)
        found = tca.match(model, at["signals"]).offsets[:, 0]
        return found[3] - found.mean() + 300 * model.latent_var.mean()

    # The latent image drifts under plain steps. So they are few, and the loss ignores its place.
    assert_within_a_percent(loss, {"signals": signals}, np.float64, steps=30)


def test_a_motion_changes_an_image_by_its_slopes(x64):
    poses = transforms.rotations((12, 12), [0.0])
    motion, image = Motion(transforms=poses, knots=(3, 3)), scene(poses.latent_shape, 0, 2)
    theta = np.random.default_rng(0).normal(size=len(motion.prior()))

    def shown(image, size):
        places = motion.to_latent(jnp.int32(0), jnp.asarray(size * theta))
        return ndimage.map_coordinates(image, np.array(places), mode="reflect")

    change = motion.change(splines.slopes(jnp.asarray(image), False), jnp.asarray(theta))
    expected = (shown(image, 1e-6) - shown(image, -1e-6)) / 2e-6
    assert_close(shown(np.asarray(change), 0)[2:-2, 2:-2], expected[2:-2, 2:-2], 1e-3)


@pytest.mark.slow
def test_glm_in_float32_with_a_component_to_spare():
    def loss(at, **options):
        given = {name: at[name] for name in ("covariates", "weights")}
        family = families.NegativeBinomial(at["theta"])
        model, info = glm.fit(at["counts"], family, 3, size_factors="auto", **given, **options)
        return model.variances.sum() + (model.intercept**2).sum() + info.objective[-1]

    point = {"counts": COUNTS, "theta": np.array(20.0), "weights": np.linspace(0.5, 1.5, 80)}
    covariates = np.random.default_rng(1).normal(size=(80, 1))
    assert_within_a_percent(loss, point | {"covariates": covariates}, np.float32)


@pytest.mark.slow
@pytest.mark.long
def test_glm_with_batches():
    rng, batch = np.random.default_rng(0), np.arange(80) % 2
    logs = rng.normal(1, 0.4, (2, 24))[batch] + rng.normal(0, 0.5, (3, 24))[rng.choice(3, 80)]
    counts = (
        rng.poisson(np.exp(logs + np.outer(rng.normal(0, 0.3, 80), rng.normal(size=24)))) + 0.01
    )

    def loss(at, **options):
        return glm.fit(at["counts"], POISSON, 2, covariates=batch, **options)[0].variances.sum()

    assert_within_a_percent(loss, {"counts": counts}, np.float32, 1000)


@pytest.mark.slow
def test_glm_with_poses():
    rng, shifts = np.random.default_rng(0), transforms.shifts((5, 5), 1)
    counts = frames(rng, np.tile(spots(rng, (7, 7)), (60, 1, 1)), shifts, 300)[0] + 0.01

    def loss(at, **options):
        model, _ = glm.fit(at["counts"], POISSON, 0, transforms=shifts, **options)
        return jnp.exp(model.intercept[1:-1, 1:-1]).std()

    assert_within_a_percent(loss, {"counts": counts}, np.float64)


@pytest.mark.slow
@pytest.mark.long
def test_a_hessian_through_a_fit(x64):
    def loss(theta, **options):
        model, _ = glm.fit(COUNTS, families.NegativeBinomial(theta), 1, **options)
        return (model.loadings**2).sum()

    with warnings.catch_warnings(action="ignore"):
        values = [loss(5 + step, steps=200, tol=0) for step in (-0.05, 0, 0.05)]
    expected = np.diff(values, 2)[0] / 0.05**2
    assert jax.jit(jax.hessian(loss))(5.0) == pytest.approx(expected, rel=0.01)
