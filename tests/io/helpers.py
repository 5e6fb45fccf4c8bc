"""Checks that the tests of every format share."""

import h5py
import numpy as np
import pytest
from scipy import sparse

from jcomp import io

COUNTS = np.random.default_rng(0).poisson(1.5, (7, 5)).astype(np.int32)
IMAGES = np.random.default_rng(1).integers(0, 255, (7, 6, 5), dtype=np.uint8)


def dense(values):
    return values.toarray() if sparse.issparse(values) else values


def assert_reads(path, expected, **options):
    data = io.read(path, **options)
    np.testing.assert_array_equal(dense(data.values), expected)
    assert data.shape == np.shape(expected)
    return data


def assert_reads_and_streams(path, expected, **options):
    data = assert_reads(path, expected, **options)
    batches = io.stream(path, batch_size=3, **options)
    for name in {*vars(data), "shape"} - {"values"}:
        np.testing.assert_equal(getattr(batches, name), getattr(data, name))
    parts = list(batches())
    assert {part.shape[0] for part in parts[:-1]} <= {3}
    assert {(type(part), part.dtype) for part in parts} == {(type(data.values), data.values.dtype)}
    np.testing.assert_array_equal(np.concatenate([dense(part) for part in parts]), expected)
    return data


def assert_refused(path, message, reader=io.read, **options):
    with pytest.raises(ValueError, match=message) as caught:
        reader(path, **options)
    assert str(caught.value).startswith(f"{path}: ")


def warns(message):
    return pytest.warns(UserWarning, match=message)


def write_part(path, frames, name="x", **options):
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=frames, **options)
