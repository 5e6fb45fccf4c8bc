"""Images that each passed through a known filter, in coloured noise."""

import shutil
import subprocess

import jax
import jax.numpy as jnp
import mrcfile
import numpy as np
import pandas as pd
import pytest
import starfile
from scipy.fft import dctn, idctn
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import jcomp
from jcomp import tca, transforms
from jcomp.tca.smoothness import wiener
from tests.common import assert_close, assert_matches_differences, tolerance
from tests.tca import oracle
from tests.tca.cases import filmed, random_model, scene, share_right

MICROSCOPE = {"voltage": 300, "spherical_aberration": 2.7, "amplitude_contrast": 0.1}


def ctfs(n, seed=0, **more):
    rng = np.random.default_rng(seed)
    u, v = rng.uniform(8e3, 3e4, n) + rng.normal(0, 1e3, (2, n))
    angle = rng.uniform(0, 180, n)
    return tca.CTF(defocus_u=u, defocus_v=v, defocus_angle=angle, pixel_size=5, **MICROSCOPE | more)


def filtered(images, gains):
    return np.fft.ifft2(np.fft.fft2(images) * np.asarray(gains)).real


def radii(shape):
    return np.hypot(*np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij"))


@pytest.mark.parametrize("layout", ["table", "cyclic"])
def test_the_likelihood_is_the_dense_gaussian(layout, dtype):
    shape, rng = (5, 5), np.random.default_rng(1)
    members = transforms.rotations(shape, [-20, 5, 40, 90, 100], "zero")
    if layout == "cyclic":
        members = transforms.shifts(shape, None, "wrap").replace(layout=layout)
    rings = np.rint(5 * radii(shape)).astype(int)
    colour = np.array([4.0, 3.0, 0.7, 0.4])
    colour /= np.exp(np.log(colour[rings]).mean())
    model = random_model(
        members, dtype, scalar_noise=True, noise_spectrum=jnp.asarray(colour, dtype)
    )
    images, transfer = rng.normal(3, 1.5, (4, *shape)).astype(dtype), ctfs(4)

    def matrix(gains):
        return filtered(np.eye(25).reshape(25, *shape), gains[None]).reshape(25, 25)

    noise = matrix(colour[rings]) * float(model.latent_var.mean() + model.noise_var)
    mean, loadings = np.array(model.mean).ravel(), np.array(model.loadings).reshape(2, -1).T
    expected, factors = np.zeros((4, len(members))), np.zeros((4, len(members), 2))
    for i, h in enumerate(map(matrix, np.asarray(transfer(shape), float))):
        for k, gamma in enumerate(oracle.matrices(members)):
            columns, left = h @ gamma @ loadings, images[i].ravel() - 2.5 - h @ (gamma @ mean - 2.5)
            covariance = columns @ columns.T + noise
            expected[i, k] = multivariate_normal(cov=covariance).logpdf(left)
            factors[i, k] = columns.T @ np.linalg.solve(covariance, left)
    joint, tol = expected + np.asarray(model.log_prior)[None], tolerance(dtype, double=1e-6)
    posterior = tca.posterior(model, images, transfer=transfer)
    assert_close(posterior.log_likelihoods, expected, tol)
    assert_close(posterior.responsibilities, softmax(joint, 1), 10 * tol)
    assert_close(posterior.factors, factors, tol)
    assert_close(tca.log_prob(model, images, transfer=transfer), logsumexp(joint, 1), tol)
    found = tca.match(model, images, transfer=np.asarray(transfer(shape)))
    assert_close(found.factors, factors[np.arange(4), joint.argmax(1)], tol)


def coloured(shape, n, seed=0):
    power = 1 + 8 * np.exp(-((radii(shape) / 0.1) ** 2))
    return filtered(np.random.default_rng(seed).normal(size=(n, *shape)), power[None] ** 0.5), power


def test_a_fit_undoes_the_filters_and_learns_the_noise(tmp_path):
    shape, rng = (24, 24), np.random.default_rng(0)
    members, transfer = transforms.shifts(shape, 2, "wrap"), ctfs(300)
    index, mean = rng.integers(len(members), size=300), scene(shape, 0, 0.8)
    clean = filtered(members.apply(mean - mean.mean(), index), transfer(shape))
    noise, power = coloured(shape, 300)
    images = (clean + noise).astype("f4")
    model, info = tca.fit(images, members, 0, transfer=transfer)
    assert not info.warnings
    np.testing.assert_array_equal(info.survey.match.index, index)
    assert np.corrcoef(model.mean.ravel(), mean.ravel())[0, 1] > 0.95
    learned = model.noise_spectrum * (model.latent_var.mean() + model.noise_var)
    np.testing.assert_allclose(learned[2:12], power[0, 2:12], 0.15)
    jcomp.save(tmp_path / "model.npz", model)
    denoised = tca.denoise(jcomp.load(tmp_path / "model.npz"), images, transfer=transfer)
    assert np.std(denoised - clean) < 0.1 * noise.std()


@pytest.mark.slow
@pytest.mark.parametrize("refine", [False, True])
def test_a_scene_that_leaves_the_view_is_registered_under_changing_blur(refine):
    rng, shape = np.random.default_rng(0), (32, 32)
    offsets = rng.uniform(-3, 3, (60, 2)).round(3 * refine)
    gains = np.exp(-2 * (np.pi * radii(shape)[None] * rng.uniform(0.3, 1.5, (60, 1, 1))) ** 2)
    clean = filtered(10 + filmed(scene((64, 64), 0, 1.0), offsets, 32, 0), gains)
    images = (clean + rng.normal(0, 0.05, clean.shape)).astype("f4")
    options = {"transfer": gains, "refine": refine, "backend": "fft"}
    model, info = tca.fit(images, transforms.shifts(shape, 4), 0, **options)
    assert np.std(info.survey.match.offsets - offsets, 0).max() < 0.05
    assert np.std(tca.denoise(model, images, transfer=gains) - clean) < 0.025


@pytest.mark.slow
def test_classes_and_their_components_are_found_on_a_stream():
    shape, rng = (24, 24), np.random.default_rng(0)
    members, transfer = transforms.shifts(shape, 1, "wrap"), ctfs(400)
    classes, index = rng.integers(2, size=400), rng.integers(len(members), size=400)
    means, amounts = np.stack([scene(shape, seed, 0.8) for seed in range(3)]), rng.normal(size=400)
    latents = means[classes] + 0.5 * amounts[:, None, None] * means[2:]
    images = filtered(jax.vmap(members.apply)(latents, index), transfer(shape))
    images = (images + coloured(shape, 400)[0]).astype("f4")
    _, info = tca.fit(images, members, 1, clusters=2, transfer=transfer, batch_size=150, restarts=1)
    found = jax.device_get(info.survey.match)
    assert len(set(zip(found.cluster, classes, strict=True))) == 2
    for own in classes == 0, classes == 1:
        assert share_right(found.offsets[own], members.offsets[index[own]]) == 1
        assert abs(np.corrcoef(found.factors[own, 0], amounts[own])[0, 1]) > 0.95


@pytest.mark.slow
@pytest.mark.long
def test_a_gradient_reaches_the_defocus_through_a_fit(x64):
    shape, rng = (9, 9), np.random.default_rng(0)
    members, transfer = transforms.shifts(shape, 1, "wrap"), ctfs(40)
    images = filtered(
        members.apply(scene(shape, 0, 0.6), rng.integers(9, size=40)), transfer(shape)
    )
    images += rng.normal(0, 0.3, images.shape)

    def loss(point):
        options = {"transfer": transfer.replace(**point), "restarts": 1, "tol": 1e-13}
        return tca.fit(images, members, 0, **options)[0].mean.var()

    assert_matches_differences(
        loss, {"defocus_u": np.asarray(transfer.defocus_u)}, step=1e-4, tol=2e-2
    )


def test_what_cannot_go_with_a_transfer_function_is_refused():
    members, images = transforms.shifts((6, 6), 1), np.ones((3, 6, 6), "f4")
    with pytest.raises(ValueError, match="does not go with mask"):
        tca.fit(images, members, 0, transfer=ctfs(3), mask=np.eye(6) == 0)
    with pytest.raises(ValueError, match="3 samples but 2 transfer"):
        tca.fit(images, members, 0, transfer=ctfs(2))
    with pytest.raises(ValueError, match="must be real gains"):
        tca.fit(images, members, 0, transfer=images * 1j)
    with pytest.raises(ValueError, match="fitted without transfer"):
        tca.match(random_model(members, np.float32), images, transfer=ctfs(3))
    images[1, 2, 3] = np.nan
    with pytest.raises(ValueError, match="Image 1 holds NaN"):
        tca.fit(images, members, 0, transfer=ctfs(3))


@pytest.mark.skipif(not shutil.which("relion_project"), reason="needs RELION")
@pytest.mark.parametrize("flipped", [False, True])
def test_the_ctf_is_that_of_relion_project(flipped, tmp_path):
    volume = np.pad(np.random.default_rng(0).normal(size=(8, 8, 8)), 20).astype("f4")
    mrcfile.write(tmp_path / "map.mrc", volume, voxel_size=2)
    optics = {"OpticsGroup": 1, "ImagePixelSize": 2.0, "ImageSize": 48, "ImageDimensionality": 2}
    optics |= {"Voltage": 200.0, "SphericalAberration": 2.0, "AmplitudeContrast": 0.2}
    rows = {"DefocusU": [9e3, 2e4], "DefocusV": [6e3, 2.3e4], "DefocusAngle": [25.0, 110.0]}
    rows |= {"PhaseShift": [0.0, 70.0], "CtfBfactor": [0.0, 60.0], "CtfScalefactor": [1.0, 0.7]}
    rows |= dict.fromkeys(["AngleRot", "AngleTilt", "AnglePsi"], 0.0) | {"OpticsGroup": 1}
    tables = {"optics": pd.DataFrame([optics]), "particles": pd.DataFrame(rows)}
    starfile.write({k: v.add_prefix("rln") for k, v in tables.items()}, tmp_path / "in.star")

    def projected(name, flags=""):
        command = f"relion_project --i map.mrc --ang in.star --angpix 2 --o {name} {flags}"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
        return mrcfile.read(tmp_path / f"{name}.mrcs")

    plain, expected = projected("plain"), projected("ctf", "--ctf" + " --ctf_phase_flip" * flipped)
    transfer = jcomp.io.read(tmp_path / "ctf.star").transfer.replace(
        phase_flipped=np.full(2, flipped)
    )
    assert_close(filtered(plain, transfer((48, 48))), expected, 0.02)


def test_a_seed_is_rid_of_coloured_noise_and_keeps_its_signal():
    shape, rng = (48, 48), np.random.default_rng(0)
    radius = np.hypot(*np.indices(shape)) / 96
    colour = np.where(abs(radius - 0.2) < 0.06, 9.0, 0.2)
    signal = np.where(radius < 0.08, 5 * rng.normal(size=shape), 0)
    noisy = idctn(signal + np.sqrt(colour) * rng.normal(size=shape), norm="ortho").astype("f4")
    found = wiener(jnp.asarray(noisy.ravel()), jnp.asarray(colour.ravel(), "f4"), shape)
    left = dctn(np.reshape(found, shape), norm="ortho") - signal
    assert (left**2).sum() < 0.1 * colour.sum()  # a filter for white noise would leave half
