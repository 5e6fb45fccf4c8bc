"""What a model has learned of the pyramid: its positions, its shape and its lighting."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, Int

from jcomp import tca, transforms

from .scene import OBJECT, SHAPE, SIDE, Scenes, surface_normals


def positions(model: tca.Model, scenes: Scenes) -> tuple[float, Int[np.ndarray, " 2"]]:
    """Return the fraction of shifts that are found, up to one common offset, and that offset."""
    found = np.asarray(model.transforms.offsets)[np.asarray(tca.match(model, scenes.images).index)]
    offsets, counts = np.unique((found - scenes.offsets) % SIDE, axis=0, return_counts=True)
    return float(counts.max() / len(found)), offsets[counts.argmax()]


def centred(model: tca.Model, scenes: Scenes) -> tca.Model:
    """Roll the latent image, which cyclic shifts leave free, to put the pyramid in the middle."""
    offset = positions(model, scenes)[1]
    names = "mean", "loadings", "latent_var"
    return model.replace(**{k: np.roll(getattr(model, k), offset, (-2, -1)) for k in names})


def recovered_normals(model: tca.Model) -> Float[np.ndarray, "3 5 5"]:
    """Return the combinations of a centred model's loadings that are nearest to the normals."""
    loadings, normals = _on_object(model.loadings), surface_normals()
    mixing = np.linalg.lstsq(loadings, normals.reshape(3, -1).T)[0]
    return (loadings @ mixing).T.reshape(normals.shape)


def shape_error(model: tca.Model) -> float:
    """Return the largest angle, in degrees, between the normals' span and the loadings'."""
    normals = surface_normals().reshape(3, -1).T
    return float(np.degrees(scipy.linalg.subspace_angles(_on_object(model.loadings), normals)[0]))


def deviations(model: tca.Model) -> dict[str, float]:
    """Return a centred model's typical noise: latent, on and off the pyramid, and the sensor's."""
    inside = np.zeros(SHAPE, bool)
    inside[OBJECT] = True
    latent, sensor = np.asarray(model.latent_var), np.asarray(model.noise_var)
    variances = {"object": latent[inside], "clutter": latent[~inside], "sensor": sensor}
    return {name: float(np.sqrt(np.median(v))) for name, v in variances.items()}


@dataclass(frozen=True)
class Peaks:
    """Each image's two posterior modes: with the pyramid upright, and rotated by 180°.

    Attributes:
        weights: Their posterior probabilities.
        latents: Their latent images.
        lights: The lights that those imply.
    """

    weights: Float[np.ndarray, "n 2"]
    latents: Float[np.ndarray, "n 2 9 9"]
    lights: Float[np.ndarray, "n 2 3"]

    @classmethod
    def of(cls, model: tca.Model, images: Float[np.ndarray, "n 9 9"]) -> "Peaks":
        """Add 180° rotations to a centred model's shifts, and find the modes."""
        offsets = np.asarray(model.transforms.offsets)
        rotations = np.repeat([np.eye(2), -np.eye(2)], len(offsets), axis=0)
        both = transforms.affine(
            SHAPE, rotations, np.tile(offsets, (2, 1)), "wrap", interpolation="nearest"
        )
        uniform = np.full(len(both), -np.log(len(both)), np.float32)
        posterior = tca.posterior(model.replace(transforms=both, log_prior=uniform), images)
        weights = np.asarray(posterior.responsibilities).reshape(len(images), 2, -1)
        factors = np.asarray(posterior.factors).reshape(*weights.shape, -1)
        best = np.take_along_axis(factors, weights.argmax(2)[..., None, None], 2)[:, :, 0]
        latents = np.asarray(model.mean) + np.tensordot(best, np.asarray(model.loadings), 1)
        unshade = np.linalg.pinv(surface_normals().reshape(3, -1))
        return cls(weights.max(2), latents, latents[OBJECT].reshape(len(images), 2, -1) @ unshade)

    @property
    def separation(self) -> Float[np.ndarray, " n"]:
        """The angle between the two lights' compass directions, in degrees."""
        bearings = self.lights[..., 0] + 1j * self.lights[..., 1]
        return abs(np.angle(bearings[:, 0] * bearings[:, 1].conj(), deg=True))


def _on_object(images: Float[Array, "k 9 9"]) -> Float[np.ndarray, "25 k"]:
    return np.asarray(images, float)[OBJECT].reshape(len(images), -1).T
