"""Simulated video frames of one face: a photograph, warped into expressions and lit anew.

The framing, the movements, the light and the noise are sized to match the Frey faces: in contrast,
in the variance between frames, and in the fraction of it that ten principal components hold.
Places and distances are (row, column), in the pixels of scikit-image's `astronaut`.
"""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
import skimage.color
import skimage.data
from jaxtyping import Float

SHAPE = 28, 20  # that of the Frey faces
_CENTRE, _PIXEL = (125.0, 224.0), 4.0  # of a frame, which runs from the forehead to the chin
_SUBPIXELS = 3  # along each side of a frame's pixel, which is their average
_NOISE = 0.015  # the sensor's standard deviation
_LIGHT = (
    0.03,
    0.05,
    0.08,
)  # standard deviations of the log brightness: overall, downward and sideways


class Warp(NamedTuple):
    """A smooth local warp: skin at `place` moves by `move`, fading as a Gaussian of this reach."""

    place: tuple[float, float]
    reach: tuple[float, float]
    move: tuple[float, float]


# Each action is shown at its extreme. A frame has its own amount of each, from −1 to 1.
_ACTIONS = {
    "smile": [Warp((140, 203), (11, 11), (-8, -4)), Warp((142, 243), (11, 11), (-8, 4))],
    "pout": [Warp((143, 205), (10, 11), (0, 6)), Warp((145, 241), (10, 11), (0, -6))],
    "jaw": [Warp((153, 222), (7, 18), (6, 0)), Warp((172, 222), (12, 26), (5, 0))],
    "upper lip": [Warp((136, 223), (7, 14), (-4, 0))],
    "left brow": [Warp((88, 202), (7, 14), (-5, 0))],
    "right brow": [Warp((92, 247), (7, 14), (-5, 0))],
    "frown": [Warp((92, 213), (8, 8), (3, 3)), Warp((94, 236), (8, 8), (3, -3))],
    "eyelids": [
        Warp((96, 203), (3.5, 10), (2.5, 0)),
        Warp((106, 203), (3.5, 10), (-2.5, 0)),
        Warp((98, 246), (3.5, 10), (2.5, 0)),
        Warp((108, 246), (3.5, 10), (-2.5, 0)),
    ],
    "gaze": [Warp((101, 203), (4, 6), (0, 4)), Warp((103, 246), (4, 6), (0, 4))],
    "turn": [Warp((124, 224), (45, 26), (0, 6))],
    "nod": [Warp((124, 224), (32, 36), (4, 0))],
    "tilt": [Warp((70, 224), (40, 80), (0, 4)), Warp((180, 224), (40, 80), (0, -4))],
    "sway": [Warp((124, 224), (120, 120), (0, 3))],
    "bob": [Warp((124, 224), (120, 120), (3, 0))],
}


def simulate_frames(n: int, rng: np.random.Generator) -> Float[np.ndarray, "n 28 20"]:
    """Draw frames in [0, 1], each with its own expression, light and noise."""
    amounts = rng.uniform(-1, 1, (n, len(_ACTIONS)))
    frames = _warped(amounts) * _lights(rng.normal(0, _LIGHT, (n, 3)))
    return (frames + rng.normal(0, _NOISE, frames.shape)).clip(0, 1)


def _warped(amounts: Float[np.ndarray, "n actions"]) -> Float[np.ndarray, "n 28 20"]:
    photograph = skimage.color.rgb2gray(skimage.data.astronaut())
    axes = [
        centre + _PIXEL / _SUBPIXELS * (np.arange(side * _SUBPIXELS) - (side * _SUBPIXELS - 1) / 2)
        for centre, side in zip(_CENTRE, SHAPE, strict=True)
    ]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    fields = np.array([sum(_field(warp, places) for warp in warps) for warps in _ACTIONS.values()])
    sources = (np.moveaxis(places - np.tensordot(each, fields, 1), -1, 0) for each in amounts)
    fine = np.array([scipy.ndimage.map_coordinates(photograph, at, order=1) for at in sources])
    return fine.reshape(-1, SHAPE[0], _SUBPIXELS, SHAPE[1], _SUBPIXELS).mean((2, 4))


def _field(warp: Warp, places: Float[np.ndarray, "h w 2"]) -> Float[np.ndarray, "h w 2"]:
    squared = (((places - warp.place) / warp.reach) ** 2).sum(-1, keepdims=True)
    return np.exp(-squared / 2) * warp.move


def _lights(logs: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 28 20"]:
    down, across = np.meshgrid(*(np.linspace(-1, 1, side) for side in SHAPE), indexing="ij")
    return np.exp(np.tensordot(logs, [np.ones(SHAPE), down, across], 1))
