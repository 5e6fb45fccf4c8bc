import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.decomposition import FactorAnalysis

from jcomp import tca, transforms
from tests.common import assert_close, assert_finite, assert_repeated, compilations, tolerance
from tests.tca.cases import SHAPE, SHIFTS, found_offsets, jittered, random_model

IMAGES, OFFSETS, CLEAN = jittered()


def test_default_fit_aligns_denoises_and_is_centred():
    model, info = tca.fit(IMAGES, SHIFTS, 2)
    np.testing.assert_array_equal(found_offsets(model, IMAGES), OFFSETS)
    assert np.mean((tca.denoise(model, IMAGES) - CLEAN) ** 2) < 0.3 * 0.1**2
    assert info.converged
    assert info.log_likelihood.shape == (200,)
    assert (info.backend, info.sensor_noise) == ("table", "pixel")
    assert info.log_likelihood[-1] == pytest.approx(
        float(tca.log_prob(model, IMAGES).mean()), rel=1e-4
    )


@pytest.mark.parametrize("prior_count", [0, 2])
def test_the_papers_objective_never_falls(prior_count, dtype):
    images, options = IMAGES.astype(dtype), {"method": "paper", "prior_count": prior_count}
    start = tca.init(images, SHIFTS, 2, method="paper")
    _, info = tca.fit(
        images, SHIFTS, 2, start=start, steps=60, tol=0, learn_prior=True, min_var=4e-3, **options
    )
    assert np.diff(info.objective).min() > -tolerance(dtype, 2e-3, 1e-10)
    assert info.objective[-1] > info.objective[0] + 1


@pytest.mark.slow
def test_unregularized_gaussian_steps_never_fall_with_interpolation_and_a_mask(x64):
    rotations, images = transforms.rotations(SHAPE, [-20, 0, 20], "zero"), IMAGES.astype(float)
    mask = jnp.asarray(np.random.default_rng(0).random(SHAPE) > 0.1)
    model, totals = random_model(rotations, float, mask=mask), []
    for _ in range(60):
        totals.append((stats := tca.e_step(model, images)).log_likelihood)
        model = tca.m_step(model, stats, regularization=0)
    assert np.diff(totals).min() > -1e-8
    assert totals[-1] > totals[0] + 100


def test_the_default_objective_settles_after_annealing():
    _, info = tca.fit(IMAGES, SHIFTS, 2, steps=60, tol=0)
    assert abs(np.diff(info.objective)[30:]).max() < 0.01
    assert info.objective[-1] == pytest.approx(float(info.objective[30]), abs=0.01)
    assert info.objective[30] > info.objective[5] + 10


@pytest.mark.parametrize("method", ["paper", "fast"])
def test_identity_reaches_the_likelihood_of_factor_analysis(method, x64):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12)) + rng.normal(size=(300, 12))
    peer = FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(x).score(x)
    if method == "paper":
        model, _ = tca.fit(x, transforms.identity((12,)), 2, steps=2000, tol=1e-11, method=method)
    else:  # the paper's start has no nuisances, and M-steps add none
        model = tca.init(x, transforms.identity((12,)), 2, method="paper")
        for _ in range(300):
            model = tca.m_step(model, tca.e_step(model, x), regularization=0)
    assert tca.log_prob(model, x).mean() == pytest.approx(peer, abs=1e-6)


@pytest.mark.parametrize(("method", "steps"), [("fast", 22), ("fast", 4), ("paper", 3)])
def test_fit_is_init_then_steps(method, steps):
    options = {"key": jax.random.key(3), "method": method, "steps": steps}
    model = tca.init(IMAGES, SHIFTS, 2, **options)
    for _ in range(steps):
        model = tca.m_step(model, tca.e_step(model, IMAGES), method=method)
    fitted, info = tca.fit(IMAGES, SHIFTS, 2, tol=0, restarts=1, **options)
    assert info.steps == steps
    assert_close(fitted.loadings, model.loadings, 1e-3)


def test_the_steps_and_three_more_passes_are_all_that_a_fit_reads():
    passes, heard = [], []

    def stream():
        passes.append(None)
        yield IMAGES

    _, info = tca.fit(stream, SHIFTS, 2, restarts=1, callback=heard.append)
    assert len(heard) == info.steps
    # One more call reads the shape, and the last model is measured.
    assert len(passes) == info.steps + 3 + 2


@pytest.mark.usefixtures("keep_programs")
def test_new_data_of_the_same_shape_is_not_recompiled():
    tca.fit(IMAGES, SHIFTS, 2, key=jax.random.key(0), min_var=1e-3, steps=9)
    with compilations() as compiled:
        tca.fit(
            jittered(1)[0],
            transforms.shifts(SHAPE, 1),
            2,
            key=jax.random.key(1),
            min_var=2e-3,
            steps=7,
        )
        assert not compiled
        jax.jit(lambda x: x + 1)(IMAGES)
        assert compiled


