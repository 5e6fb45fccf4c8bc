"""Any TCA or glm model as the arrays that an optimizer takes."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from jaxtyping import Array

from . import glm, tca
from .glm import coordinates as of_glm
from .tca import coordinates as of_tca

Model = TypeVar("Model", bound=tca.Model | tca.Mixture | glm.Model)


def unconstrained(model: Model) -> tuple[dict[str, Array], Callable[[dict[str, Array]], Model]]:
    """Return a model's parameters as free real arrays, and the function that rebuilds it.

    Whatever values an optimizer gives the arrays, the rebuilt model is valid: its variances are
    positive, and its probabilities add up to 1. They are in units of the data's own scale, so a
    step size does not depend on the data's units.

    Examples:
        >>> import jax
        >>> import jcomp
        >>> images = jax.random.normal(jax.random.key(0), (20, 6, 6))
        >>> model = jcomp.tca.init(images, jcomp.transforms.shifts((6, 6), 1), 2, method="paper")
        >>> params, rebuild = jcomp.unconstrained(model)
        >>> bool(rebuild(jax.tree.map(lambda x: x - 3, params)).noise_var.min() > 0)
        True
    """
    if not isinstance(model, tca.Model | tca.Mixture | glm.Model):
        raise ValueError(f"unconstrained takes a TCA or glm model, not {type(model).__name__}.")
    coordinates: Any = of_glm if isinstance(model, glm.Model) else of_tca
    return coordinates.free(model), partial(coordinates.with_free, model)
