"""MRC and TIFF stacks, and folders of images."""

import struct
import sys
import zlib

import imageio.v3 as imageio
import mrcfile
import numpy as np
import pytest
import tifffile
from PIL import Image

from jcomp import io
from tests.io.helpers import IMAGES, assert_reads_and_streams, assert_refused, warns

VOLUMES = np.stack([IMAGES, IMAGES[::-1]], axis=1)


@pytest.mark.parametrize(
    ("saved", "expected"), [(IMAGES, IMAGES), (IMAGES[0], IMAGES[:1]), (VOLUMES, VOLUMES)]
)
@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.mrcs", lambda path, images: mrcfile.write(path, images.astype(np.float32))),
        ("a.TIF", tifffile.imwrite),
        ("a.tif", lambda path, images: tifffile.imwrite(path, images, compression="zlib")),
        ("a.tif", lambda path, images: tifffile.imwrite(path, images.astype(">u2"), byteorder=">")),
        ("a.tif", lambda path, images: tifffile.imwrite(path, images, imagej=True, truncate=True)),
    ],
    ids=["mrc", "tiff", "compressed", "big-endian", "imagej"],
)
def test_stacks(tmp_path, name, save, saved, expected):
    save(tmp_path / name, saved)
    assert_reads_and_streams(tmp_path / name, expected)


def test_a_stack_of_channels_is_a_spectrum_image(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGES, compression="zlib")
    spectra = IMAGES.reshape(7, 30).T
    assert assert_reads_and_streams(tmp_path / "a.tif", spectra, pixels_as_samples=True).grid == (
        6,
        5,
    )


def test_tiff_written_page_by_page(tmp_path):
    for image in IMAGES:
        tifffile.imwrite(tmp_path / "a.tif", image, append=True)
    assert_reads_and_streams(tmp_path / "a.tif", IMAGES)
    tifffile.imwrite(tmp_path / "a.tif", IMAGES[0, :2], append=True)
    assert_refused(tmp_path / "a.tif", r"page 1 is \(6, 5\) and page 8 is \(2, 5\)")


@pytest.mark.parametrize(
    "options", [{}, {"metadata": None, "compression": "zlib"}, {"imagej": True, "truncate": True}]
)
def test_a_truncated_tiff_is_never_a_shorter_stack(tmp_path, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, IMAGES, **options)
    whole = path.read_bytes()
    for size in range(4, len(whole) - 20, 37):
        path.write_bytes(whole[:size])
        assert_refused(path, "truncated")


@pytest.fixture(params=["png", "TIFF"])
def folder(request, tmp_path):
    for number, image in enumerate(IMAGES, 7):
        imageio.imwrite(tmp_path / f"f{number}.{request.param}", image)
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._f7.png").write_text("left by macOS")
    return tmp_path


def test_folder_is_in_numerical_order(folder):
    names = assert_reads_and_streams(folder, IMAGES).sample_names
    assert [name.split(".")[0] for name in names] == [f"f{number}" for number in range(7, 14)]
    spectra = assert_reads_and_streams(folder, IMAGES.reshape(7, 30).T, pixels_as_samples=True)
    assert (spectra.feature_names, spectra.sample_names) == (names, None)


@pytest.mark.parametrize(
    ("image", "message"),
    [(IMAGES[0, :2], r"size.*odd.png has \(2, 5\)"), (IMAGES[0].astype("u2"), "depth.*odd.png")],
)
def test_folder_names_the_image_that_differs(folder, image, message):
    imageio.imwrite(folder / "odd.png", image)
    assert_refused(folder, message)


def test_folder_names_the_damaged_image(folder):
    (folder / "odd.png").write_bytes(b"")
    assert_refused(folder, "odd.png is truncated")


def test_colour_is_the_last_axis(tmp_path):
    colour = np.moveaxis(IMAGES[:3], 0, -1)
    for name in ("a.png", "a.tif"):
        imageio.imwrite(tmp_path / name, colour)
        assert_reads_and_streams(tmp_path / name, colour[None])
        assert_refused(tmp_path / name, "grey images", pixels_as_samples=True)


def test_a_colour_movie_that_imagej_labels_as_channels(tmp_path):
    movie = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=-1)
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True)
    assert assert_reads_and_streams(tmp_path / "a.tif", movie).axes == ("y", "x", "channel")


def test_folder_without_data(tmp_path):
    assert_refused(tmp_path, "no 10x matrix and no images")


