"""Small tools that several test modules share."""

import contextlib
from functools import partial

import jax
import numpy as np


def tolerance(dtype, single=1e-4, double=1e-9):
    return single if dtype == np.float32 else double


def assert_close(actual, expected, tol):
    """Compare relative to the largest expected entry, since loadings pass through zero."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * scale, equal_nan=False)


def assert_repeated(actual, expected):
    """Compare two runs of one computation: bit for bit, except where sums have no fixed order."""
    tol = 1e-4 * (jax.default_backend() == "gpu")
    jax.tree.map(partial(np.testing.assert_allclose, rtol=tol, atol=tol), actual, expected)


def assert_finite(tree):
    for path, leaf in jax.tree.leaves_with_path(tree):
        assert np.isfinite(leaf).all(), jax.tree_util.keystr(path)


@contextlib.contextmanager
def compilations():
    """Yield a list that gains an entry for each program compiled."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def assert_matches_differences(function, point, seed=0, step=1e-5, tol=1e-5):
    """Check `grad` and `jvp` of a scalar function of several arrays, one array at a time."""
    rng = np.random.default_rng(seed)
    backward = jax.jit(jax.grad(function))
    forward = jax.jit(lambda point, tangent: jax.jvp(function, (point,), (tangent,)))
    for name, at in point.items():
        direction = rng.normal(size=np.shape(at)) * np.abs(at).mean()
        tangent = jax.tree.map(np.zeros_like, point) | {name: direction}
        places = [point | {name: at + h * direction} for h in (step, 0, -step)]
        (ahead, _), (_, slope), (behind, _) = (forward(place, tangent) for place in places)
        expected = (ahead - behind) / (2 * step)
        assert abs(expected) > 1e-7, f"{name} has no effect"
        np.testing.assert_allclose(slope, expected, tol, err_msg=name)
        # Each place rounds in its own way, so a gradient that depends on rounding has more chances.
        slopes = [(backward(place)[name] * direction).sum() for place in places[::2]]
        np.testing.assert_allclose(np.mean(slopes), expected, tol, err_msg=name)
