"""A prior over the poses for each image, in and the likelihoods out."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax

from jcomp import tca, transforms
from tests.common import assert_close, tolerance
from tests.tca import oracle
from tests.tca.cases import filmed, random_model, scene, with_nuisance

SHAPE = (4, 5)


def case(members, dtype):
    rng = np.random.default_rng(1)
    prior = rng.normal(0, 3, (12, len(members)))
    prior[:, 1] = -np.inf
    images = rng.normal(3, 1.5, (12, *SHAPE)).astype(dtype)
    return random_model(members, dtype, scalar_noise=True), images, prior


@pytest.mark.parametrize("layout", ["table", "sliding"])
def test_the_posterior_is_bayes_rule_on_the_likelihoods(layout, dtype):
    model, images, prior = case(transforms.shifts(SHAPE, 1).replace(layout=layout), dtype)
    model, tol = with_nuisance(model), tolerance(dtype)
    expected = oracle.student_log_joint(model, images) - np.asarray(model.log_prior)[None]
    posterior = tca.posterior(model, images, pose_prior=prior)
    assert_close(posterior.log_likelihoods, expected, max(tol, 1e-8))
    assert_close(posterior.responsibilities, softmax(expected + prior, 1), tol)
    joint = expected + log_softmax(prior, 1)
    assert_close(tca.log_prob(model, images, pose_prior=prior), logsumexp(joint, 1), max(tol, 1e-8))
    np.testing.assert_array_equal(tca.match(model, images, pose_prior=prior).index, joint.argmax(1))


def test_a_step_under_one_prior_for_all_is_that_of_a_model_with_it(dtype):
    model, images, prior = case(transforms.shifts(SHAPE, 1), dtype)
    shared = np.tile(np.where(np.isinf(prior[0]), -9, prior[0]), (12, 1))
    better = tca.m_step(model, tca.e_step(model, images, pose_prior=shared), method="paper")
    expected = oracle.em_step(model.replace(log_prior=log_softmax(shared[0])), images)
    for name in "mean", "loadings", "latent_var":
        assert_close(getattr(better, name), expected[name], tolerance(dtype))


@pytest.mark.parametrize(
    "options",
    [{}, *(pytest.param(x, marks=pytest.mark.slow) for x in ({"refine": True}, {"clusters": 2}))],
    ids=str,
)
def test_a_fit_takes_its_frame_from_the_prior(options):
    """The offsets are all to one side, where a fit with no prior would center them."""
    rng, members = np.random.default_rng(0), transforms.shifts((12, 12), 3)
    offsets = rng.integers(0, 4, (80, 2))
    scenes = np.stack([scene((24, 24), k % options.get("clusters", 1)) for k in range(80)])
    images = filmed(scenes, offsets, 12, 0.3)
    guesses = offsets + rng.normal(0, 0.7, offsets.shape)
    prior = -((np.asarray(members.offsets)[None] - guesses[:, None]) ** 2).sum(2)
    model, info = tca.fit(images, members, 0, pose_prior=prior, **options)
    assert (abs(info.survey.match.offsets - offsets) < 0.5).all()


def test_it_goes_with_its_images_through_a_stream_and_jit():
    model, images, prior = case(transforms.shifts(SHAPE, 1), np.float32)
    expected = tca.log_prob(model, images, pose_prior=prior)
    streamed = tca.log_prob(model, lambda: iter([images[:7], images[7:]]), pose_prior=prior)
    assert_close(streamed, expected, 1e-5)
    assert_close(jax.jit(tca.log_prob)(model, images, pose_prior=prior), expected, 1e-5)


def test_a_prior_that_cannot_be_used_is_refused():
    model, images, prior = case(transforms.shifts(SHAPE, 1), np.float32)
    with pytest.raises(ValueError, match=r"shape \(n, 9\)"):
        tca.match(model, images, pose_prior=prior[0])
    with pytest.raises(ValueError, match="12 samples but 5"):
        tca.match(model, images, pose_prior=prior[:5])
    with pytest.raises(ValueError, match="leave out learn_prior"):
        tca.fit(images, model.transforms, 0, pose_prior=prior, learn_prior=True)
    prior[3] = -np.inf
    with pytest.raises(ValueError, match="Row 3 of pose_prior"):
        tca.match(model, images, pose_prior=prior)