@pytest.mark.slow
def test_vmap_over_data_and_keys_equals_a_loop():
    stack, keys = np.stack([IMAGES, jittered(1)[0]]), jax.random.split(jax.random.key(0))
    stack[1, 0, 0, 0] = np.inf

    def fit(images, key):
        return tca.fit(images, SHIFTS, 2, key=key, steps=30, tol=1e-4)

    models, infos = jax.jit(jax.vmap(fit))(stack, keys)
    _, info = fit(stack[0], keys[0])
    assert infos.valid.tolist() == [True, False]
    assert infos.converged[0]
    assert_close(infos.objective[0], info.objective, 1e-3)
    assert_close(infos.restarts[0], info.restarts, 1e-3)
    first = jax.tree.map(lambda leaf: leaf[0], models)
    np.testing.assert_array_equal(found_offsets(first, IMAGES), OFFSETS)


def test_restarts_keep_the_most_likely():
    model, info = tca.fit(IMAGES, SHIFTS, 2, method="paper", steps=5, restarts=5)
    assert np.ptp(info.restarts) > 1
    assert tca.log_prob(model, IMAGES).mean() == pytest.approx(float(info.restarts.max()), rel=1e-4)


@pytest.mark.slow
def test_floor_is_absolute_and_the_prior_can_be_learned():
    keep = OFFSETS[:, 0] == 0
    model, _ = tca.fit(
        IMAGES, SHIFTS, 2, min_var=0.05, learn_prior=True, prior_count=0, weights=keep
    )
    assert min(model.latent_var.min(), model.noise_var.min()) == pytest.approx(0.05, rel=1e-4)
    shares = [(OFFSETS[keep] == offset).all(1).mean() for offset in np.asarray(SHIFTS.offsets)]
    np.testing.assert_allclose(np.exp(model.log_prior), shares, atol=1e-3)


def test_warm_start_goes_on_from_the_model():
    options = {"method": "paper", "tol": 0}
    half, _ = tca.fit(IMAGES, SHIFTS, 2, steps=4, **options)
    continued, _ = tca.fit(IMAGES, SHIFTS, 2, steps=4, start=half, **options)
    assert_close(continued.mean, tca.fit(IMAGES, SHIFTS, 2, steps=8, **options)[0].mean, 1e-4)


def test_callback_sees_every_step_and_each_can_be_resumed():
    seen, options = [], {"steps": 4, "tol": 0}
    model, info = tca.fit(IMAGES, SHIFTS, 2, callback=seen.append, **options)
    assert [(p.restart, p.step) for p in seen] == [(r, s) for r in (0, 1) for s in (1, 2, 3, 4)]
    for progress in seen[1], seen[3], seen[6]:
        resumed = tca.fit(IMAGES, SHIFTS, 2, resume=progress, **options)
        assert_repeated(resumed, (model, info))
    with pytest.raises(ValueError, match="other images"):
        tca.fit(2 * IMAGES, SHIFTS, 2, resume=seen[1], **options)


@pytest.mark.slow
def test_large_cyclic_sets_run_by_fft_and_centre_the_object():
    rng, shape = np.random.default_rng(0), (24, 25)
    blob = np.zeros(shape)
    blob[9:15, 10:15] = rng.uniform(0.5, 1.5, (6, 5))
    offsets = rng.integers(-12, 12, (80, 2))
    images = np.stack([np.roll(blob, o, (0, 1)) for o in offsets]) + rng.normal(
        0, 0.3, (80, *shape)
    )
    model, info = tca.fit(images, transforms.shifts(shape, None, "wrap"), 1)
    assert (info.backend, info.sensor_noise, model.noise_var.shape) == ("fft", "scalar", ())
    errors = (found_offsets(model, images) - offsets + 12) % shape - 12
    assert (errors == errors[0]).all()
    assert np.abs(errors[0]).max() <= 1

    # Images that are nearly aligned stay where they are, wherever the object is.
    near = np.stack([np.roll(blob, o % 3 - 1 + 7, (0, 1)) for o in offsets])
    near += rng.normal(0, 0.3, near.shape)
    model, _ = tca.fit(near, transforms.shifts(shape, None, "wrap"), 1)
    np.testing.assert_array_equal(found_offsets(model, near), offsets % 3 - 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.round(25 * x + 128).clip(0, 255).astype(np.uint8),
        lambda x: 1e-14 * x,
        lambda x: 1e4 * x,
        lambda x: x + 1e4,
    ],
    ids=["uint8", "small", "large", "offset"],
)
def test_alignment_does_not_depend_on_units(change):
    model, info = tca.fit(change(IMAGES), SHIFTS, 2)
    assert info.converged
    np.testing.assert_array_equal(found_offsets(model, change(IMAGES)), OFFSETS)


