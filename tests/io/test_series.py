"""Files that are numbered in a series are one movie."""

import mrcfile
import numpy as np
import pytest
import tifffile

from jcomp import io

MOVIE = np.random.default_rng(0).integers(900, size=(17, 6, 7)).astype(np.uint16)
WRITERS = {
    "tif": lambda path, part: tifffile.imwrite(path, part, photometric="minisblack"),
    "tiff": lambda path, part: tifffile.imwrite(path, part, imagej=True, metadata={"axes": "ZYX"}),
    "mrc": mrcfile.write,
    "npy": np.save,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_parts_follow_their_numbers_whole_and_streamed(kind, tmp_path):
    for name, part in zip(["a_2", "a_10", "a_11"], np.split(MOVIE, [6, 12]), strict=True):
        WRITERS[kind](tmp_path / f"{name}.{kind}", part)
    np.testing.assert_array_equal(io.read(tmp_path).values, MOVIE)
    np.testing.assert_array_equal(np.concatenate(list(io.stream(tmp_path, batch_size=4)())), MOVIE)


def test_volumes_of_one_size_stay_samples(tmp_path):
    for number, part in enumerate(np.split(MOVIE[:12], 2)):
        WRITERS["tiff"](tmp_path / f"t{number}.tif", part)
    assert io.read(tmp_path).shape == (2, 6, 6, 7)


@pytest.mark.parametrize(
    ("name", "part", "cause"),
    [
        ("dark.npy", MOVIE, "not numbered in one series"),
        ("a2.npy", MOVIE[:, 1:], r"a1.npy has \(6, 7\) and a2.npy has \(5, 7\)"),
        ("a2.npy", MOVIE[0], "a2.npy is not a stack"),
    ],
)
def test_files_that_are_no_series_are_refused(name, part, cause, tmp_path):
    np.save(tmp_path / "a1.npy", MOVIE)
    np.save(tmp_path / name, part)
    with pytest.raises(ValueError, match=cause):
        io.read(tmp_path)
