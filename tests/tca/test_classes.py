import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from examples import clusters
from jcomp import tca, transforms
from tests.common import assert_close
from tests.tca import oracle
from tests.tca.cases import SHIFTS, filmed, jittered, scene

FIRST, SECOND = jittered(0)[0], jittered(1)[0]
IMAGES, LABELS = np.r_[FIRST, SECOND[:20]], np.array(["moth"] * 60 + ["bee"] * 20)


@pytest.fixture(scope="module")
def classifier():
    return tca.fit_classifier(IMAGES, LABELS, SHIFTS, 2)[0]


def test_classifier_handles_unequal_classes_with_names(classifier):
    assert classifier.classes == ("bee", "moth")
    assert_close(np.exp(classifier.log_weights), [0.25, 0.75], 1e-6)
    assert tca.predict(classifier, SECOND[20:]).tolist() == ["bee"] * 40
    assert classifier.noise_var.min() == pytest.approx(0.05 * IMAGES.var(), rel=0.1)
    aligned = tca.align(classifier[0], SECOND[:20], crop=True)
    assert_close(classifier[0].mean[1:-1, 1:-1], aligned.mean(0), 3e-2)


def test_a_class_keeps_the_images_that_vary_most():
    rng = np.random.default_rng(0)
    amounts = np.where(np.arange(80) % 10, 0.05, 1) * rng.choice([-1, 1], 80)
    mean, mode = rng.normal(size=(2, 8, 8))
    images = mean + amounts[:, None, None] * mode + rng.normal(0, 0.1, (80, 8, 8))
    info = tca.fit_classifier(images, LABELS, SHIFTS, 2)[1]
    assert not info.survey.spoiled.any()


def test_class_probabilities_follow_bayes_rule(classifier):
    vague = classifier.replace(noise_var=classifier.noise_var + 30, nuisance=None)
    evidence = [logsumexp(oracle.condition(model, IMAGES)[0], 1) for model in vague]
    log_joint = np.transpose(evidence) + np.log([0.25, 0.75])
    assert_close(tca.class_probabilities(vague, IMAGES), softmax(log_joint, 1), 1e-4)
    assert_close(tca.log_prob(vague, IMAGES), logsumexp(log_joint, 1), 1e-5)


@pytest.mark.slow
def test_refined_poses_are_tried_in_every_class():
    rng, labels = np.random.default_rng(0), np.arange(120) % 4
    places = np.arange(24) - 12 - rng.uniform(-2, 2, (120, 1))
    peaks = np.exp(-((places / (1 + 0.1 * labels[:, None])) ** 2))
    peaks += rng.normal(0, 0.03, peaks.shape)
    classifier, _ = tca.fit_classifier(peaks, labels, transforms.shifts((24,), 3), 0, refine=True)
    evidence = np.transpose([tca.log_prob(model, peaks) for model in classifier])
    found = tca.class_probabilities(classifier, peaks, log=True)
    assert_close(found, evidence - logsumexp(evidence, 1, keepdims=True), 1e-3)


def test_each_class_weighs_an_images_pixels_for_itself(classifier):
    spiked = IMAGES + 50 * (np.arange(64) == 20).reshape(8, 8).astype("f4")
    log_joint = np.transpose([tca.log_prob(model, spiked) for model in classifier])
    log_joint += np.log([0.25, 0.75])
    found = tca.class_probabilities(classifier, spiked, log=True)
    assert_close(found, log_joint - logsumexp(log_joint, 1, keepdims=True), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["level", "gain"])
def test_clusters_follow_the_scene_and_not_the_brightness(change):
    labels, session = np.arange(120) % 3, (np.arange(120) // 40 - 1)[:, None, None]
    scenes = np.stack([scene((20, 20), seed, 1) for seed in range(3)])
    images = filmed(scenes[labels], np.random.default_rng(0).integers(-1, 2, (120, 2)), 14, 1)
    images = images + 2 * session if change == "level" else images * 2.5**session
    _, info = tca.fit(images.astype("f4"), transforms.shifts((14, 14), 1), 0, clusters=3)
    assert clusters.accuracy(labels, info.survey.match.cluster) == 100


def test_a_mixture_denoises_each_image_with_its_own_cluster(classifier):
    assert tca.match(classifier, IMAGES).cluster.tolist() == [1] * 60 + [0] * 20
    assert_close(tca.denoise(classifier, IMAGES)[:60], tca.denoise(classifier[1], FIRST), 1e-4)


def test_classifier_reads_a_stream(classifier):
    streamed, _ = tca.fit_classifier(lambda: iter([IMAGES[:60], IMAGES[60:]]), LABELS, SHIFTS, 2)
    assert_close(streamed.mean, classifier.mean, 1e-2)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(LABELS[1:], "80 images but 79 labels"), (np.r_[np.nan, np.ones(79)], "Label 0 is missing")],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        tca.fit_classifier(IMAGES, labels, SHIFTS, 2)


@pytest.mark.parametrize(("seeds", "rank"), [(1, 0), (4, 2)])
@pytest.mark.slow
@pytest.mark.long
@pytest.mark.heavy
def test_mixture_clusters_shifted_and_rotated_shapes(seeds, rank, tmp_path):
    assert clusters.main(seeds, rank, tmp_path / "plot.png")["TCA"].min() >= 95


@pytest.mark.slow
def test_a_mixture_is_found_in_very_few_images_and_from_a_start_that_fits_none():
    images = np.repeat([FIRST[0], SECOND[0]], 3, 0) + 0.1 * FIRST[1:7]
    for key in range(6):
        mixture, _ = tca.fit(images, SHIFTS, 0, clusters=2, restarts=1, key=key)
        assert clusters.accuracy(np.arange(6) // 3, tca.predict(mixture, images)) == 100

    images = np.repeat(images[[0, 3]], 30, 0) + np.random.default_rng(1).normal(0, 0.1, FIRST.shape)
    mixture, _ = tca.fit(images, SHIFTS, 0, clusters=2, restarts=1)
    noisy = images + np.random.default_rng(0).normal(0, 0.7, images.shape)
    again, _ = tca.fit(noisy, SHIFTS, 0, clusters=2, start=mixture)
    assert np.var(noisy - tca.denoise(again, noisy)) == pytest.approx(0.49, rel=0.1)
    assert np.mean(again.noise_var) + np.mean(again.latent_var[:, 1:-1, 1:-1]) > 0.4


@pytest.mark.slow
def test_a_rare_class_that_is_like_no_other_is_not_taken_for_junk():
    labels = np.repeat(range(4), [110, 60, 22, 8])
    scenes = np.stack([scene((20, 20), seed, 1) for seed in range(4)])
    images = filmed(scenes[labels], np.random.default_rng(0).integers(-1, 2, (200, 2)), 14, 0.3)
    shifts = transforms.shifts((14, 14), 1)
    for key in range(8):
        mixture, _ = tca.fit(images, shifts, 0, clusters=4, restarts=1, key=key)
        assert clusters.accuracy(labels, tca.predict(mixture, images)) == 100
