"""Sets given as a function that is linear in the latent image."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._base import checks
from .._base.compiling import compiled
from .._base.control import join_and_sum
from .._base.pytree import PyTree, foreign, static
from .._base.sizes import in_chunks
from .chains import Chain
from .compose import as_shape
from .loading import check_linear
from .sets import Transforms

_ROUNDING = 1e-3  # of a result's largest pixel
_SPARSITIES = 2, 8, 32, 128, 1024  # pixels to each point, in the images that look for a sign
_PROBED = 16  # transformations at a time
_SIGNED = 8  # transformations, whose results a model file holds


class MissingFunction(ValueError):
    """A saved model needs a function that was not given."""


class Function(PyTree):
    """A link of a `Chain`: a user's function, and its parameters for each transformation."""

    apply: Any = foreign()
    params: Any
    shape: tuple[int, ...] = static()
    latent_shape: tuple[int, ...] = static()

    @property
    def latent_size(self) -> int:
        """The number of latent pixels."""
        return math.prod(self.latent_shape)

    @property
    def pixels(self) -> int:
        """The number of observed pixels."""
        return math.prod(self.shape)

    def one(self, index: Int[Array, ""], latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Apply one transformation."""
        return self.at(jax.tree.map(lambda leaf: leaf[index], self.params), latent)

    def at(self, params: Any, latent: Float[Array, " m"]) -> Float[Array, " p"]:
        """Apply the function with any parameters."""
        return self.apply(latent.reshape(self.latent_shape), params).astype(latent.dtype).ravel()

    @property
    def signature(self) -> Float[Array, "k p"]:
        """What a few of the transformations make of one image, to know the function by."""
        count = len(jax.tree.leaves(self.params)[0])
        image = jnp.cos(jnp.arange(self.latent_size, dtype=jnp.float32) ** 2 % 1009)
        chosen = np.unique(np.linspace(0, count - 1, _SIGNED).astype(int))
        return jax.vmap(self.one, (0, None))(jnp.asarray(chosen), image)


def with_function(stored: dict[str, Any], candidates: Sequence[Callable]) -> Function:
    """Return a saved link with whichever of the functions reproduces its `signature`."""
    expected, error = np.asarray(stored.pop("signature")), None
    for apply in candidates:
        link = Function(apply=apply, **stored)
        try:
            if np.allclose(link.signature, expected, 0, _ROUNDING * abs(expected).max()):
                return link
        except Exception as raised:  # a function of other shapes or parameters can raise anything
            error = raised
    cause = "is not the one that it was fitted with" if candidates else "is missing"
    raise MissingFunction(
        "This model's transformations come from transforms.from_function, and a model file holds "
        f"no code. The function {cause}: pass the same one again, as jcomp.load(path, apply=...), "
        "or a list if there were several."
    ) from error


def from_function(
    apply: Callable[[Array, Any], Array],
    params: Any,
    shape: Sequence[int],
    latent_shape: Sequence[int] | None = None,
) -> Transforms:
    """Make a set of any linear operators: transformation l is `apply(latent, params[l])`.

    JAX supplies the adjoint, and no matrix is ever formed. Gradients reach `params`, and under
    `tca.fit(refine=True)` those of them that are floats become continuous.

    Args:
        apply: A JAX function that is linear in the latent image, and returns an array of `shape`.
            TCA takes any. For glm, it must turn a positive image into one with no negative pixel.
        params: An array, or a dict or tuple of arrays, with a first axis of L.
        shape: The shape of an observed image.
        latent_shape: The shape of the latent image; by default, `shape`.

    Raises:
        ValueError: The function is not linear. That can be seen unless `jit` hides `params`.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jcomp import transforms
        >>> def echo(trace, share):
        ...     return trace + share * jnp.roll(trace, 1)
        >>> transforms.from_function(echo, [0, 0.5], (3,)).apply([2, 0, 0]).tolist()
        [[2.0, 0.0, 0.0], [2.0, 1.0, 0.0]]
    """
    if not callable(apply):
        raise ValueError(f"apply must be a function, not {type(apply).__name__}.")
    shape = as_shape(shape)
    latent_shape = shape if latent_shape is None else as_shape(latent_shape, "latent_shape")
    with jax.ensure_compile_time_eval():
        params = _as_arrays(params)
    link = Function(apply=apply, params=params, shape=shape, latent_shape=latent_shape)
    _check_result(link)
    with jax.ensure_compile_time_eval():
        faults, signed = _probed(jax.lax.stop_gradient(link))
    check_linear(faults)
    return of_link(link, {"params": params}, shape, latent_shape, signed)


def of_link(
    link: Any, parameters: dict[str, Any], shape: tuple, latent_shape: tuple, signed: Any
) -> Transforms:
    """Return the set of one link's transformations."""
    with jax.ensure_compile_time_eval():
        chain = Chain.of(link, len(jax.tree.leaves(parameters)[0]), signed)
    return Transforms(
        shape=shape,
        latent_shape=latent_shape,
        parameters=parameters,
        boundary="zero",
        interpolation="linear",
        maps=None,
        table=chain,
    )


def _as_arrays(params: Any) -> Any:
    def is_array(value: Any) -> bool:  # a tuple of arrays holds several parameters
        numbers = isinstance(value, tuple) and not any(map(np.ndim, value))
        return numbers or isinstance(value, list | range)

    params = jax.tree.map(jnp.asarray, params, is_leaf=is_array)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(params)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = jax.tree.map(jnp.shape, params)
        raise ValueError(
            f"params must have one row for each of L ≥ 1 transformations, not shape {shapes}."
        )
    for leaf in jax.tree.leaves(params):
        checks.in_range("params", leaf)
    return params


def _check_result(link: Function) -> None:
    def first(latent: Array) -> Array:
        return link.apply(latent, jax.tree.map(lambda leaf: leaf[0], link.params))

    try:
        result = jax.eval_shape(first, jnp.zeros(link.latent_shape))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            "apply must be a function that JAX can trace: write it with jax.numpy, and with no "
            "Python branch or shape that depends on its arguments."
        ) from error
    if getattr(result, "shape", None) != link.shape or result.dtype.kind != "f":
        raise ValueError(f"apply must return a real array of shape {link.shape}, not {result}.")


@compiled
def _probed(link: Function) -> tuple[Bool[Array, "l 3"], Bool[Array, ""]]:
    """Try every transformation on a few images. Return `check_linear`'s faults, and the sign."""
    rng, size = np.random.default_rng(0), link.latent_size
    first, second = rng.normal(size=(2, size))
    points = [rng.permutation(size) % each == 0 for each in _SPARSITIES]
    images = jnp.asarray(np.stack([0 * first, first, second, 1e3 * first - 2e3 * second, *points]))

    def one(index: Array) -> tuple[Array, Array]:
        results = jax.vmap(link.one, (None, 0))(index, images)
        zero, first, second, mixed = results[:4]
        limit = _ROUNDING * abs(results[1:3]).max()
        bent = abs(mixed / 1e3 - first + 2 * second).max() > limit
        negative = results[4:].min(1) < -(_ROUNDING**1.5) * abs(results[4:]).max(1)
        return jnp.stack([~jnp.isfinite(results).all(), zero.any(), bent]), negative.any()

    count = len(jax.tree.leaves(link.params)[0])
    chunks = in_chunks(jnp.arange(count), _PROBED)
    faults, signed = join_and_sum(lambda chunk: (jax.vmap(one)(chunk), None), chunks)[0]
    return faults[:count], signed.any()