def changed(index, value):
    images = IMAGES.copy()
    images[index] = value
    return images


@pytest.mark.parametrize("options", [{}, {"method": "paper"}, {"regularization": 0}], ids=str)
@pytest.mark.parametrize(
    "images",
    [
        changed(np.s_[:, :3], 1),
        changed(np.s_[:5], 0),
        changed(np.s_[:], 0),
        changed(np.s_[:], 1e4 / 3),
        changed(np.s_[:], IMAGES[0]),
        changed(np.s_[0, 3, 3], 1e9),
        changed(np.s_[0], 1e6 * IMAGES[0]),
        IMAGES[:1],
        changed(np.s_[3], np.nan),
    ],
    ids=[
        "constant pixels",
        "some blank",
        "blank",
        "flat",
        "identical",
        "hot",
        "outlier",
        "one",
        "no pixels",
    ],
)
def test_degenerate_images_give_finite_results(images, options):
    model, info = tca.fit(images, SHIFTS, 2, **options)
    assert_finite((model, info, tca.match(model, images), tca.align(model, images)))


def test_a_product_with_two_kinds_of_offset_reports_their_sum():
    still = transforms.affine(SHIFTS.shape, np.eye(2)[None])
    poses, images = transforms.product(still, SHIFTS), jittered()[0]
    match = tca.match(tca.fit(images, poses, 0, restarts=1)[0], images)
    assert len(np.unique(match.index)) > 3
    np.testing.assert_array_equal(match.offsets, SHIFTS.offsets[match.index])


def test_mask_hides_dead_pixels():
    mask = np.ones(SHAPE, bool)
    mask[3:5, 3:5] = False
    images = changed(np.s_[:, ~mask], np.nan)
    model, _ = tca.fit(images, SHIFTS, 2, mask=mask)
    np.testing.assert_array_equal(found_offsets(model, images), OFFSETS)
    assert np.abs(tca.denoise(model, images) - CLEAN)[:, ~mask].mean() < 0.1
    assert_finite(tca.align(model, images))


BIG = transforms.shifts((200, 200), None, "wrap")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": changed((7, 1, 2), np.inf)}, r"Image 7 holds infinity at pixel \(1, 2\)"),
        ({"images": IMAGES * np.nan}, "Every pixel is NaN"),
        ({"images": IMAGES * 1e-20}, "underflow float32: rescale"),
        ({"images": changed((9, 0, 0), np.inf), "batch_size": 4}, "Image 9 holds infinity"),
        ({"images": IMAGES[:, :7]}, r"must have shape \(n, 8, 8\), not \(60, 7, 8\)"),
        ({"images": IMAGES[0]}, r"image\[None\]"),
        ({"images": IMAGES[:0]}, "no samples"),
        ({"images": IMAGES * 1j}, "real numbers"),
        ({"images": IMAGES * 1e30}, "overflow"),
        ({"images": iter([IMAGES])}, "fresh iterator"),
        ({"transforms": 2}, "a set from jcomp.transforms"),
        ({"rank": 1.5}, "rank must be a whole number"),
        ({"rank": 101}, "only 100 pixels"),
        ({"steps": 0}, "steps must be"),
        ({"method": "slow"}, "method must be one of"),
        ({"min_var": -1.0}, "min_var must be"),
        ({"method": "paper", "regularization": 1}, "unregularized"),
        ({"method": "paper", "transforms": transforms.rotations(SHAPE, [30])}, "method='fast'"),
        ({"backend": "fft", "transforms": transforms.flips(SHAPE, 0)}, "backend='fft' needs"),
        ({"refine": True, "sensor_noise": "pixel"}, "refine needs scalar"),
        ({"refine": True, "transforms": transforms.warps(SHAPE, np.zeros((1, 8, 8, 2)))}, "affine"),
        ({"knots": 1}, "knots must be a whole number of at least 2"),
        ({"knots": (3, 3, 3)}, r"knots must be one count, or have shape \(2,\)"),
        ({"background": True, "method": "paper"}, "no background"),
        ({"rank": None, "images": IMAGES[:1]}, "too few images to hold some out"),
        ({"clusters": "many"}, "clusters must be"),
        ({"mask": np.ones(3)}, "mask must have"),
        ({"weights": np.ones(3)}, "60 samples but 3 weights"),
        ({"images": jnp.zeros((2, 200, 200)), "transforms": BIG, "backend": "table"}, "GiB.*FFT"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        tca.fit(**{"images": IMAGES, "transforms": SHIFTS, "rank": 2} | arguments)
