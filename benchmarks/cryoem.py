"""Particles from `relion_project`, with a CTF and coloured noise, and measures of their classes."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import mrcfile
import numpy as np
import pandas as pd
import starfile
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

SIZE, PIXEL = 64, 5.0  # in pixels, and Å
_OPTICS = {"rlnOpticsGroup": 1, "rlnOpticsGroupName": "one", "rlnImagePixelSize": PIXEL}
_OPTICS |= {"rlnImageSize": SIZE, "rlnImageDimensionality": 2, "rlnVoltage": 300.0}
_OPTICS |= {"rlnSphericalAberration": 2.7, "rlnAmplitudeContrast": 0.1}
_CANDIDATES = 12  # of a class's particles, with whose clean views its average is compared


class Truth(NamedTuple):
    """Each particle's view, or -1 for junk; and the views without CTF or noise."""

    views: np.ndarray
    clean: np.ndarray


def _project(folder: Path, name: str, table: pd.DataFrame, *flags: str) -> np.ndarray:
    starfile.write({"optics": pd.DataFrame([_OPTICS]), "particles": table}, folder / "poses.star")
    command = f"relion_project --i map.mrc --ang poses.star --o {name} --angpix {PIXEL}".split()
    subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)
    return mrcfile.read(folder / f"{name}.mrcs").copy()


def simulate(
    folder: Path, volume: np.ndarray, seed: int, ratio: float, n: int, views: int, junk: float = 0
) -> Truth:
    """Write `particles.star` and its stack, which say nothing of the poses.

    The noise has nine times the power at frequency 0 as beyond 1/25 Å. Half of any junk is noise
    alone, and half is ice: a blob of any size and place, as strong as a particle.
    """
    rng, waves = np.random.default_rng(seed), np.fft.fftfreq(SIZE)
    mrcfile.write(folder / "map.mrc", volume[:SIZE, :SIZE, :SIZE], voxel_size=PIXEL)
    tilts = np.degrees(np.arccos(rng.uniform(-1, 1, views)))
    known = {"rlnOpticsGroup": 1, "rlnAngleRot": rng.uniform(0, 360, views), "rlnAngleTilt": tilts}
    directions = pd.DataFrame(known | {"rlnAnglePsi": 0.0})
    clean, chosen = _project(folder, "views", directions), rng.integers(views, size=n)
    defocus, astigmatism = rng.uniform(8e3, 3e4, n), rng.normal(0, 300, n)
    ctf = {"rlnDefocusU": defocus + astigmatism, "rlnDefocusV": defocus - astigmatism}
    ctf |= {"rlnDefocusAngle": rng.uniform(0, 180, n)}
    x, y = PIXEL * rng.uniform(-3, 3, (2, n))
    poses = {"rlnAnglePsi": rng.uniform(-180, 180, n), "rlnOriginXAngst": x, "rlnOriginYAngst": y}
    images = _project(folder, "stack", directions.iloc[chosen].assign(**poses, **ctf), "--ctf")
    images *= np.sqrt(ratio) / images.std()

    for k in np.flatnonzero(rng.random(n) < junk):
        distances = np.hypot(*(np.indices((SIZE, SIZE)) - rng.uniform(8, 56, (2, 1, 1))))
        blob = np.clip(rng.uniform(4, 16) - distances, 0, 2)
        images[k], chosen[k] = (k % 2) * np.sqrt(ratio) * (blob - blob.mean()) / blob.std(), -1
    power = 1 + 8 * np.exp(-np.add.outer(waves**2, waves**2) / 0.1**2)
    noise = np.fft.fft2(rng.standard_normal(images.shape, np.float32))
    images += np.fft.ifft2(noise * np.sqrt(power / power.mean()).astype("f4")).real
    with mrcfile.new(folder / "stack.mrcs", images, overwrite=True) as file:
        file.set_image_stack()
        file.voxel_size = PIXEL
    names = {"rlnImageName": [f"{k + 1:06d}@stack.mrcs" for k in range(n)], "rlnOpticsGroup": 1}
    tables = {"optics": pd.DataFrame([_OPTICS]), "particles": pd.DataFrame(names | ctf)}
    starfile.write(tables, folder / "particles.star")
    return Truth(chosen, clean)


def correlation(average: np.ndarray, views: np.ndarray) -> float:
    """Return the highest correlation with any of the views, over rotations and shifts."""

    def spectra(images: np.ndarray) -> np.ndarray:
        images = images - images.mean((1, 2), keepdims=True)
        return np.fft.fft2(images / (np.linalg.norm(images, axis=(1, 2), keepdims=True) + 1e-30))

    turned = [ndimage.rotate(average, a, reshape=False, mode="nearest") for a in range(0, 360, 2)]
    products = (spectra(np.array(turned, "f4"))[:, None] * spectra(views).conj()[None]).reshape(
        -1, SIZE, SIZE
    )
    best = products[np.argsort(np.fft.ifft2(products).real.max((1, 2)))[-8:]]
    finer = np.pad(np.fft.fftshift(best, (1, 2)), [(0, 0), *[(3 * SIZE // 2,) * 2] * 2])
    return float(16 * np.fft.ifft2(np.fft.ifftshift(finer, (1, 2))).real.max())


def judge(
    classes: np.ndarray, flagged: np.ndarray, averages: np.ndarray, truth: Truth
) -> dict[str, float]:
    """Score each particle's class, from 0, and the averages, which count by their particles.

    For "sorted" each view may have one class, and for "pure" several. A particle is rejected if it
    is flagged, or if its class is mostly junk.
    """
    real, count = truth.views >= 0, len(averages)
    sizes = np.bincount(classes[real], minlength=count)
    rejected = flagged | (np.bincount(classes[~real & ~flagged], minlength=count) > sizes)[classes]
    labels = range(max(len(truth.clean), count))
    table = confusion_matrix(truth.views[real], classes[real], labels=labels)
    commonest = np.argsort(-table[: len(truth.clean)], 0)
    each = [
        correlation(averages[k], truth.clean[commonest[:_CANDIDATES, k]])
        for k in sizes.nonzero()[0]
    ]
    figures = {"correlation": float(np.average(each, weights=sizes[sizes > 0]))}
    if real.all():
        figures["sorted, %"] = 100 * table[linear_sum_assignment(-table)].sum() / len(classes)
        return figures | {"pure, %": 100 * table.max(0).sum() / len(classes)}
    lost = {"particles rejected, %": 100 * rejected[real].mean()}
    return figures | {"junk rejected, %": 100 * rejected[~real].mean()} | lost
