"""Motion correction of a cell that bleaches and blinks: TCA against cross-correlation."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tifffile
import tyro
from matplotlib.figure import Figure
from scipy import ndimage
from skimage.registration import phase_cross_correlation
from sklearn.decomposition import PCA

from jcomp import tca, transforms

RANK, RADIUS = 2, 8


class Movie(NamedTuple):
    """Frames in units of the scene's deviation, and the truth about them."""

    frames: np.ndarray
    drift: np.ndarray
    spot: np.ndarray


def simulate(
    file: Path, noise: float, seed: int, n: int = 100, size: int = 128, reach: float = 6
) -> Movie:
    """Move the file's first frame along a random walk, by exact Fourier shifts."""
    rng, scene = np.random.default_rng(seed), tifffile.imread(file)[0].astype(float)
    if size > 128:
        scene = ndimage.zoom(scene, size / 128, order=3)
    scene /= scene.std()
    drift = np.cumsum(rng.normal(size=(n, 2)), axis=0)
    drift -= drift.mean(0)
    drift *= reach / abs(drift).max()
    rows, columns = np.indices(scene.shape) / (size / 128)
    blob = np.exp(-((rows - 80) ** 2 + (columns - 120) ** 2) / 18)
    blinks = (rng.random(n) < 0.3) * rng.uniform(2, 4, n)
    window = tuple(slice((m - size) // 2, (m + size) // 2) for m in scene.shape)
    spectra, frames = np.fft.fft2([scene, blob]), np.empty((n, size, size), np.float32)
    for frame, gain, blink, shift in zip(
        frames, np.linspace(1, 0.6, n), blinks, drift, strict=True
    ):
        moved = ndimage.fourier_shift(gain * spectra[0] + blink * spectra[1], shift)
        frame[:] = np.fft.ifft2(moved).real[window] + rng.normal(0, noise, frame.shape)
    return Movie(frames, drift, blinks)


def by_tca(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shifts, and the scores with the gain, which is what follows the bleaching."""
    shifts = transforms.shifts(frames.shape[1:], RADIUS)
    match = tca.match(tca.fit(frames, shifts, RANK, refine=True)[0], frames)
    return np.asarray(match.offsets), np.c_[match.factors, match.gain]


def by_correlation(frames: np.ndarray, rounds: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Register, and then take PCA."""
    shifts, aligned = correlated(frames, rounds)
    return shifts, principal_scores(aligned)


def correlated(frames: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """Register to the first frame, and in later rounds to the mean. Return the frames too."""
    reference = frames[0]
    for _ in range(rounds):
        back = np.array(
            [
                phase_cross_correlation(reference, x, upsample_factor=100, normalization=None)[0]
                for x in frames
            ]
        )
        aligned = undone(frames, back)
        reference = aligned.mean(0)
    return -back, aligned


def undone(frames: np.ndarray, back: np.ndarray) -> np.ndarray:
    """Shift each frame, by cubic splines."""
    pairs = zip(frames, back, strict=True)
    return np.stack([ndimage.shift(x, shift, mode="nearest") for x, shift in pairs])


def principal_scores(aligned: np.ndarray) -> np.ndarray:
    """Return PCA's scores, without the margin that some frames do not show."""
    inner = aligned[:, RADIUS:-RADIUS, RADIUS:-RADIUS].reshape(len(aligned), -1)
    return PCA(RANK, random_state=0).fit_transform(inner)


def spot_from(scores: np.ndarray, movie: Movie) -> np.ndarray:
    """Return the combination of the scores that is nearest to the spot's time course."""
    design = np.c_[scores, np.ones(len(scores))]
    return design @ np.linalg.lstsq(design, movie.spot)[0]


def judge(shifts: np.ndarray, scores: np.ndarray, movie: Movie) -> dict[str, float]:
    """Return the root-mean-square error along an axis, less a common shift, and the spot's R²."""
    return {
        "shift error, px": np.sqrt((shifts - movie.drift).var(0).mean()),
        "spot, R²": 1 - (spot_from(scores, movie) - movie.spot).var() / movie.spot.var(),
    }


def main(
    file: Path, noises: tuple[float, ...] = (0.2, 2), seeds: int = 3, picture: Path | None = None
) -> pd.DataFrame:
    """Report each method's mean figures.

    Args:
        file: A TIFF of about 200×200 pixels, such as `pc12-unreg.tif`.
        noises: Deviations of the noise, where the scene has deviation 1.
        seeds: How many movies to average.
        picture: Where to save the plot of the first one.
    """
    rows = []
    for noise in noises:
        for seed in range(seeds):
            movie = simulate(file, noise, seed)
            found = {
                "correlation, to one frame": by_correlation(movie.frames),
                "correlation, to the mean": by_correlation(movie.frames, 3),
                "TCA": by_tca(movie.frames),
            }
            rows += [{"noise": noise, "method": k} | judge(*v, movie) for k, v in found.items()]
            if picture and (noise, seed) == (noises[0], 0):
                _draw(movie, found).savefig(picture, dpi=90)
    return pd.DataFrame(rows).groupby(["noise", "method"], sort=False).mean()


def _draw(movie: Movie, found: dict[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(9.5, 4.4), layout="constrained")
    axes = figure.subplot_mosaic("abc\nade", width_ratios=[2, 1, 3])
    shifts, scores = found["TCA"]
    for name, image, title in (
        ("a", movie.frames[movie.spot.argmax()], "one frame"),
        ("b", movie.frames.mean(0), "mean"),
        ("d", undone(movie.frames, -shifts).mean(0), "mean, aligned"),
    ):
        axes[name].imshow(image, cmap="gray")
        axes[name].set(title=title, xticks=[], yticks=[])
    for name, (each, _) in found.items():
        errors = each - movie.drift
        axes["c"].plot((errors - errors.mean(0))[:, 0], label=name, linewidth=1)
    axes["c"].set(ylabel="error of the shift, px")
    axes["e"].plot(movie.spot, "k.", label="true")
    axes["e"].plot(spot_from(scores, movie), "C2", linewidth=1)
    axes["e"].set(xlabel="frame", ylabel="the spot")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    print(tyro.cli(main).round(4))
