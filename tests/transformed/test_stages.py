"""Each fit can be written from public stages, takes weights, and serves an optimizer."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import jcomp
from jcomp import epca, families, glm, tca
from tests.common import assert_close, assert_finite, compilations
from tests.epca.cases import planted
from tests.glm.cases import POISSON, assert_never_falls, frames, log_rates, scene
from tests.glm.cases import SHIFTS as FRAME_SHIFTS
from tests.tca.cases import SHIFTS, jittered, random_model, with_nuisance

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_rng, _logs = log_rates()
COUNTS = _rng.poisson(np.exp(_logs))
FRAMES = frames(_rng, np.tile(scene(_rng, (12, 12)), (200, 1, 1)), FRAME_SHIFTS, 100)[0]
IMAGES = jittered(noise=0.5)[0]


def faulty_counts():
    """Return counts with noisy samples, a ray and a bright feature, which ePCA has to mend."""
    rng, signal, _ = planted(200, 80)
    counts = rng.poisson(signal).astype(float)
    counts[:40] = rng.poisson(rng.gamma(2, signal[:40] / 2))
    counts[70, 9], counts[:, 0] = 400, rng.poisson(2000, 200)
    return counts


def test_tca_is_its_accelerated_steps():
    images = jittered()[0]
    fitted, info = tca.fit(images, SHIFTS, 2, restarts=1, tol=1e-6)
    model = tca.init(images, SHIFTS, 2, accelerate=True)
    for _ in range(info.steps):
        model = tca.m_step(model, tca.e_step(model, images))
    assert info.steps > 23  # so that some were extrapolated
    assert_close(tca.log_prob(model, images), tca.log_prob(fitted, images), 1e-4)


@pytest.mark.parametrize("accelerate", [False, True])
def test_glm_is_its_steps(accelerate):
    given = {"size_factors": "auto", "weights": np.linspace(0.5, 2, len(COUNTS))}
    fitted, info = glm.fit(COUNTS, POISSON, 3, steps=None if accelerate else 8, **given)
    model = glm.init(COUNTS, POISSON, 3, accelerate=accelerate, **given)
    for _ in range(info.steps):
        model = glm.m_step(model, glm.e_step(model, COUNTS, **given))
    assert_close(model.loadings, fitted.loadings, 1e-5)
    assert_never_falls(info)
    with pytest.raises(ValueError, match="belongs to other samples"):
        glm.e_step(model, COUNTS[:50], size_factors="auto")


def test_glms_steps_run_in_a_compiled_loop_and_on_a_stream():
    counts = COUNTS[:197]
    model = glm.init(counts, POISSON, 2, accelerate=True)

    def step(model, data):
        return glm.m_step(model, glm.e_step(model, data))

    looped = jax.jit(lambda m, x: jax.lax.fori_loop(0, 4, lambda _, m: step(m, x), m))(
        model, counts
    )
    for _ in range(4):
        model = step(model, lambda: [counts[:100], counts[100:]])
    assert_close(looped.loadings, model.loadings, 1e-3)


def test_a_checkpoint_of_glms_start_whose_rows_are_not_padded_resumes():
    counts, seen = COUNTS[:197], []
    whole, _ = glm.fit(counts, POISSON, 2, checkpoint=seen.append)
    state = seen[1].model.state
    unpadded = state.replace(rows=jax.tree.map(lambda leaf: leaf[:197], state.rows))
    resume = seen[1].replace(model=seen[1].model.replace(state=unpadded))
    assert_close(glm.fit(counts, POISSON, 2, resume=resume)[0].loadings, whole.loadings, 1e-4)


def test_acceleration_gets_further_in_as_many_steps(x64):  # or rounding would end both fits
    rng, logs = log_rates(level=-1.5)
    counts = rng.poisson(np.exp(logs)).astype(float)
    fast = glm.fit(counts, POISSON, 3, tol=1e-9)[1]
    plain = glm.fit(counts, POISSON, 3, tol=1e-9, steps=200)[1]
    assert_never_falls(fast)
    assert fast.objective[fast.steps - 1] > plain.objective[fast.steps - 1]
    assert fast.steps < plain.steps


@pytest.mark.parametrize("posed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_glm_goes_on_from_a_start_on_other_samples(posed):
    counts, rank = (FRAMES, 0) if posed else (COUNTS, 2)
    given = {"transforms": FRAME_SHIFTS} if posed else {}
    start, _ = glm.fit(counts[:100], POISSON, rank, **given)
    (_, fresh), (model, info) = (
        glm.fit(counts, POISSON, rank, start=each, tol=1e-6, **given) for each in (None, start)
    )
    assert float(info.log_likelihood[-1]) == pytest.approx(float(fresh.log_likelihood[-1]), abs=0.1)
    stepped = glm.m_step(model, glm.e_step(model, counts))
    assert_close(glm.denoise(stepped, counts), glm.denoise(model, counts), 1e-3)
    with pytest.raises(ValueError, match=r"start has \(rank, clusters"):
        glm.fit(counts, POISSON, 5, start=start, **given)


def test_epca_is_its_stages_also_where_it_mends():
    counts = faulty_counts()
    model, info = epca.fit(counts, POISSON, 2)
    assert info.noise.equalized
    assert info.noise.outlier_places[0].tolist() == [70, 9]
    assert info.bright[0]
    whitened = epca.homogenize(epca.debias(epca.equalize(counts, POISSON, 2)))
    last = epca.scale(epca.heterogenize(epca.shrink(whitened, 2)))
    assert_close(last.matrix, epca.covariance(model), 1e-3)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("method", [epca, glm])
def test_whole_weights_are_repeats(method, form):
    counts = faulty_counts() if method is epca else COUNTS
    weights = np.random.default_rng(0).integers(0, 3, len(counts))
    options = {"size_factors": "auto"} | ({} if method is epca else {"steps": 60, "tol": 0})
    weighed, _ = method.fit(form(counts), POISSON, 2, weights=weights, **options)
    repeated, _ = method.fit(np.repeat(counts, weights, 0), POISSON, 2, **options)
    assert_close(weighed.variances, repeated.variances, 2e-3)
    assert_close(weighed.components, repeated.components, 5e-3)


@pytest.mark.slow
def test_whole_weights_are_repeats_with_poses():
    weights = np.random.default_rng(0).integers(0, 3, len(FRAMES))
    start, _ = glm.fit(FRAMES, POISSON, 0, transforms=FRAME_SHIFTS)
    options = {"transforms": FRAME_SHIFTS, "start": start, "steps": 10, "tol": 0}
    weighed, _ = glm.fit(FRAMES, POISSON, 0, weights=weights, **options)
    repeated, _ = glm.fit(np.repeat(FRAMES, weights, 0), POISSON, 0, **options)
    assert_close(weighed.intercept, repeated.intercept, 2e-3)


def test_weights_that_add_up_to_one_are_refused():
    with pytest.raises(ValueError, match="weights add up to 1, and a covariance needs 2"):
        epca.fit(COUNTS, POISSON, 1, weights=np.full(len(COUNTS), 1 / len(COUNTS)))


@dataclasses.dataclass
class Own:
    curve: float
    bounds: tuple = (0, np.inf)

    def variance(self, mean):
        return mean + self.curve * mean**2


@pytest.mark.parametrize(
    ("own", "family"),
    [
        (Own(0), POISSON),
        pytest.param(Own(1 / 4), families.NegativeBinomial(4), marks=pytest.mark.slow),
        pytest.param(Own(-1 / 12, (0, 12)), families.Binomial(12), marks=pytest.mark.slow),
    ],
)
def test_a_family_with_only_a_variance_fits_as_the_built_in_one(own, family):
    rates = 12 / (1 + np.exp(1 - _logs))
    counts = np.asarray(family.sample(jax.random.key(0), rates.astype("f4")))
    found, expected = (glm.fit(counts, each, 2)[0] for each in (own, family))
    assert_close(glm.denoise(found, counts), glm.denoise(expected, counts), 0.02)
    assert found.family == own


@pytest.mark.parametrize("method", [tca, glm])
def test_bold_steps_of_adam_leave_a_valid_model_and_small_ones_improve_it(method):
    if method is tca:
        model, data = with_nuisance(random_model(SHIFTS, np.float32), junk=0.01), IMAGES
    else:
        model, data = glm.fit(COUNTS[:100], families.NegativeBinomial(5), 0)[0], COUNTS[100:]
    params, rebuild = jcomp.unconstrained(model)
    assert_close(method.log_prob(rebuild(params), data), method.log_prob(model, data), 1e-5)
    slope = jax.jit(jax.value_and_grad(lambda p: -method.log_prob(rebuild(p), data).mean()))

    def losses(rate):
        optimizer, now = optax.adam(rate), params
        state = optimizer.init(params)
        for _ in range(10):
            loss, gradient = slope(now)
            updates, state = optimizer.update(gradient, state)
            now = optax.apply_updates(now, updates)
            yield loss

    assert_finite(list(losses(1.0)))
    assert (np.diff(list(losses(0.01))) < 0).all()


@pytest.mark.parametrize("method", [tca, epca, glm])
def test_a_model_is_exported_with_an_open_number_of_samples(method):
    data = np.float32(IMAGES if method is tca else COUNTS)
    model = tca.init(data, SHIFTS, 2, method="paper") if method is tca else None
    model = model or method.fit(data, POISSON, 2)[0]
    shape = jax.export.symbolic_shape("n") + data.shape[1:]
    exported = jax.export.export(jax.jit(method.scores))(model, jax.ShapeDtypeStruct(shape, "f4"))
    restored, many = jax.export.deserialize(exported.serialize()), np.concatenate([data] * 3)
    assert_close(restored.call(model, many), np.tile(method.scores(model, data), (3, 1)), 1e-3)


@pytest.mark.parametrize("method", [tca, epca, glm])
def test_a_few_samples_more_compile_nothing(method, keep_programs):
    data, known = (np.tile(IMAGES, (4, 1, 1)), SHIFTS) if method is tca else (COUNTS, POISSON)
    method.denoise(method.fit(data[:193], known, 2)[0], data[:193])
    with compilations() as compiled:
        for count in 197, 200:
            method.denoise(method.fit(data[:count], known, 2)[0], data[:count])
    assert not compiled


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("method", [epca, glm])
def test_traced_counts_that_go_in_chunks_give_the_same_fit(method, monkeypatch):
    counts = np.float32(faulty_counts()[:197] if method is epca else COUNTS[:197])
    counts[5, 5] = np.nan
    monkeypatch.setattr("jcomp._data.samples._CHUNK_ENTRIES", 100 * counts.shape[1])

    def denoised(counts):
        options = {} if method is epca else {"steps": 5, "tol": 0}
        return method.denoise(
            method.fit(counts, POISSON, 2, size_factors="auto", **options)[0], counts
        )

    assert_close(jax.jit(denoised)(counts), denoised(counts), 1e-4)
