"""RELION's particle tables."""

import mrcfile
import numpy as np
import pytest

from jcomp import io

OPTICS = """data_optics
loop_
_rlnOpticsGroup #1
_rlnVoltage #2
_rlnSphericalAberration #3
_rlnAmplitudeContrast #4
_rlnImagePixelSize #5
_rlnCtfDataArePhaseFlipped #6
2 200 2.0 0.07 1.5 1
1 300 2.7 0.10 1.5 0

"""
PARTICLES = """data_particles
loop_
_rlnImageName #1
_rlnOpticsGroup #2
_rlnDefocusU #3
_rlnDefocusV #4
_rlnDefocusAngle #5
_rlnMicrographName #6
000003@Extract/a.mrcs 1 10000 11000 5 007
"000001@Extract/b c.mrcs" 2 20000 21000 15 008
000001@Extract/a.mrcs 1 30000 31000 25 007
"""
IMAGES = np.random.default_rng(0).normal(size=(4, 6, 6)).astype("f4")


@pytest.fixture
def written(tmp_path):
    (tmp_path / "Extract").mkdir()
    (tmp_path / "Select").mkdir()
    mrcfile.write(tmp_path / "Extract/a.mrcs", IMAGES[:3])
    mrcfile.write(tmp_path / "Extract/b c.mrcs", IMAGES[3:])

    def write(text=OPTICS + PARTICLES):
        (path := tmp_path / "Select/particles.star").write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_each_row_gets_its_image_and_its_optics(written, end):
    path = written((OPTICS + PARTICLES).replace("\n", end))
    data = io.read(path)
    np.testing.assert_array_equal(data.values, IMAGES[[2, 3, 0]])
    np.testing.assert_array_equal(
        np.concatenate(list(io.stream(path, batch_size=2)())), data.values
    )
    assert data.pixel_size == 1.5
    assert data.transfer.voltage.tolist() == [300, 200, 300]
    assert data.transfer.phase_flipped.tolist() == [0, 1, 0]
    assert data.transfer.defocus_v.tolist() == [11000, 21000, 31000]
    assert data.star["particles"]["rlnMicrographName"].tolist() == ["007", "008", "007"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("_rlnImageName", "_rlnOther", "no column rlnImageName"),
        ("_rlnDefocusU", "_rlnOther", "no column rlnDefocusU"),
        ("_rlnVoltage", "_rlnOther", "no column rlnVoltage"),
        ("b c.mrcs", "d.mrcs", "stack Extract/d.mrcs is missing"),
        ("000003@", "000004@", "image 4 of Extract/a.mrcs, which has 3"),
        ("21000", "nan", "rlnDefocusV is .* in row 2"),
        ("2 200 ", "3 200 ", "lacks the group 2"),
        ("0.07 1.5", "0.07 2.5", "from 1.5 to 2.5 Å"),
        ("_rlnCtfDataArePhaseFlipped", "_rlnCtfDataAreCtfPremultiplied", "multiplied by their CTF"),
    ],
)
def test_a_fault_is_named(written, old, new, cause):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        io.read(written((OPTICS + PARTICLES).replace(old, new)))


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "stack", "pixel", "defocus"),
    [
        ("empiar_10076_7.star", "empiar_10076_7.mrc", 1.31, 15301.1),
        ("sample_particles_relion31.star", "sample.mrcs", 1.4, 21186.8),
    ],
)
def test_both_of_relion_s_layouts_open(data_dir, name, stack, pixel, defocus):
    data = io.read(data_dir / "imaging" / name)
    np.testing.assert_array_equal(data.values, io.read(data_dir / "imaging" / stack).values)
    assert data.pixel_size == pytest.approx(pixel, 1e-3)
    assert data.transfer.defocus_u[0] == pytest.approx(defocus)
