"""Sets of any linear operator: against their matrices, and in fits with known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import jcomp
from jcomp import families, glm, tca, transforms
from tests.common import assert_close, assert_matches_differences, tolerance
from tests.tca.cases import random_model, scene, share_right

SHAPE = (16, 16)
SQUARES = np.add.outer(*[(2 * np.pi * np.fft.fftfreq(16)) ** 2] * 2)


def blur(image, width):
    gains = jnp.exp(-SQUARES.astype(image.dtype) * width**2 / 2)
    return jnp.fft.ifft2(jnp.fft.fft2(image) * gains).real


def sharpen(image, amount):
    return image + amount * (image - blur(image, 1.0))


def smear(image, params):
    return params["gain"] * (image + jnp.roll(image, params["lag"], -1)) / 2


def smears(shape=SHAPE, gain=1.0):
    return transforms.from_function(smear, {"gain": [gain] * 3, "lag": [0, 1, 3]}, shape)


def smear_matrices(shape, gain=1.0):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    both = [units + np.roll(units, lag, -1) for lag in (0, 1, 3)]
    return gain * np.reshape(both, (3, len(units), -1)).swapaxes(1, 2) / 2


def test_apply_and_adjoint_are_those_of_the_matrices(dtype):
    rng, matrices = np.random.default_rng(0), smear_matrices((4, 5), 3.0)
    latent, images = (rng.normal(size=size).astype(dtype) for size in [(4, 5), (3, 4, 5)])
    members = smears((4, 5), 3.0)
    expected = (matrices @ latent.ravel()).reshape(3, 4, 5)
    assert_close(members.apply(latent), expected, tolerance(dtype))
    back = np.einsum("lpm,lp->m", matrices, images.reshape(3, -1)).reshape(4, 5)
    assert_close(members.adjoint(images), back, tolerance(dtype))


@pytest.mark.parametrize("gain", [1.0, -3.0])
def test_the_likelihood_is_the_dense_gaussian(gain, dtype):
    model = random_model(smears((4, 5), gain), dtype)
    model = model.replace(latent_var=jnp.full((4, 5), 0.6, dtype))
    images = np.random.default_rng(1).normal(3, 1.5, (6, 4, 5)).astype(dtype)
    mean, loadings = np.array(model.mean).ravel(), np.array(model.loadings).reshape(2, -1).T
    noise, each = np.diag(0.6 + np.ravel(model.noise_var)), []
    for gamma in smear_matrices((4, 5), gain):
        law = multivariate_normal(gamma @ mean, gamma @ loadings @ loadings.T @ gamma.T + noise)
        each.append(law.logpdf(images.reshape(6, -1)))
    assert_close(tca.posterior(model, images).log_likelihoods, np.transpose(each), tolerance(dtype))
    expected = logsumexp(each + np.asarray(model.log_prior)[:, None], 0)
    assert_close(tca.log_prob(model, images), expected, tolerance(dtype))


def drawn(members, n=120, noise=0.1, rank=0, level=5.0):
    rng = np.random.default_rng(0)
    mean, loading = (scene(members.latent_shape, seed, 1.0) for seed in (0, 1))
    index, factors = rng.integers(len(members), size=n), rank * rng.normal(0, 0.4, n)
    clean = np.asarray(
        jax.vmap(members.apply)(level + mean + factors[:, None, None] * loading, index)
    )
    return clean + rng.normal(0, noise, clean.shape).astype("f4"), clean, index, level + mean


@pytest.mark.parametrize("gain", [10.0, -1.0])
def test_tca_undoes_an_operator_of_any_gain(gain):
    members = smears(gain=gain)
    images, clean, index, mean = drawn(members, noise=0.1 * abs(gain), rank=1)
    model, info = tca.fit(images, members, 1)
    found = tca.match(model, images)
    assert not info.warnings
    np.testing.assert_array_equal(found.params["lag"], members.params["lag"][index])
    assert np.std(tca.denoise(model, images) - clean) < 0.03 * abs(gain)
    assert abs(model.mean - mean).mean() < 0.06
    assert abs(tca.align(model, images).mean(0) - mean).mean() < 0.06


def test_tca_takes_a_sharpening_before_shifts():
    sharpened = transforms.from_function(sharpen, [0.0, 1.0, 3.0], SHAPE)
    members = transforms.product(sharpened, transforms.shifts(SHAPE, 2, "wrap"))
    images, clean, index, _ = drawn(members, noise=0.2)
    model, _ = tca.fit(images, members, 0)
    found = tca.match(model, images)
    np.testing.assert_array_equal(found.params, members.params[index])
    assert share_right(found.offsets, members.offsets[index]) == 1
    assert np.std(tca.denoise(model, images) - clean) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("widths", [[0.0, 1.0, 2.0], [0.8, 1.2, 1.6, 2.0]], ids=str)
def test_blurs_are_told_apart(widths):
    blurs = transforms.from_function(blur, widths, SHAPE)
    members = transforms.product(blurs, transforms.shifts(SHAPE, 1, "wrap"))
    images, _, index, _ = drawn(members, noise=0.05)
    model, _ = tca.fit(images, members, 0)
    np.testing.assert_array_equal(tca.match(model, images).params, members.params[index])


@pytest.mark.slow
def test_refining_finds_params_and_shifts_between_the_members():
    rng, texture = np.random.default_rng(0), scene(SHAPE, 0, 1.0)
    widths, offsets = rng.uniform(0.3, 1.7, 100), rng.uniform(-1.5, 1.5, (100, 2))
    spectra = [ndimage.fourier_shift(np.fft.fft2(texture), offset) for offset in offsets]
    clean = np.fft.ifft2(spectra * np.exp(-SQUARES * widths[:, None, None] ** 2 / 2)).real
    images = (clean + rng.normal(0, 0.02, clean.shape)).astype("f4")
    blurs = transforms.from_function(blur, [0.3, 1.0, 1.7], SHAPE)
    members = transforms.product(blurs, transforms.shifts(SHAPE, 2, "wrap"))
    model, _ = tca.fit(images, members, 0, refine=True)
    found = tca.match(model, images)
    assert np.std(found.offsets - offsets, 0).max() < 0.03
    assert np.std(found.params**2 - widths**2) < 0.08  # a blur of the mean would add to them all
    assert np.std(tca.denoise(model, images) - clean) < 0.01


def test_gradients_reach_the_params(x64):
    images = np.random.default_rng(1).normal(3, 1.5, (5, *SHAPE))
    model = random_model(transforms.from_function(sharpen, [0.0, 1.0], SHAPE), np.float64)

    def likelihood(point):
        members = transforms.from_function(sharpen, point["amounts"], SHAPE)
        return tca.log_prob(model.replace(transforms=members), images).sum()

    assert_matches_differences(likelihood, {"amounts": np.array([0.3, 0.5])})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["tca", "glm"])
@pytest.mark.long
def test_gradients_reach_the_params_through_a_fit(method, x64):
    shape, rng = (6, 6), np.random.default_rng(0)
    rates = np.asarray(
        smears(shape).apply(20 * np.exp(scene(shape, 0, 0.7)), rng.integers(3, size=60))
    )
    counts = rng.poisson(rates).astype(float)

    def loss(point):
        members = transforms.from_function(smear, point | {"lag": [0, 1, 3]}, shape)
        if method == "tca":
            return tca.fit(counts, members, 0, steps=30, tol=0, restarts=1)[0].mean.var()
        return glm.fit(counts, families.Poisson(), 0, transforms=members, steps=10)[
            0
        ].intercept.mean()

    assert_matches_differences(loss, {"gain": np.array([1.0, 1.1, 0.9])}, tol=1e-2)


def test_glm_takes_a_function_and_refuses_a_signed_one():
    members = transforms.product(smears(gain=3.0), transforms.shifts(SHAPE, 1, "wrap"))
    rng = np.random.default_rng(0)
    index = rng.integers(len(members), size=200)
    rates = np.asarray(members.apply(np.exp(scene(SHAPE, 0, 1.0)), index))
    model, _ = glm.fit(counts := rng.poisson(rates), families.Poisson(), 0, transforms=members)
    found = glm.match(model, counts)
    np.testing.assert_array_equal(found.params["lag"], members.params["lag"][index])
    assert np.std(glm.denoise(model, counts) - rates) < 0.15 * np.std(counts - rates)
    signed = transforms.from_function(sharpen, [0.0, 1.0], SHAPE)
    with pytest.raises(ValueError, match="rate cannot be negative"):
        glm.fit(counts, families.Poisson(), 0, transforms=signed)


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (lambda image, amount: image + amount, r"params\[1\] it turns an image of zeros"),
        (lambda image, amount: abs(image), "weighted sum"),
        (lambda image, amount: jnp.tanh(image / 100), "weighted sum"),
        (lambda image, amount: image / amount, "NaN or infinity"),
        (lambda image, amount: image[1:], "must return a real array of shape"),
        (lambda image, amount: ndimage.shift(image, 1), "JAX can trace"),
    ],
)
def test_a_function_that_is_not_linear_is_refused(apply, cause):
    with pytest.raises(ValueError, match=cause):
        transforms.from_function(apply, [0.0, 1.0], (4, 4))


def test_a_set_of_known_params_is_checked_under_jit_too():
    def use(apply, image):
        return transforms.from_function(apply, [1.0, 2.0], (3,)).apply(image)

    use = jax.jit(use, static_argnums=0)
    assert use(jnp.multiply, jnp.ones(3)).tolist() == [[1, 1, 1], [2, 2, 2]]
    with pytest.raises(ValueError, match="weighted sum"):
        use(jnp.power, jnp.ones(3))


def test_a_saved_model_takes_its_functions_again(tmp_path):
    parts = smears(), transforms.from_function(sharpen, [0.0, 1.0], SHAPE)
    members = transforms.product(*parts, transforms.shifts(SHAPE, 1, "wrap"))
    model, images = random_model(members, np.float32, scalar_noise=True), drawn(members, 4)[0]
    jcomp.save(path := tmp_path / "model.npz", model)
    loaded = jcomp.load(path, apply=[sharpen, smear])
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    np.testing.assert_array_equal(tca.log_prob(loaded, images), tca.log_prob(model, images))
    with pytest.raises(ValueError, match="function is missing"):
        jcomp.load(path)
    with pytest.raises(ValueError, match="not the one that it was fitted with"):
        jcomp.load(path, apply=[blur, smear])


def test_slices_interpolate_the_volume(dtype):
    rotations = Rotation.random(5, rng=np.random.default_rng(0)).as_matrix()
    members = transforms.slices((6, 9), rotations, spacing=1.5)
    volume = np.random.default_rng(1).normal(size=members.latent_shape).astype(dtype)
    plane = np.stack([np.zeros((6, 9)), *np.indices((6, 9))]) - np.reshape([0, 2.5, 4], (3, 1, 1))
    places = np.einsum("lij,jrc->ilrc", rotations, plane) / 1.5 + (len(volume) - 1) / 2
    assert_close(members.apply(volume), ndimage.map_coordinates(volume, places, order=1), 1e-5)


def test_a_count_of_slices_covers_every_orientation():
    spread = Rotation.from_matrix(transforms.slices((8, 8), 2000).rotations).as_quat()
    random = Rotation.random(4000, rng=np.random.default_rng(0)).as_quat()
    gaps = [np.arccos(abs(random[:2000] @ each.T).max(1)).max() for each in (spread, random[2000:])]
    assert gaps[0] < 0.8 * gaps[1]


@pytest.mark.slow
@pytest.mark.heavy
@pytest.mark.long
def test_glm_finds_an_intensity_behind_a_mask_and_changing_flux(tmp_path):
    rng, shape = np.random.default_rng(0), (16, 16)
    atoms, plane = rng.normal(0, 0.22, (12, 3)), np.indices(shape).reshape(2, -1).T - 7.5

    def patterns(rotations):
        phases = np.einsum("ai,nij,pj->npa", atoms, rotations[:, :, 1:], plane)
        return (abs(np.exp(1j * phases).sum(2)) ** 2 / 30).reshape(-1, *shape)

    flux, mask = rng.gamma(6, 1 / 6, 1800), np.ones(shape, bool)
    mask[7:9, 7:9] = mask[:, 3] = False
    clean = flux[:, None, None] * patterns(Rotation.random(1800, rng=rng).as_matrix())
    counts = rng.poisson(clean)
    members = transforms.slices(shape, 4000, spacing=1)
    model, _ = glm.fit(counts[:1500], families.Poisson(), 0, transforms=members, mask=mask)
    jcomp.save(tmp_path / "model.npz", model)
    model, new, clean = jcomp.load(tmp_path / "model.npz"), counts[1500:], clean[1500:, mask]

    # Bayes' rule with the true intensity, at the same rotations, and with the true law of the flux.
    true, totals = patterns(np.asarray(members.rotations))[:, mask], new[:, mask].sum(1)[:, None]
    joint = new[:, mask] @ np.log(true).T - (6 + totals) * np.log(6 + true.sum(1))[None]
    amounts = np.exp(joint - logsumexp(joint, 1, keepdims=True)) * (6 + totals) / (6 + true.sum(1))
    error = np.mean((np.asarray(glm.denoise(model, new))[:, mask] - clean) ** 2)
    assert error < 1.25 * np.mean((amounts @ true - clean) ** 2)
    found = glm.match(model, new)
    assert np.corrcoef(found.sizes, flux[1500:])[0, 1] > 0.9
    np.testing.assert_array_equal(found.rotations, members.rotations[found.index])
