"""The estimators agree with the functions that they wrap, and keep scikit-learn's contract."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from jcomp import epca, families, glm, tca, transforms
from jcomp.sklearn import EPCA, GLM, TCA, TCAClassifier

pytestmark = pytest.mark.filterwarnings("ignore:The noise model does not fit")

rng = np.random.default_rng(0)
GROUP = np.arange(60) % 2
LABELS = np.array(["bar", "dot"])[GROUP]
COUNTS = rng.poisson(5 + 3 * np.outer(2 * GROUP - 1, np.sin(np.arange(36))))
SHAPES = np.zeros((2, 6, 6))
SHAPES[0, 2, 1:5] = SHAPES[1, 2:4, 2:4] = 1
IMAGES = np.array([np.roll(SHAPES[k], rng.integers(-1, 2, 2), (0, 1)) for k in GROUP])
IMAGES += rng.normal(0, 0.1, IMAGES.shape)
ROWS = IMAGES.reshape(60, 36)
QUICK = {"n_components": 1, "max_iter": 10, "n_init": 1}


def test_epca_is_the_library_fit():
    model, _ = epca.fit(COUNTS, families.Poisson(), 2)
    estimator = EPCA(2)
    fitted = epca.scores(model, COUNTS, in_sample=True)
    np.testing.assert_array_equal(estimator.fit_transform(COUNTS), fitted)
    np.testing.assert_array_equal(estimator.transform(COUNTS), epca.scores(model, COUNTS))
    np.testing.assert_array_equal(estimator.denoise(COUNTS), epca.denoise(model, COUNTS))


def test_components_and_variances_describe_the_columns():
    rng, wave = np.random.default_rng(0), np.tile([1, -1], 9)
    bright, dim = rng.uniform(
        -1, 1, (2, 600, 1)
    )  # the first varies more, and the second is clearer
    rates = np.hstack([100 * (1 + 0.2 * bright * wave), 9 * (1 + 0.9 * dim * wave)])
    scores = (estimator := EPCA(2)).fit_transform(rng.poisson(rates))
    assert abs(np.corrcoef(scores[:, 0], dim[:, 0])[0, 1]) > 0.95
    np.testing.assert_allclose(estimator.explained_variance_, scores.var(0, ddof=1), 1e-4)
    assert np.mean((estimator.mean_ + scores @ estimator.components_ - rates) ** 2 / rates) < 0.1
    whitened = (rates.var(0) / rates.mean(0) + 1).sum()
    assert estimator.explained_variance_ratio_ == pytest.approx(scores.var(0) / whitened, rel=0.05)


def test_glm_is_the_library_fit_and_takes_covariates():
    batch = np.arange(60) // 30
    model, _ = glm.fit(COUNTS, families.Poisson(), 1, covariates=batch)
    estimator, expected = GLM(1), glm.scores(model, COUNTS, covariates=batch)
    fitted = glm.scores(model, COUNTS, covariates=batch, in_sample=True)
    np.testing.assert_array_equal(estimator.fit_transform(COUNTS, covariates=batch), fitted)
    np.testing.assert_array_equal(estimator.transform(COUNTS, covariates=batch), expected)
    np.testing.assert_array_equal(estimator.components_, model.components)
    assert not hasattr(estimator, "predict")


@pytest.mark.slow
@pytest.mark.long
def test_glm_sorts_rows_of_shifted_images():
    counts = np.random.default_rng(0).poisson(0.1 + 10 * (ROWS > 0.5))
    estimator = GLM(0, transforms=transforms.shifts((6, 6), 1), n_clusters=2).fit(counts)
    assert len(set(zip(estimator.predict(counts), GROUP, strict=True))) == 2
    assert estimator.components_.shape == (0, 64)


def test_in_sample_puts_fitted_rows_on_the_scale_of_new_ones():
    rng, side = np.random.default_rng(1), np.tile([-1, 1], 150)
    frequencies = rng.uniform(0.2, 0.8, 3000) + side[:, None] * rng.normal(0, 0.04, 3000)
    old, new = np.split(rng.binomial(2, frequencies), 2)
    ratios = {}
    for in_sample in False, True:
        pca = EPCA(1, family=families.Binomial(2), in_sample=in_sample)
        fitted = pca.fit_transform(old)[:, 0] @ side[:150]
        ratios[in_sample] = pca.transform(new)[:, 0] @ side[150:] / fitted
    assert ratios[False] < 0.8
    assert ratios[True] == pytest.approx(1, abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [EPCA, GLM])
def test_a_pipeline_with_more_features_than_samples_classifies_new_ones(estimator):
    rng = np.random.default_rng(0)
    kind = rng.choice(3, 360, p=[0.6, 0.2, 0.2])
    counts = rng.poisson(2 * np.exp(rng.normal(0, 0.14, (3, 3000)))[kind])
    pipeline = make_pipeline(estimator(2), LogisticRegression()).fit(counts[:60], kind[:60])
    assert pipeline.score(counts[60:], kind[60:]) > 0.98


def test_epca_names_its_columns():
    table = pd.DataFrame(COUNTS).add_prefix("gene")
    estimator = EPCA(2).set_output(transform="pandas").fit(table)
    assert list(estimator.transform(table)) == ["epca0", "epca1"]
    with pytest.raises(ValueError, match="same order"):
        estimator.transform(table.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (EPCA(size_factors=np.ones(60)), "would not be split with the rows"),
        (EPCA(image_shape=(5, 5)), "25 pixels, but X has 36"),
        (TCA(image_shape=(5, 5)), "25 pixels, but X has 36"),
        (TCA(image_shape=(4, 9), transforms=transforms.shifts((6, 6), 1)), r"shape \(6, 6\)"),
    ],
)
def test_parameters_that_do_not_suit_the_rows(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(COUNTS)


@pytest.mark.slow
def test_epca_of_images_is_steerable():
    mask = np.arange(36) > 0
    model, _ = epca.fit_steerable(
        COUNTS.reshape(60, 6, 6), families.Poisson(), 2, mask=mask.reshape(6, 6)
    )
    estimator = EPCA(2, image_shape=(6, 6), mask=mask).fit(sparse.csr_array(COUNTS))
    np.testing.assert_array_equal(estimator.components_, model.directions.reshape(2, 36))
    assert estimator.denoise(COUNTS).shape == (60, 36)


@pytest.mark.slow
def test_tca_is_the_library_fit():
    shifts = transforms.shifts((6, 6), 1)
    model, _ = tca.fit(IMAGES, shifts, 1, steps=10, restarts=1)
    for estimator in (TCA(image_shape=(6, 6), **QUICK), TCA(transforms=shifts, **QUICK)):
        np.testing.assert_array_equal(
            estimator.fit_transform(ROWS), tca.scores(model, IMAGES, in_sample=True)
        )
    np.testing.assert_array_equal(estimator.align(ROWS), tca.align(model, IMAGES).reshape(60, 64))
    np.testing.assert_array_equal(
        estimator.denoise(ROWS).ravel(), tca.denoise(model, IMAGES).ravel()
    )
    assert estimator.score(ROWS) == pytest.approx(float(tca.log_prob(model, IMAGES).mean()))


@pytest.mark.slow
def test_tca_passes_on_its_options():
    estimator = TCA(0, refine=True, background=True, max_iter=2).fit(ROWS)
    assert (estimator.model_.refine, estimator.model_.background.shape) == (True, (36,))
    assert estimator.align(ROWS, crop=True).shape == ROWS.shape


@pytest.mark.slow
def test_a_search_tunes_epca_within_a_pipeline():
    pipeline = make_pipeline(EPCA(1), LogisticRegression())
    drowned = families.Gaussian(1e4)
    search = GridSearchCV(pipeline, {"epca__family": [drowned, families.Poisson()]}, cv=2)
    assert search.fit(COUNTS, LABELS).cv_results_["mean_test_score"].tolist() == [0.5, 1]


@pytest.mark.slow
@pytest.mark.long
def test_a_search_finds_that_the_images_are_shifted():
    search = GridSearchCV(TCA(image_shape=(6, 6), **QUICK), {"transforms": [0, 1]}, cv=2)
    assert search.fit(ROWS).best_params_ == {"transforms": 1}


@pytest.mark.slow
@pytest.mark.long
def test_a_search_tunes_the_classifier_within_a_pipeline():
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1))
    pipeline = make_pipeline(flatten, TCAClassifier(image_shape=(6, 6), **QUICK))
    search = GridSearchCV(pipeline, {"tcaclassifier__transforms": [0, 1]}, cv=2)
    assert search.fit(IMAGES, LABELS).best_params_ == {"tcaclassifier__transforms": 1}
    np.testing.assert_array_equal(search.predict(IMAGES), LABELS)


def on_purpose(estimator):
    reason = "fit_transform puts the fitted rows on the scale of new ones"
    names = "check_transformer_general", "check_transformer_data_not_an_array"
    return dict.fromkeys(names, reason) if isinstance(estimator, EPCA) else {}


@pytest.mark.slow
@parametrize_with_checks(
    [EPCA(1), GLM(1), TCA(**QUICK), TCAClassifier(**QUICK)],
    expected_failed_checks=on_purpose,
)
def test_estimator_checks(estimator, check):
    check(estimator)
