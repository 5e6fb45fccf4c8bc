"""A small model of every kind, and what each says about the same samples.

When the format changes, `python -m tests.io.models` writes a folder of the `LATEST` kinds. Those of
released formats are never written again: format 1's is from commit 7c6b0a3, and
format 2's from 3709939.
"""

from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy import sparse

import jcomp
from jcomp import epca, families, glm, tca, transforms
from jcomp.io._schema import FORMAT

SHAPE = (5, 5)
METADATA = {"feature_names": ["α", "b"]}


def make_samples():
    rng = np.random.default_rng(0)
    ring = np.cos(np.hypot(*np.indices(SHAPE) - 2) * 2)
    return rng.binomial(12, 0.5 + rng.uniform(-0.4, 0.4, (40, 1, 1)) * ring).astype(np.float32)


def fit_epca(family, samples, **options):
    return epca.fit(samples, family, 2, **options)[0]


def fit_tca(poses, samples, **options):
    return tca.fit(samples, poses(), 1, **{"steps": 3, "restarts": 1} | options)[0]


def fit_classifier(samples):
    labels = np.where(samples[:, 2, 2] > 6, "bright", "dark")
    return tca.fit_classifier(samples, labels, shifts(), 1, steps=3, restarts=1)[0]


def interrupted(samples):
    seen = []
    fit_tca(shifts, samples, restarts=2, callback=seen.append)
    return seen[-2]


def fit_glm(family, samples, **options):
    return glm.fit(samples, family, 1, steps=3, tol=0, **options)[0]


def interrupted_glm(samples):
    seen = []
    fit_glm(families.NegativeBinomial(), samples, callback=seen.append)
    return seen[0]


def shifts():
    return transforms.shifts(SHAPE, 1)


def turns_and_shifts():
    return transforms.product(transforms.rotations(SHAPE, [0, 30]), shifts())


def particles():
    return transforms.product(transforms.rotations(SHAPE, range(0, 360, 72)), shifts())


def warps():
    return transforms.warps(SHAPE, np.random.default_rng(1).uniform(-0.5, 0.5, (2, *SHAPE, 2)))


def matrices():
    return transforms.from_matrices([sparse.eye_array(25), sparse.eye_array(25, k=1)], SHAPE)


def echo(image, strength):
    return image + strength * jnp.roll(image, 2, 0)


def echoes():
    return transforms.product(transforms.from_function(echo, [-0.5, 0.5], SHAPE), shifts())


def ctf(count):
    defocus, optics = np.full(count, 1e4), {"spherical_aberration": 2.7, "amplitude_contrast": 0.1}
    return tca.CTF(defocus_u=defocus, defocus_v=defocus, pixel_size=5, voltage=300, **optics)


MASK = np.arange(25).reshape(SHAPE) > 0
KINDS = {
    "poisson": partial(fit_epca, families.Poisson(), size_factors="auto", mask=MASK),
    "binomial": partial(fit_epca, families.Binomial(12)),
    "negative_binomial": partial(fit_epca, families.NegativeBinomial(50)),
    "gaussian": partial(fit_epca, families.Gaussian(np.linspace(2, 3, 25).reshape(SHAPE))),
    "gamma": partial(fit_epca, families.Gamma(15)),
    "sized": partial(fit_epca, families.Poisson(), size_factors=np.linspace(9, 11, 40)),
    "steerable": lambda samples: epca.fit_steerable(samples, families.Binomial(12), 2)[0],
    "table": partial(fit_tca, shifts, mask=MASK),
    "fft": partial(fit_tca, lambda: transforms.shifts(SHAPE, None, "wrap"), backend="fft"),
    "product": partial(fit_tca, turns_and_shifts, sensor_noise="scalar", learn_prior=True),
    "warps": partial(fit_tca, warps),
    "matrices": partial(fit_tca, matrices),
    "mixture": partial(fit_tca, shifts, clusters=2),
    "classifier": fit_classifier,
    "progress": interrupted,
}
ADDED = {  # kinds that format 1 cannot hold
    "mended": lambda samples: fit_epca(families.Binomial(12), samples).replace(
        inflation=np.linspace(1, 2, 25, dtype=np.float32).reshape(SHAPE), outlier_limit=2.0
    ),
    "refined": partial(fit_tca, shifts, background=True, knots=2),
    "bank": partial(fit_tca, particles, backend="bank"),
    "glm": partial(fit_glm, families.Binomial(12), covariates=np.arange(40) % 2, mask=MASK),
    "glm_posed": lambda x: fit_glm(families.Poisson(), x, transforms=shifts(), clusters=2),
    "glm_progress": interrupted_glm,
}
FOURTH = {  # kinds that format 3 cannot hold
    "slices": lambda x: fit_glm(families.Poisson(), x, transforms=transforms.slices(SHAPE, 12)),
    "function": partial(fit_tca, echoes),
    "filtered": lambda x: fit_tca(shifts, x, transfer=ctf(len(x))),
}
LATEST = {"glm_posed": ADDED["glm_posed"]}  # which now has a ceiling


def outputs(model, samples):
    """Return results that between them depend on all of a model's parameters."""
    if isinstance(model, glm.Model):
        given = {"covariates": np.arange(4) % 2} if model.levels else {}
        uses = glm.scores, glm.log_prob, glm.denoise
        return {use.__name__: use(model, samples[:4], **given) for use in uses}
    if isinstance(model, glm.Progress) and isinstance(model.model, glm.Model):
        return {"resumed": fit_glm(families.NegativeBinomial(), samples, resume=model).intercept}
    if isinstance(model, tca.Progress):
        return {"resumed": fit_tca(shifts, samples, restarts=2, resume=model).mean}
    few = samples[:4]
    if isinstance(model, epca.Model):
        sizes = {"size_factors": np.arange(8, 12)} if model.size_factors == "given" else {}
        return {
            "covariance": epca.covariance(model),
            "scores": epca.scores(model, few, **sizes),
            "denoised": epca.denoise(model, few, **sizes),
        }
    if model.noise_spectrum is not None:
        uses = tca.log_prob, tca.denoise
        return {use.__name__: use(model, few, transfer=ctf(4)) for use in uses}
    best = tca.match(model, few)
    found = {
        "log_prob": tca.log_prob(model, few),
        "aligned": tca.align(model, few),
        "denoised": tca.denoise(model, few),
        **{name: getattr(best, name) for name in ("index", "probability", "cluster", "factors")},
    }
    if isinstance(model, tca.Classifier):
        found["bright"] = tca.predict(model, few) == "bright"
    return found


def folder_of(version):
    return Path(__file__).with_name(f"models_v{version}")


if __name__ == "__main__":
    folder, samples = folder_of(FORMAT), make_samples()
    folder.mkdir()
    expected = {"samples": samples}
    for kind, fit in LATEST.items():
        model = fit(samples)
        jcomp.save(folder / f"{kind}.npz", model, metadata=METADATA)
        expected |= {f"{kind}.{name}": value for name, value in outputs(model, samples).items()}
    np.savez_compressed(folder / "expected.npz", **expected)
