"""`jcomp tca` on a STAR file, whose particles RELION's conventions have made."""

import shutil
import subprocess

import mrcfile
import numpy as np
import pandas as pd
import pytest
import starfile
from scipy import ndimage

from jcomp import io

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

SIZE, PIXEL, COUNT = 40, 4.0, 120
needs_relion = pytest.mark.skipif(not shutil.which("relion_reconstruct"), reason="needs RELION")


def moved(image, psi, origin, back=False):
    """Rotate about the pixel SIZE // 2, and shift by minus the origin (x, y); or undo that."""
    cos, sin, middle = np.cos(np.radians(psi)), np.sin(np.radians(psi)), np.full(2, SIZE // 2)
    matrix, place = np.array([[cos, -sin], [sin, cos]]), middle - np.asarray(origin)[::-1] / PIXEL
    if back:
        return ndimage.affine_transform(image, matrix, place - matrix @ middle)
    return ndimage.affine_transform(image, matrix.T, middle - matrix.T @ place)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("project"), np.random.default_rng(0)
    views = np.pad(rng.normal(size=(2, 16, 16)), [(0, 0), (12, 12), (12, 12)])
    views, truth = ndimage.gaussian_filter(views, (0, 1.2, 1.2)), np.arange(COUNT) % 2
    optics = {"OpticsGroup": 1, "OpticsGroupName": "one", "ImagePixelSize": PIXEL}
    optics |= {"ImageSize": SIZE, "ImageDimensionality": 2, "Voltage": 300.0}
    optics |= {"SphericalAberration": 2.7, "AmplitudeContrast": 0.1}
    names = [f"{k // 3 + 1:06d}@{folder}/{k % 3}.mrcs" for k in range(COUNT)]
    defocus = rng.uniform(5e3, 15e3, COUNT)
    rows = {"ImageName": names, "OpticsGroup": 1, "DefocusU": defocus, "DefocusV": defocus + 500}
    rows |= {"DefocusAngle": 30.0, "MicrographName": "007"}
    tables = {"optics": pd.DataFrame([optics]), "particles": pd.DataFrame(rows)}
    starfile.write({k: v.add_prefix("rln") for k, v in tables.items()}, folder / "in.star")

    def write(images):
        for k in range(3):
            mrcfile.write(folder / f"{k}.mrcs", images[k::3].astype("f4"), overwrite=True)

    poses = zip(
        views[truth], rng.uniform(0, 360, COUNT), rng.uniform(-8, 8, (COUNT, 2)), strict=True
    )
    write(images := np.array([moved(*each) for each in poses]))
    images = np.fft.ifft2(np.fft.fft2(images) * io.read(folder / "in.star").transfer((SIZE, SIZE)))
    write(images.real + rng.normal(0, 0.06, images.shape))
    return folder / "in.star", views, truth


@pytest.fixture(scope="module")
def run(command, made):
    return command("tca", made[0], "--clusters", 2, "--box", 32, "--shifts", 3, "--denoised")


def test_the_poses_turn_the_averages_into_the_particles(run, made):
    rows, data = starfile.read(run.out / "particles.star")["particles"], io.read(made[0])
    with mrcfile.open(run.out / "classes.mrcs") as file:
        averages = file.data.copy()
        assert (averages.shape, file.voxel_size.x) == ((2, SIZE, SIZE), PIXEL)
    assert len(set(zip(rows["rlnClassNumber"], made[2], strict=True))) == 2
    origins = rows[["rlnOriginXAngst", "rlnOriginYAngst"]].to_numpy()
    poses = zip(averages[rows["rlnClassNumber"] - 1], rows["rlnAnglePsi"], origins, strict=True)
    spectra = np.fft.fft2([moved(*each) for each in poses]) * data.transfer((SIZE, SIZE))
    assert np.std(data.values - np.fft.ifft2(spectra).real) < 0.061  # the noise has 0.06


def test_every_column_is_kept_as_it_was(run, made):
    before, after = (io.read(path).star for path in (made[0], run.out / "particles.star"))
    for name, table in before.items():
        pd.testing.assert_frame_equal(after[name][table.columns], table)


def test_the_report_opens_with_the_averages(run):
    title, section = next(iter(run.sections.items()))
    labels = [text.get_text().split() for text in section.figures[0].texts]
    assert (title, [label[1] for label in labels]) == ("Class averages", ["60", "60"])
    assert all(10 <= float(label[2]) < 20 for label in labels)


def test_the_saved_model_classifies_again(command, run, made):
    again = command("apply", run.out / "model.npz", made[0])
    old, new = (starfile.read(each.out / "particles.star")["particles"] for each in (run, again))
    pd.testing.assert_frame_equal(old, new, atol=0.01)


@needs_relion
def test_relion_rebuilds_the_averages(run, tmp_path):
    command = (
        f"relion_reconstruct --i {run.out}/particles.star --o a.mrc --ctf --refdim 2 --class 1"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    both = mrcfile.read(tmp_path / "a.mrc").squeeze(), mrcfile.read(run.out / "classes.mrcs")[0]
    assert np.corrcoef([ndimage.gaussian_filter(each, 0.5).ravel() for each in both])[0, 1] > 0.95
