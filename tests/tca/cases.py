"""Models and images with known answers."""

import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from jcomp import tca, transforms


def random_model(members, dtype, rank=2, scalar_noise=False, seed=0, **fields):
    rng = np.random.default_rng(seed)
    params = {
        "mean": 3 + rng.normal(size=members.latent_shape),
        "loadings": rng.normal(0, 0.7, (rank, *members.latent_shape)),
        "latent_var": rng.uniform(0.5, 2, members.latent_shape),
        "noise_var": rng.uniform(0.5, 2, () if scalar_noise else members.shape),
        "log_prior": np.log(rng.dirichlet(np.full(len(members), 5))),
        "center": 2.5,
        "scale": 1.7,
    }
    params = {name: jnp.asarray(value, dtype) for name, value in params.items()}
    return tca.Model(**params, transforms=members, **fields)


def with_nuisance(model, tail=6.0, dof=7.0, junk=1e-20):
    """Give a model a gain, a level, a noise scale, tails and a background."""
    fields = {"brightness": [[0.3, 0.0], [-0.4, 0.8]], "dof": dof, "tail": tail, "junk": junk}
    fields = {name: jnp.asarray(value, model.mean.dtype) for name, value in fields.items()}
    pattern = np.random.default_rng(7).normal(0, 0.3, model.transforms.shape)
    return model.replace(
        nuisance=tca.Nuisance(**fields), background=jnp.asarray(pattern, model.mean.dtype)
    )


SHAPE = (8, 8)
SHIFTS = transforms.shifts(SHAPE, 1)


def jittered(seed=0, n=60, noise=0.1):
    """Return noisy crops of a varying texture, their offsets, and the crops without noise."""
    rng = np.random.default_rng(seed)
    mean, *loadings = rng.normal(size=(3, 10, 10))
    latent = mean + 0.3 * np.einsum("nk,kij->nij", rng.normal(size=(n, 2)), loadings)
    offsets = rng.integers(-1, 2, (n, 2))
    clean = np.stack(
        [z[1 - a : 9 - a, 1 - b : 9 - b] for z, (a, b) in zip(latent, offsets, strict=True)]
    )
    return (clean + rng.normal(0, noise, clean.shape)).astype(np.float32), offsets, clean


def found_offsets(model, images):
    return np.asarray(model.transforms.offsets)[np.asarray(tca.match(model, images).index)]


def scene(shape, seed=0, smoothness=1.5):
    """Return a smooth random image of deviation 1, that is periodic."""
    field = np.random.default_rng(seed).normal(size=shape)
    field = ndimage.gaussian_filter(field, smoothness, mode="wrap")
    return field / field.std()


def filmed(latents, offsets, size, noise, seed=0):
    """Shift periodic images exactly, keep the middle of each, and add noise."""
    latents = np.broadcast_to(latents, (len(offsets), *latents.shape[-offsets.shape[1] :]))
    middle = tuple(slice((m - size) // 2, (m + size) // 2) for m in latents.shape[1:])
    moved = np.stack(
        [
            np.fft.ifftn(ndimage.fourier_shift(np.fft.fftn(latent), offset)).real[middle]
            for latent, offset in zip(latents, offsets, strict=True)
        ]
    )
    return (moved + np.random.default_rng(seed + 99).normal(0, noise, moved.shape)).astype("f4")


def share_right(found, offsets):
    """Return the share of offsets that are exact, up to a common one."""
    return np.unique(found - offsets, axis=0, return_counts=True)[1].max() / len(offsets)