def test_lzw_needs_its_library(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", IMAGES, compression="lzw", predictor=True)
    assert_reads_and_streams(tmp_path / "a.tif", IMAGES)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    for path in tmp_path / "a.tif", tmp_path:
        with pytest.raises(ImportError, match="pip install imagecodecs"):
            io.read(path)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_time_gives_the_samples_and_the_other_axes_keep_their_meaning(tmp_path, compression):
    path = tmp_path / "a.ome.tif"
    for letters, axis in ("TCYX", "channel"), ("TZYX", "z"):
        tifffile.imwrite(path, VOLUMES, compression=compression, metadata={"axes": letters})
        assert assert_reads_and_streams(path, VOLUMES).axes == (axis, "y", "x")
    by_channel = VOLUMES.swapaxes(0, 1)
    tifffile.imwrite(path, by_channel, compression=compression, metadata={"axes": "CTYX"})
    with warns("its samples lie on T"):
        assert assert_reads_and_streams(path, VOLUMES).axes == ("channel", "y", "x")


@pytest.mark.parametrize(
    ("name", "letters", "parts"),
    [("a.ome.tif", "TCYX", [VOLUMES[:4], VOLUMES[4:]]), ("a.tif", "CYX", VOLUMES)],
)
def test_several_series_keep_their_channels(tmp_path, name, letters, parts):
    with tifffile.TiffWriter(tmp_path / name) as file:
        for part in parts:
            file.write(part, metadata={"axes": letters})
    assert assert_reads_and_streams(tmp_path / name, VOLUMES).axes == ("channel", "y", "x")


def test_an_ome_set_is_read_once_and_only_whole(tmp_path):
    names = [f"{letter}.ome.tif" for letter in "gfedcba"]
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="1"><UUID FileName="{name}">{name}</UUID>'
        "</TiffData>"
        for t, name in enumerate(names)
    )
    for name, image in zip(names, IMAGES, strict=True):
        description = (
            f'<?xml version="1.0"?><OME UUID="{name}"><Image ID="Image:0"><Pixels ID="Pixels:0" '
            'DimensionOrder="XYZCT" Type="uint8" SizeX="5" SizeY="6" SizeZ="1" SizeC="1" '
            f'SizeT="7">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / name, image, description=description, metadata=None)
    assert assert_reads_and_streams(tmp_path, IMAGES).sample_names == tuple(names)
    assert_reads_and_streams(tmp_path / names[2], IMAGES)
    (tmp_path / names[1]).unlink()
    for path in tmp_path, tmp_path / names[0]:
        assert_refused(path, "files that are missing")


def test_a_folder_s_tiff_may_have_a_thumbnail_but_no_second_image(tmp_path):
    for image in IMAGES[0], IMAGES[0, :2, :2]:
        tifffile.imwrite(tmp_path / "a.tif", image, append=True)
    assert_reads_and_streams(tmp_path, IMAGES[:1])
    tifffile.imwrite(tmp_path / "a.tif", IMAGES[1], append=True)
    tifffile.imwrite(tmp_path / "b.tif", IMAGES[1])
    assert_refused(tmp_path, "a.tif: it holds 2 separate images")


@pytest.mark.parametrize(("dtype", "shown"), [("u1", "one colour image"), ("u2", "a stack")])
def test_three_planes_could_be_colours_or_a_stack(tmp_path, dtype, shown):
    planes = IMAGES[:3].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    with warns(f"read as {shown}"):
        expected = planes if shown == "a stack" else np.moveaxis(planes, 0, -1)[None]
        assert_reads_and_streams(tmp_path / "a.tif", expected)


@pytest.mark.parametrize(
    "content",
    [
        b"P5 5 6 254\n" + IMAGES[0].tobytes(),
        b"P5\n# camera\n5 6\n1023\n" + IMAGES[0].astype(">u2").tobytes(),
        b"P2 5 6 300\n" + " ".join(map(str, IMAGES[0].flat)).encode(),
    ],
    ids=["8 bits", "10 bits", "text"],
)
def test_pgm_values_are_not_rescaled(tmp_path, content):
    (tmp_path / "a.pgm").write_bytes(content)
    assert_reads_and_streams(tmp_path, IMAGES[:1])


@pytest.mark.parametrize("ramp", [True, False])
def test_a_ramp_of_false_colours_hides_counts_and_any_other_palette_is_colours(tmp_path, ramp):
    palette = np.outer(np.arange(256), [1, 0, 1] if ramp else [37, 91, 13]).astype(np.uint8)
    for number, counts in enumerate(IMAGES):
        (image := Image.fromarray(counts)).putpalette(palette.tobytes())
        image.save(tmp_path / f"{number}.png")
    with warns("palette, and are read as " + ("the numbers" if ramp else "its colours")):
        assert_reads_and_streams(tmp_path, IMAGES if ramp else palette[IMAGES])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_imagej_s_signed_values(tmp_path, compression):
    signed = (IMAGES.astype("i2") - 128) * 256
    stored = (signed.astype(int) + 32768).astype("u2")
    options = {"imagej": True, "compression": compression, "byteorder": ">"}
    options["metadata"] = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert assert_reads_and_streams(tmp_path / "a.tif", signed).values.dtype == np.int16
    (folder := tmp_path / "frames").mkdir()
    for number, image in enumerate(stored):
        tifffile.imwrite(folder / f"{number}.tif", image, **options)
    assert_reads_and_streams(folder, signed)


def test_imagej_s_other_calibrations(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, IMAGES, imagej=True, metadata={"cf": 0, "c0": -1000, "c1": 2})
    assert_reads_and_streams(path, 2.0 * IMAGES - 1000)
    tifffile.imwrite(path, IMAGES, imagej=True, metadata={"cf": 4, "c0": 2.0, "c1": 0.1})
    with warns("calibration is not linear"):
        assert_reads_and_streams(path, IMAGES)


def write_png(path, image, colour_type):
    """Write 16 bits a sample, as the PNG specification lays them out."""
    header = struct.pack(">2I5B", image.shape[1], image.shape[0], 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in image)
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND":
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, ()), (4, (2,)), (2, (3,)), (6, (4,))])
def test_png_keeps_all_sixteen_bits(tmp_path, colour_type, channels):
    images = np.random.default_rng(2).integers(2**16, size=(4, 6, 5, *channels))
    for number, image in enumerate(images):
        write_png(tmp_path / f"{number}.png", image, colour_type)
    assert assert_reads_and_streams(tmp_path, images).axes[2:] == ("channel",) * len(channels)


