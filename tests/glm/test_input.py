"""Bad input gets a quick error that names the cause."""

import numpy as np
import pytest

from jcomp import epca, families, glm, transforms
from tests.glm.cases import POISSON, N, P, log_rates

_rng, _logs = log_rates()
COUNTS = _rng.poisson(np.exp(_logs)).astype(np.float32)


def with_entry(value):
    counts = COUNTS.copy()
    counts[3, 4] = value
    return counts


@pytest.mark.parametrize(
    "change",
    [
        {"counts": with_entry(-1)},
        {"counts": with_entry(np.inf)},
        {"counts": COUNTS[0]},
        {"counts": COUNTS[:1]},
        {"counts": iter([COUNTS])},
        {"family": families.Binomial(2)},
        {"rank": -1},
        {"rank": P + 1},
        {"mask": np.zeros(P, bool)},
        {"mask": np.ones(3, bool)},
        {"size_factors": np.ones(3)},
        {"size_factors": -np.ones(N)},
        {"size_factors": "total"},
        {"key": 0.5},
    ],
)
def test_the_errors_are_epcas(change):
    messages = []
    for method in epca, glm:
        with pytest.raises(ValueError, match=r"\.$") as caught:
            method.fit(**{"counts": COUNTS, "family": POISSON, "rank": 2} | change)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"family": families.Gaussian(2)}, "Use ePCA for Gaussian"),
        ({"family": families.Poisson}, r"such as families.Poisson\(\)"),
        ({"family": families.Binomial(999), "size_factors": np.ones(N)}, "take no size_factors"),
        ({"family": families.NegativeBinomial(), "clusters": 2}, "must be Poisson"),
        ({"counts": 0 * COUNTS}, "No feature varies"),
        ({"transforms": 3}, "must be a set"),
        ({"transforms": transforms.shifts((7, 7), 1)}, r"shape \(7, 7\)"),
        ({"clusters": 0}, "clusters must be"),
        ({"covariates": np.arange(5) % 2}, f"{N} samples but 5 covariates"),
        ({"covariates": np.arange(N).astype(str)}, f"{N} different labels"),
        ({"covariates": {"a": np.arange(N) % 2, "b": [0.5, 1]}}, "differ in length"),
        ({"covariates": {}}, "no column"),
        ({"covariates": ["a", None] * (N // 2)}, "Sample 1 has no label"),
        ({"covariates": np.full((N, 1), np.nan)}, r"covariates\[0, 0\] is nan"),
        ({"covariates": np.full((N, 2, 2), "a")}, "labels, .* or a table"),
        ({"resume": 3}, "takes the Progress"),
    ],
)
def test_its_own_errors(change, message):
    with pytest.raises(ValueError, match=message):
        glm.fit(**{"counts": COUNTS, "family": POISSON, "rank": 2} | change)


def test_a_model_refuses_what_it_was_not_fitted_for():
    fitted = model, _ = glm.fit(COUNTS, POISSON, 2)
    for call, message in (
        (lambda: glm.scores(fitted, COUNTS), "Unpack the result"),
        (lambda: glm.scores(model, COUNTS[:, 1:]), "samples of shape"),
        (lambda: glm.scores(model, COUNTS, covariates=np.ones((N, 1))), "no covariates"),
        (lambda: glm.align(model, COUNTS), "no poses"),
        (lambda: epca.fit(COUNTS, families.NegativeBinomial(), 2), "estimate_theta"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_normalized_counts_are_reported():
    with pytest.warns(UserWarning, match="raw counts") as caught:
        glm.fit(np.log1p(COUNTS), POISSON, 2)
    assert "not whole numbers" in str(caught[0].message)


def test_a_stream_that_shuffles_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="changed its order"):
        glm.fit(lambda: [rng.permutation(COUNTS)], POISSON, 2)
