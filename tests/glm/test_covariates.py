"""Batches are mixed and types are not, whatever each batch holds. The types are planted."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestNeighbors

import jcomp
from jcomp import glm
from jcomp.glm import covariates
from tests.common import assert_close
from tests.glm.cases import POISSON, assert_never_falls, error

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow
N, P, RANK = 300, 150, 3  # one shape for all, so that they share their programs
BATCH = np.arange(N) % 2
LABELS = np.array(["a", "b"])[BATCH]
DESIGNS = {  # each batch's shares of four types
    "equal shares": [[1, 1, 1, 0], [1, 1, 1, 0]],
    "unequal shares": [[9, 1, 1, 0], [1, 1, 9, 0]],
    "private types": [[1, 1, 0, 0], [0, 1, 1, 0]],
    "no shared type": [[1, 1, 0, 0], [0, 0, 1, 1]],
}


def cells(design, level=1.0, seed=0):
    """Return a generator, log rates with a batch's effect and one gradient, and the types."""
    rng, shares = np.random.default_rng(seed), np.array(DESIGNS[design])
    kind = np.array([rng.choice(4, p=shares[b] / shares[b].sum()) for b in BATCH])
    logs = rng.normal(level, 0.6, (2, P))[BATCH] + rng.normal(0, 0.6, (4, P))[kind]
    return rng, logs + np.outer(rng.normal(0, 0.1, N), rng.normal(size=P)), kind


def purity_and_mixing(scores, kind, batch):
    """Look at 15 neighbours. Mixing is over its ideal, and 1 if no type is shared."""
    near = NearestNeighbors(n_neighbors=15).fit(scores).kneighbors()[1]
    alike, across = kind[:, None] == kind, batch[:, None] != batch
    ideal = ((alike & across).sum(1) / alike.sum(1)).sum()
    purity, mixed = (np.take_along_axis(each, near, 1).mean(1) for each in (alike, across))
    return purity.mean(), mixed.sum() / ideal if ideal else 1


@pytest.mark.parametrize("level", [1, 6])
@pytest.mark.parametrize("design", DESIGNS)
def test_batches_are_mixed_and_types_stay_apart(design, level):
    rng, logs, kind = cells(design, level)
    counts, later = rng.poisson(np.exp(logs), (2, N, P))
    model, info = glm.fit(counts, POISSON, RANK, covariates=LABELS)
    assert_never_falls(info)
    scores = np.asarray(info.survey.match.factors)
    assert_close(glm.scores(model, counts, covariates=LABELS), scores, 1e-5)
    for found in scores, glm.scores(model, later, covariates=LABELS):
        purity, mixing = purity_and_mixing(found, kind, BATCH)
        assert purity > 0.98
        assert mixing > 0.85


def test_new_samples_need_labels_that_the_fit_saw():
    rng, logs, _ = cells("equal shares")
    model, _ = glm.fit(counts := rng.poisson(np.exp(logs)), POISSON, RANK, covariates=LABELS)
    assert model.levels == ("a", "b")
    with pytest.raises(ValueError, match="never saw the label '{c}'.*only 'a', 'b'"):
        glm.scores(model, counts[:2], covariates=["a", "{c}"])
    with pytest.raises(ValueError, match="fitted with a label for each sample"):
        glm.scores(model, counts)


@slow
def test_samples_have_their_batchs_own_types_and_a_saved_model_goes_on(tmp_path):
    rng, logs, kind = cells("private types")
    model, info = glm.fit(counts := rng.poisson(np.exp(logs)), POISSON, RANK, covariates=LABELS)
    jcomp.save(tmp_path / "a.npz", model)
    model, scores = jcomp.load(tmp_path / "a.npz"), info.survey.match.factors
    drawn = glm.sample(model, N, key=0, covariates=LABELS)
    nearest = NearestNeighbors().fit(scores).kneighbors(glm.scores(model, drawn, covariates=LABELS))
    found = pd.crosstab(BATCH, kind[nearest[1][:, 0]], normalize="index")
    np.testing.assert_allclose(found, [[0.5, 0.5, 0], [0, 0.5, 0.5]], atol=0.12)

    _, again = glm.fit(counts, POISSON, covariates=LABELS, start=model)
    assert_close(again.survey.match.factors, scores, 0.05)


