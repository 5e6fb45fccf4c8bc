"""The likelihood with its nuisances, against dense densities and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from jcomp import tca, transforms
from tests.common import assert_close, tolerance
from tests.tca import oracle
from tests.tca.cases import SHIFTS, jittered, random_model, with_nuisance
from tests.tca.test_equations import COPYING, case


@pytest.mark.parametrize("name", COPYING)
def test_short_of_the_tails_the_density_is_students(name, dtype):
    model, images = case(name, dtype)
    model = with_nuisance(model)
    log_joint, tol = oracle.student_log_joint(model, images), tolerance(dtype, 1e-4, 1e-7)
    assert_close(tca.log_prob(model, images), logsumexp(log_joint, 1), tol)
    assert_close(tca.posterior(model, images).responsibilities, softmax(log_joint, 1), tol)


def test_the_backgrounds_statistic_is_the_gradient(x64):
    for name in "pad", "fft":
        model, images = case(name, np.float64)
        model = with_nuisance(model)
        direction = np.random.default_rng(0).normal(size=model.background.shape)
        ends = [model.replace(background=model.background + h * direction) for h in (-1e-5, 1e-5)]
        low, high = (logsumexp(oracle.student_log_joint(end, images), 1).sum() for end in ends)
        found = tca.e_step(model, images).background @ direction.ravel() / model.scale
        assert found == pytest.approx((high - low) / 2e-5, rel=1e-5)


@pytest.mark.parametrize(("tail", "least"), [(2.0, 0.9), (6.0, 0.999)])
def test_the_bound_integrates_to_at_most_one(tail, least, x64):
    model = with_nuisance(random_model(transforms.shifts((2,), 1), float, 0), tail, 30.0, 1e-4)
    steps, width = np.linspace(-5, 5, 201, retstep=True)
    points = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    density = np.exp(tca.log_prob(model, 3 + np.sinh(points))) * np.cosh(points).prod(1)
    assert least < density.sum() * width**2 < 1 + 1e-6


def test_missing_pixels_give_a_close_bound_on_the_marginal(x64):
    model, images = case("pad", np.float64)
    mask = np.ones(images.shape[1:], bool)
    mask[1, 2] = False
    exact = logsumexp(oracle.condition(model.replace(mask=mask), images)[0], 1)
    gaps = exact - np.asarray(tca.log_prob(model, np.where(mask, images, np.nan)))
    assert gaps.min() > 0
    assert gaps.mean() < 0.5


@pytest.fixture(scope="module")
def fitted():
    images, offsets, clean = jittered()
    return tca.fit(images, SHIFTS, 2)[0], images, offsets, clean


def test_a_larger_spike_is_less_likely_and_is_neither_followed_nor_mended(fitted):
    model, images, offsets, clean = fitted
    log_probs = []
    for height in 0, 10, 1e3, 1e6:
        spiked = images + height * (np.arange(64) == 27).reshape(8, 8).astype("f4")
        log_probs.append(tca.log_prob(model, spiked))
        np.testing.assert_array_equal(tca.match(model, spiked).offsets, offsets)
        assert np.std(tca.denoise(model, spiked) - clean) < 0.06
        assert_close(
            tca.align(model, spiked).max((1, 2))[:9] * (height > 0),
            spiked.max((1, 2))[:9] * (height > 0),
            1e-5,
        )
    assert (np.diff(log_probs, axis=0) < 0).all()


def test_gain_and_level_are_measured():
    images, offsets, _ = jittered(noise=0.02)
    gains, levels = np.random.default_rng(0).uniform([[0.6], [-1]], [[1.4], [1]], (2, 60))
    texture = np.random.default_rng(1).normal(size=(10, 10))
    moved = np.stack([np.roll(texture, each, (0, 1))[1:-1, 1:-1] for each in offsets])
    images = gains[:, None, None] * moved + levels[:, None, None] + 0.02 * images
    match = tca.fit(jnp.asarray(images, "f4"), SHIFTS, 2)[1].survey.match
    np.testing.assert_array_equal(match.offsets, offsets)
    # Components can take a share of the gain, so the whole of it is a blend with the factors.
    design = np.c_[match.gain, match.level, match.factors, np.ones(60)]
    for truth in gains, levels:
        assert np.std(truth - design @ np.linalg.lstsq(design, truth)[0]) < 0.01
    match = tca.fit(jnp.asarray(images, "f4"), SHIFTS, 0)[1].survey.match
    assert_close(match.gain / match.gain.mean(), gains / gains.mean(), 0.02)
    own = np.polyfit(match.gain, match.level - levels, 1)  # the mean has a level of its own
    assert np.std(match.level - levels - np.polyval(own, np.asarray(match.gain))) < 0.01


def test_samples_have_the_nuisances_covariance():
    model = with_nuisance(random_model(transforms.identity((4,)), np.float32, 0), dof=20.0)
    bright = np.c_[model.mean, np.ones(4)] @ model.nuisance.brightness
    expected = (bright @ bright.T + np.diag(model.latent_var + model.noise_var)) * 20 / 18
    draws = np.asarray(tca.sample(model, 100_000, key=jax.random.key(0)))
    assert_close(np.cov(draws.T), expected, 0.03)
