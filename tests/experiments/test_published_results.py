"""The headline results, with the default settings and on the papers' data."""

import pytest

from jcomp_experiments import digits, faces, pyramid, xfel
from jcomp_experiments.context import Context
from jcomp_experiments.datasets import DataSource

pytestmark = [pytest.mark.slow, pytest.mark.heavy]


@pytest.fixture(scope="module")
def context(data_dir):
    return Context(DataSource(data_dir))


def test_the_pyramid_is_found_with_its_normals():
    metrics = pyramid.run(pyramid.PyramidConfig(), Context()).metrics
    assert metrics["recovered"].values[:, 99].min() >= 0.95
    assert metrics["shape_error"].values.max() < 10


@pytest.mark.realdata
def test_tca_beats_fa_on_held_out_faces(context):
    result = faces.run(faces.FacesConfig(), context)
    assert not result.data.stand_in
    assert result.metrics["gain_over_fa"].mean >= 100
    assert all(claim.holds and not claim.needs_departure for claim in result.claims)


@pytest.mark.long
def test_the_faces_claims_hold_on_the_stand_in_from_the_likeliest_start(no_data):
    result = faces.run(faces.FacesConfig(trials=2), Context())
    assert result.data.stand_in
    assert sum(claim.holds for claim in result.claims) >= 4
    random, aligned = result.metrics["training_likelihood_by_start"].T
    assert (aligned > random).all()
    kept, paper = (m["shift_share"]["TCA"] for m in (result.metrics, result.metrics["paper_start"]))
    assert kept.mean < 0.1 < paper.mean
    assert [bool(claim.departure) for claim in result.claims] == [True, True, False, True, True]


@pytest.fixture(scope="module")
def digit_errors(context):
    result = digits.run(digits.DigitsConfig(), context)
    assert not result.data.stand_in
    return {name: spread.mean for name, spread in result.metrics["error_percent"].items()}


@pytest.mark.realdata
def test_digit_errors_are_ordered_as_in_table_1(digit_errors):
    assert digit_errors["TCA"] + 0.5 <= digit_errors["FA"] < digit_errors["k-NN"]


@pytest.mark.long
@pytest.mark.realdata
def test_a_start_from_fa_with_a_regularized_prior_beats_the_papers_protocol(digit_errors):
    assert digit_errors["TCA, regularized, from FA"] < digit_errors["TCA"] < 3.2


@pytest.mark.realdata
@pytest.mark.long
def test_epca_denoises_lysozyme_and_finds_its_eigenvalues(context):
    result = xfel.run(xfel.XfelConfig(), context)
    metrics = result.metrics
    assert not result.data.stand_in
    assert (metrics["sizes"], metrics["steerable_sizes"][0]) == ((1024, 4096, 16384), 256)
    assert metrics["gain_over_pca"].mean[2] >= 8
    assert abs(metrics["eigenvalue_error"]["scaled"].values[:, 2, :3]).max() < 0.1
    assert metrics["steerable"].mean[0] < metrics["denoising"]["eblp"].mean[1]
    joint = {name: error.mean for name, error in metrics["joint"].items()}
    assert joint["bayes"] < joint["volume"] < joint["glm"] < joint["best_linear"]
