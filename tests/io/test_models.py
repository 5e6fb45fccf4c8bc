"""Model files: exact, atomic, free of pickles, and readable for good."""

import dataclasses
import json
import os
import shutil

import jax
import numpy as np
import pytest

import jcomp
from jcomp import families, tca, transforms
from jcomp.io import _schema
from tests.io.models import (
    ADDED,
    FOURTH,
    KINDS,
    LATEST,
    METADATA,
    echo,
    folder_of,
    make_samples,
    outputs,
)

V1 = folder_of(1)
QUICK = ("poisson", "classifier")  # every other kind compiles programs of its own


def assert_identical(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(one, other)
        assert jax.numpy.result_type(one) == jax.numpy.result_type(other)


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["jcomp"].tobytes())
    change(header, arrays)
    np.savez(path, **arrays | {"jcomp": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.fixture
def path(tmp_path):
    return shutil.copy(V1 / "binomial.npz", tmp_path / "model.npz")


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=() if kind in QUICK else pytest.mark.slow) for kind in KINDS]
)
def test_each_format_gives_the_results_that_it_gave(kind, version):
    folder = folder_of(version)
    with np.load(folder / "expected.npz") as expected:
        model = jcomp.load(folder / f"{kind}.npz", apply=echo)
        for name, value in outputs(model, expected["samples"]).items():
            wanted = expected[f"{kind}.{name}"]
            if kind in ("progress", "refined") and version < 3:
                # These samples hold no scene, so steps and warps depend on every detail of the
                # method. The tests below compare such files on images that decide the result.
                assert value.shape == wanted.shape
                assert np.isfinite(value).all()
            else:
                np.testing.assert_allclose(value, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", ADDED)
def test_what_format_2_added_gives_the_results_that_it_gave(kind, version):
    test_each_format_gives_the_results_that_it_gave(kind, version)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "version"), [*((x, 4) for x in FOURTH), *((x, 5) for x in LATEST)]
)
def test_what_later_formats_added_gives_the_results_that_it_gave(kind, version):
    test_each_format_gives_the_results_that_it_gave(kind, version)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", ["table", "product", "mixture", "classifier", "progress"])
def test_an_older_file_loses_no_array_but_those_of_its_screen(kind, version):
    path = folder_of(version) / f"{kind}.npz"
    leaves = jax.tree.leaves(jcomp.load(path))
    with np.load(path) as file:
        kept = [file[name] for name in file if name != "jcomp" and ".screen." not in name]
    assert len(kept) > 5
    assert all(any(np.array_equal(array, leaf) for leaf in leaves) for array in kept)


@pytest.mark.slow
def test_a_refined_model_of_format_2_registers_as_it_did():
    model = jcomp.load(folder_of(2) / "drifting.npz")
    with np.load(folder_of(2) / "drifting_expected.npz") as old:
        images = old["images"]
        np.testing.assert_allclose(tca.match(model, images).offsets, old["offsets"], atol=0.01)
        np.testing.assert_allclose(tca.denoise(model, images), old["denoised"], atol=0.01)
        np.testing.assert_allclose(tca.log_prob(model, images), old["log_prob"], atol=0.5)


