"""What a user of JAX and NumPy would try, and expect to work."""

import dataclasses
import pickle

import jax
import numpy as np
import pytest

import jcomp
from jcomp import epca, families, tca
from jcomp._base import compiling
from tests.common import assert_close, compilations
from tests.epca.cases import COUNTS, POISSON
from tests.tca.cases import SHIFTS, jittered

pytestmark = pytest.mark.filterwarnings("ignore:The noise model does not fit")
IMAGES = jittered()[0]
FEW = COUNTS[:, :40]


class Constant:
    def __init__(self, level):
        self.settings = {"level": level}

    def variance(self, mean):
        return np.abs(self.settings["level"]) + 0 * mean


@dataclasses.dataclass(frozen=True, slots=True)
class PerFeature:
    levels: np.ndarray

    def variance(self, mean):
        return self.levels


def eigenvalue(family):
    return epca.fit(FEW, family, 1)[1].eigenvalues


def test_programs_are_dropped_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr("jcomp._base.compiling._programs", {})
    monkeypatch.setattr("jcomp._base.compiling._MOST_PROGRAMS", 2)
    double = compiling.compiled(lambda x: 2 * x)
    counts = []
    for length in 1, 2, 1, 3, 1, 2:
        with compilations() as compiled:
            assert_close(double(np.ones(length)), np.full(length, 2), 0)
        counts.append(len(compiled))
    assert counts == [1, 1, 0, 1, 0, 1]


@pytest.mark.usefixtures("keep_programs")
def test_a_few_samples_less_compile_nothing():
    def fit(counts, images):
        noise = epca.fit(counts, POISSON, 1)[1].noise
        return noise.samples, tca.fit(images, SHIFTS, 1)[1].survey.outliers

    fit(FEW, IMAGES)
    with compilations() as compiled:
        noise, outliers = fit(FEW[:-3], IMAGES[:-3])
    assert (len(compiled), len(noise), len(outliers)) == (0, len(FEW) - 3, len(IMAGES) - 3)


@pytest.mark.usefixtures("keep_programs")
def test_a_family_that_changes_gives_the_new_answer():
    family = Constant(8.0)
    before = eigenvalue(family)
    family.settings["level"] = 16.0
    assert_close(eigenvalue(family), before / 2, 1e-5)
    with compilations() as compiled:
        assert_close(eigenvalue(Constant(8.0)), before, 0)
    assert not compiled
    assert epca.fit(FEW, family, 1)[0].family is family


def test_a_family_may_hold_an_array():
    levels = np.linspace(8, 9, 40)
    for _ in range(2):
        assert_close(eigenvalue(PerFeature(levels)), eigenvalue(families.Gaussian(levels)), 1e-5)
        levels *= 2


def test_a_traced_parameter_asks_for_a_pytree():
    with pytest.raises(ValueError, match="must be a pytree"):
        jax.grad(lambda level: eigenvalue(PerFeature(level))[0])(8.0)


@pytest.mark.parametrize("transform", [jax.jit, lambda f: lambda x: jax.vmap(f)(x[None])[0]])
def test_scores_of_a_large_array_that_is_closed_over(transform, monkeypatch):
    model, _ = epca.fit(FEW, POISSON, 1)
    expected = epca.scores(model, FEW)
    monkeypatch.setattr("jcomp.epca.inference._BATCH_ENTRIES", 150)
    found = transform(lambda mean: epca.scores(model.replace(mean=mean), FEW))(model.mean)
    assert_close(found, expected, 1e-5)


@pytest.mark.slow
def test_vmap_over_keys_alone():
    keys = jax.random.split(jax.random.key(0))
    models, infos = jax.vmap(lambda key: epca.fit(COUNTS, POISSON, 2, key=key, tol=1e-3))(keys)
    stopped = infos.replace(converged=np.arange(len(keys)) != 1).warnings
    assert [text[:8] for text in stopped if "eigensolver" in text] == ["In fit 1"]
    assert_close(models.variances, [epca.fit(COUNTS, POISSON, 2, tol=1e-3)[0].variances] * 2, 1e-4)
    with pytest.raises(ValueError, match="batch of models.*jax.vmap"):
        epca.scores(models, COUNTS)
    with pytest.raises(ValueError, match="give a rank"):
        jax.vmap(lambda key: epca.fit(COUNTS, POISSON, key=key))(keys)


def test_a_traced_steerable_mask():
    counts, mask = COUNTS[:, :100].reshape(-1, 10, 10), np.hypot(*np.indices((10, 10)) - 4.5) > 2

    def covariance(mask):
        return epca.covariance(epca.fit_steerable(counts, POISSON, 3, mask=mask)[0])

    assert np.abs(expected := covariance(mask)).max() > 0
    assert_close(jax.jit(covariance)(mask), expected, 1e-3)


@pytest.mark.parametrize("key", [7, np.int64(7), jax.random.PRNGKey(7)], ids=type)
def test_a_seed_is_a_key(key):
    model, same = (
        tca.init(IMAGES, SHIFTS, 2, method="paper", key=k) for k in (key, jax.random.key(7))
    )
    assert_close(model.mean, same.mean, 0)
    assert_close(tca.sample(model, 2, key=key), tca.sample(model, 2, key=jax.random.key(7)), 0)
    assert epca.fit(COUNTS, POISSON, 2, key=key)[1].rank == 2


@pytest.mark.parametrize("key", [0.5, "seed", jax.random.split(jax.random.key(0))], ids=type)
def test_anything_else_is_no_key(key):
    with pytest.raises(ValueError, match="one JAX random key or a whole number"):
        tca.fit(IMAGES, SHIFTS, 2, key=key)


@pytest.mark.parametrize(
    "use",
    [
        lambda models: tca.match(models, IMAGES),
        lambda models: tca.e_step(models, IMAGES),
        lambda models: tca.sample(models, 1, key=0),
        lambda models: tca.fit(IMAGES, SHIFTS, 2, start=models),
        tca.localize,
    ],
)
def test_a_batch_of_models_is_named(use):
    model = tca.init(IMAGES, SHIFTS, 2, method="paper")
    with pytest.raises(ValueError, match="batch of models.*jax.vmap"):
        use(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), model))


def test_negative_totals_cannot_be_sizes():
    with pytest.raises(ValueError, match="negative totals"):
        epca.fit(FEW - FEW.mean() + 0.1, families.Gaussian(6), 1, size_factors="auto")


def test_advice_survives_pickling_and_a_warning_points_to_the_caller():
    with pytest.warns(UserWarning, match="max_passes") as caught:
        _, info = epca.fit(COUNTS, POISSON, 4, max_passes=2)
    assert caught[0].filename == __file__
    advice = pickle.loads(pickle.dumps(info.warnings[-1]))
    assert isinstance(advice, jcomp.Advice)
    assert advice.worded(lambda name, _: name.upper()).endswith("raise MAX_PASSES.")
