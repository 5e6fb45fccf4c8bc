"""PCA of misaligned images (TCA), of noisy counts (ePCA) and of both (glm), in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import anndata, epca, families, glm, io, plot, sklearn, tca, transforms
    from ._base.advice import Advice
    from ._unconstrained import unconstrained
    from .io._models import load, save

__all__ = [
    "Advice",
    "anndata",
    "epca",
    "families",
    "glm",
    "io",
    "load",
    "plot",
    "save",
    "sklearn",
    "tca",
    "transforms",
    "unconstrained",
]
_HOMES = {
    "Advice": "._base.advice",
    "load": ".io._models",
    "save": ".io._models",
    "unconstrained": "._unconstrained",
}


def __getattr__(name: str) -> Any:
    # Importing on first use lets the command answer --help without loading JAX.
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name], __name__), name)
    if name in __all__:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
