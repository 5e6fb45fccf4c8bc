"""Movies and spectra with a known motion. They share one shape, and so their programs."""

import numpy as np
from scipy import ndimage

N, SHAPE, SIDE = 40, (36, 44), 96
ROWS, COLUMNS = np.indices(SHAPE)


def texture(rng, width=1.8):
    scene = ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), width, mode="wrap")
    return scene / scene.std()


def filmed(scene, drift):
    """Move a periodic scene by exact Fourier shifts, and look at its middle."""
    spectrum, (top, left) = np.fft.fft2(scene), (SIDE - np.array(SHAPE)) // 2
    frames = np.fft.ifft2([ndimage.fourier_shift(spectrum, each) for each in drift]).real
    return frames[:, top : top + SHAPE[0], left : left + SHAPE[1]]


def movie(seed, reach=3.0, noise=0.2):
    rng = np.random.default_rng(seed)
    drift = rng.uniform(-reach, reach, (N, 2))
    return filmed(texture(rng), drift) + rng.normal(0, noise, (N, *SHAPE)), drift, rng


def spots(rng, count):
    places = rng.uniform(8, 28, (count, 2, 1, 1))
    return np.exp(-((ROWS - places[:, 0]) ** 2 + (COLUMNS - places[:, 1]) ** 2) / 10)


def blinking(seed, cells, width):
    """Return cells that are on or off, beside one faint spot in an empty field, and their drift."""
    rng = np.random.default_rng(seed)
    drift = rng.uniform(-3, 3, (N, 2))

    def spot(place, width):
        rows, columns = (place + drift).T[..., None, None]
        return np.exp(-((ROWS - rows) ** 2 + (COLUMNS - columns) ** 2) / (2 * width**2))

    frames = spot([18, 12], 2) + rng.normal(0, 0.03, (N, *SHAPE))
    for _ in range(cells):
        on = rng.random((N, 1, 1)) < rng.uniform(0.1, 0.9)
        frames += 3 * on * spot(rng.uniform(10, np.subtract(SHAPE, 10)), width)
    return frames, drift


def errors(offsets, drift):
    """Return them without the shift that is common to all frames."""
    found = np.asarray(offsets) - drift
    return found - np.median(found, 0)


PEAKS = np.array([150, 420, 700, 950, 1250, 1480])
HEIGHTS = np.array([40, 1, 70, 55, 1.5, 30])


def spectra(rng, moves):
    """Return Lorentzian peaks of uneven heights, each moved by its own amount."""
    heights = HEIGHTS * rng.lognormal(0, 0.25, moves.shape)
    lines = 1 / (1 + ((np.arange(1600) - (PEAKS + moves)[..., None]) / 4) ** 2)
    return (heights[..., None] * lines).sum(1) + rng.normal(0, 0.03, (len(moves), 1600))


def peak_places(traces):
    return np.stack([traces[:, at - 70 : at + 70].argmax(1) - 70 for at in PEAKS], 1)