def test_the_stuck_pixels_of_format_2_migrate_into_the_mask():
    model = jcomp.load(folder_of(2) / "stuck.npz")
    assert np.argwhere(~model.mask).tolist() == [[3, 6]]
    with np.load(folder_of(2) / "stuck_expected.npz") as old:
        np.testing.assert_array_equal(tca.match(model, old["images"]).offsets, old["offsets"])
        np.testing.assert_allclose(tca.denoise(model, old["images"]), old["denoised"], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stuck_annealing", "stuck_progress"])
def test_a_checkpoint_of_format_2_resumes_from_during_and_after_its_start(name):
    resume, shifts = jcomp.load(folder_of(2) / f"{name}.npz"), transforms.shifts((10, 10), 1)
    with np.load(folder_of(2) / "stuck_expected.npz") as old:
        _, info = tca.fit(old["images"], shifts, 1, restarts=1, resume=resume)
        np.testing.assert_array_equal(info.survey.match.offsets, old["offsets"])


@pytest.mark.parametrize("kind", KINDS)
def test_version_1_is_saved_again_unchanged(kind, tmp_path):
    model = jcomp.load(V1 / f"{kind}.npz")
    jcomp.save(tmp_path / "again", model)
    assert_identical(jcomp.load(tmp_path / "again"), model)
    assert jcomp.io.read_metadata(V1 / f"{kind}.npz") == METADATA


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The noise model does not fit")
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_comes_back_exactly(kind, tmp_path):
    samples = make_samples()
    model = KINDS[kind](samples)
    jcomp.save(tmp_path / "model.npz", model)
    loaded = jcomp.load(tmp_path / "model.npz")
    cast = jax.tree.map(lambda x: jax.numpy.asarray(x) if np.ndim(x) else x, model)
    assert_identical(loaded, cast)
    np.testing.assert_equal(*jax.device_get([outputs(each, samples) for each in (loaded, model)]))


@pytest.mark.parametrize("entry", _schema.SCHEMA.values(), ids=_schema.SCHEMA)
def test_each_class_has_the_fields_of_the_schema(entry):
    # A function is stored as its results.
    fields = {field.name.replace("apply", "signature") for field in dataclasses.fields(entry.kind)}
    assert fields == set(entry.stored().values())


def test_a_class_can_gain_a_field(path, monkeypatch):
    class Later(families.Binomial):
        halves: float

    added = {"halves": _schema.Added(_schema.FORMAT, lambda old: old["trials"] / 2)}
    monkeypatch.setitem(_schema.SCHEMA, "Binomial", _schema.Entry(Later, "trials", added))
    assert vars(jcomp.load(path).family) == {"trials": 12, "halves": 6}


def test_float64_is_kept(path, x64):
    model = jcomp.load(path)
    model = model.replace(mean=model.mean.astype(float) + 1e-12)
    jcomp.save(path, model)
    assert_identical(jcomp.load(path), model)


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def fail(_):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        jcomp.save(path, jcomp.load(V1 / "table.npz"))
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: before}


def test_only_built_in_classes_are_saved(path):
    class Speckle:
        def variance(self, mean):
            return mean**2

    model, before = jcomp.load(path), path.read_bytes()
    with pytest.raises(ValueError, match=r"Speckle.*replace\(family=None\)"):
        jcomp.save(path, model.replace(family=Speckle()))
    with pytest.raises(ValueError, match="a model, not tuple"):
        jcomp.save(path, (model, None))
    assert path.read_bytes() == before

    jcomp.save(path, model.replace(family=None))
    restored = jcomp.load(path).replace(family=families.Binomial(12))
    assert_identical(restored, model)


def test_a_newer_version_is_refused(path):
    rewrite(path, lambda header, _: header.update(format=99, model="something else"))
    for read in (jcomp.load, jcomp.io.read_metadata):
        with pytest.raises(ValueError, match="format 99, from a newer jcomp"):
            read(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda _, arrays: arrays.pop("model.mean"),
        lambda _, arrays: arrays.update({"model.mean": np.array([{}])}),
        lambda header, _: header["model"]["fields"].pop("mean"),
        lambda header, _: header["model"].update({"class": "pathlib.Path"}),
        lambda header, _: header.pop("format"),
    ],
    ids=["no array", "a pickle", "no field", "a foreign class", "no version"],
)
def test_wrong_contents_are_refused(path, change):
    rewrite(path, change)
    with pytest.raises(ValueError, match="not a jcomp model, or is damaged"):
        jcomp.load(path)


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in (0, 3, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            jcomp.load(path)


def test_a_changed_byte_never_gives_another_model(path):
    whole, model, refused = path.read_bytes(), jcomp.load(path), 0
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            assert_identical(jcomp.load(path), model)
        except ValueError:
            refused += 1
    assert refused > len(whole) // 26


def test_missing_paths_are_named(path):
    with pytest.raises(FileNotFoundError, match="absent.npz"):
        jcomp.load(path.with_name("absent.npz"))
    with pytest.raises(FileNotFoundError, match="folder .*absent does not exist"):
        jcomp.save(path.with_name("absent") / "model.npz", jcomp.load(path))