def write_mrc(path, values, *patches):
    """Write a valid file, and then put each patch's bytes at its offset."""
    mrcfile.write(path, values, voxel_size=1.34)
    with path.open("r+b") as file:
        for offset, content in patches:
            file.seek(offset)
            file.write(content)
    return path


@pytest.mark.parametrize(
    ("patch", "dtype"),
    [
        ((152, b"IMOD\0\0\0\0"), "u1"),
        ((152, b"IMOD\1\0\0\0"), "i1"),
        ((76, struct.pack("<2f", 0, 254)), "u1"),
        ((152, bytes(8)), "i1"),
    ],
)
def test_mrc_bytes_are_signed_unless_the_header_says_otherwise(tmp_path, patch, dtype):
    path = write_mrc(tmp_path / "a.mrc", IMAGES.view("i1"), patch)
    assert assert_reads_and_streams(path, IMAGES.view(dtype)).values.dtype == dtype


@pytest.mark.parametrize("dtype", ["<i2", ">f4"])
def test_mrc_without_its_name_or_byte_order(tmp_path, dtype):
    path = write_mrc(tmp_path / "a.st", IMAGES.astype(dtype), (208, bytes(8)))
    data = assert_reads_and_streams(path, IMAGES)
    assert (data.pixel_size, data.axes, data.warnings) == (1.34, ("y", "x"), ())


def test_mrc_of_four_bits(tmp_path):
    pixels = np.pad(IMAGES % 16, [(0, 0), (0, 0), (0, 1)])
    packed = (pixels[..., ::2] + 16 * pixels[..., 1::2]).view("i1")
    path = write_mrc(tmp_path / "a.mrc", packed, (0, struct.pack("<4i", 5, 6, 7, 101)))
    assert_reads_and_streams(path, IMAGES % 16)


def test_mrc_headers_that_do_not_fit(tmp_path):
    values = IMAGES.astype("f4")
    with warns("240 bytes longer than its header says"):
        io.read(write_mrc(tmp_path / "a.mrc", values, (8, struct.pack("<i", 5))))
    assert_refused(write_mrc(tmp_path / "b.mrc", values, (12, b"text")), "header is damaged")
    assert_refused(write_mrc(tmp_path / "c.mrc", values.astype("c8")), "complex values")
