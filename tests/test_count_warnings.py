"""Each warning of ePCA and glm has its code, and the manual lists it."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from jcomp import epca, glm
from tests.epca.cases import COUNTS, POISSON
from tests.glm.cases import log_rates

PAGE = Path(__file__).parents[1] / "docs" / "warnings.md"
EPCA = [  # the code, and what draws it in the info and in its noise
    ("invalid_data", {"valid": False}, {}),
    ("fractional_counts", {"fractional": 0.5}, {}),
    ("overdispersed", {"dispersion": 2}, {}),
    ("overdispersed", {}, {"equalized": True, "level": 2}),
    ("underdispersed", {"dispersion": 0.5}, {}),
    ("noisy_features", {}, {"equalized": True, "level": 1, "features": [1, 9]}),
    ("outliers", {}, {"outliers": 1}),
    ("low_precision", {}, {"rounding": 1}),
    ("rank_capped", {"capped": True}, {}),
    ("not_converged", {"converged": False}, {}),
]
GLM = [  # likewise, in the info and in its survey
    ("invalid_data", {"valid": False}, {}),
    ("fractional_counts", {}, {"fractional": 0.5}),
    ("overdispersed", {}, {"dispersion": 2}),
    ("underdispersed", {}, {"dispersion": 0.5}),
    ("faulty_features", {}, {"faulty": [False, True]}),
    ("uneven_totals", {}, {"along_mean": [0.1, 0.9]}),
    ("numeric_labels", {}, {"numbered": True}),
    ("uncertain_poses", {}, {"faint": True}),
    ("rank_capped", {}, {"capped": True}),
]


def changed(tree, fields):
    return tree.replace(**{name: jnp.asarray(value) for name, value in fields.items()})


@pytest.fixture(scope="module")
def epca_info():
    return epca.fit(COUNTS, POISSON, 2)[1]


@pytest.fixture(scope="module")
def glm_info():
    rng, logs = log_rates()
    return glm.fit(rng.poisson(np.exp(logs)), POISSON, 2)[1]


@pytest.mark.parametrize(("code", "own", "noise"), EPCA, ids=[case[0] for case in EPCA])
def test_epca(code, own, noise, epca_info):
    info = changed(epca_info, own).replace(noise=changed(epca_info.noise, noise))
    assert [warning.code for warning in info.warnings] == [code]
    assert f"| `{code}` |" in PAGE.read_text("utf-8")


@pytest.mark.parametrize(("code", "own", "survey"), GLM, ids=[case[0] for case in GLM])
def test_glm(code, own, survey, glm_info):
    info = changed(glm_info, own).replace(survey=changed(glm_info.survey, survey))
    assert [warning.code for warning in info.warnings] == [code]
    assert f"| `{code}` |" in PAGE.read_text("utf-8")