@slow
def test_several_covariates_at_once_with_the_rank_chosen():
    rng, logs, kind = cells("private types")
    lane, dose = rng.choice(3, N), rng.normal(size=N)
    logs += rng.normal(0, 0.4, (3, P))[lane] + np.outer(dose, rng.normal(0, 0.2, P))
    table = pd.DataFrame({"batch": LABELS, "lane": pd.Categorical(lane), "dose": dose})
    model, info = glm.fit(counts := rng.poisson(np.exp(logs)), POISSON, covariates=table)
    assert (model.rank, model.groups) == (3, (1, 1, 2, 2, 2, 0))
    scores = np.asarray(info.survey.match.factors)
    for batch in BATCH, lane:
        purity, mixing = purity_and_mixing(scores, kind, batch)
        assert (purity > 0.98, mixing > 0.85) == (True, True)
    assert abs(np.corrcoef(dose, scores.T)[0, 1:]).max() < 0.15
    assert_close(glm.scores(model, counts, covariates=table.iloc[:, ::-1]), scores, 1e-5)
    with pytest.raises(ValueError, match="'dose' is not among"):
        glm.scores(model, counts, covariates=table.drop(columns="dose"))


@slow
def test_the_data_decides_whether_whole_numbers_are_donors_or_ages():
    rng, values = np.random.default_rng(0), 20 + 3 * (np.arange(N) % 20)
    factors, slope = rng.normal(size=(N, 2)), rng.normal(0, 0.01, P)
    logs = rng.normal(0.5, 0.5, P) + factors @ rng.normal(0, 0.4, (2, P))
    effects = {"ages": np.outer(values - 50, slope), "donors": rng.normal(0, 0.4, (80, P))[values]}
    errors = {}
    for name, effect in effects.items():
        counts = rng.poisson(rates := np.exp(logs + effect))
        model, info = glm.fit(counts, POISSON, 2, covariates=values)
        errors[name] = error(glm.denoise(model, counts, covariates=values), rates)
        unexplained = np.linalg.lstsq(np.c_[info.survey.match.factors, np.ones(N)], factors)[1]
        assert unexplained.max() / N < (0.05 if name == "ages" else 0.1)
        if name == "ages":
            older = np.exp(logs + effect + slope)
            assert error(glm.denoise(model, counts, covariates=values + 1), older) < 0.04
    # The share of the noise that the parameters absorb, without the values' effects and with them.
    assert errors["ages"] < 1.2 * (4 / N + 2 / P)
    assert errors["donors"] < 1.2 * (23 / N + 2 / P)


@slow
def test_numbers_are_measured_and_kept_out_of_the_scores():
    rng = np.random.default_rng(0)
    years, effect = rng.normal(2020, 3, (N, 1)), rng.normal(0, 0.2, P)
    logs = rng.normal(size=(N, 2)) @ rng.normal(0, 0.4, (2, P)) + (years - 2020) * effect
    model, _ = glm.fit(counts := rng.poisson(np.exp(logs)), POISSON, 2, covariates=years)
    assert_close(model.effects[0], effect, 0.2)
    scores = glm.scores(model, counts, covariates=years)
    assert abs(np.corrcoef(years.T, scores.T)[0, 1:]).max() < 0.01


@pytest.mark.parametrize(
    ("given", "groups"),
    [
        (["a", "b", "a", "b"] * 2, (1, 1)),
        ([0, 1] * 4, (1, 1)),
        ([3.0, 5.0, 8.0] * 3, (1, 1, 1, 0)),
        (pd.Series([3, 5, 8] * 3, dtype="category"), (1, 1, 1)),
        (np.arange(8), (0,)),
        (np.linspace(0, 1, 8), (0,)),
        (np.eye(2)[[0, 1] * 4], (0, 0)),
        (np.eye(2, dtype=bool)[[0, 1] * 4], (1, 1)),
        (np.array([["a", 0.5], ["b", 1.5]] * 4, object), (1, 1, 0)),
        ({"sex": [True, False] * 4, "site": list("xxyy") * 2}, (1, 1, 2, 2)),
    ],
)
def test_what_counts_as_a_label(given, groups):
    coding = covariates.coding_of(given)
    columns = covariates.encoded(given, coding)
    assert covariates.groups_of(coding, columns) == groups
    assert columns.shape[1] == len(groups)


def test_too_many_whole_numbers_are_reported_if_they_repeat():
    for values, many in (np.arange(600) // 3, True), (np.arange(600), False):
        assert (coding := covariates.coding_of(values)) == (("covariates", (), True),)
        assert covariates.too_many_values(values, coding) == many
