"""ePCA and glm on an `AnnData`, with the results where scanpy looks for a PCA."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from . import epca as _epca
from . import glm as _glm
from .families import Binomial, Family, Poisson
from .linalg import safe_divide, safe_sqrt

if TYPE_CHECKING:
    from anndata import AnnData

__all__ = ["epca", "glm"]

_BACKED_ROWS = 2048


def epca(
    adata: "AnnData",
    family: Family | None = None,
    rank: int | None = None,
    *,
    layer: str | None = None,
    size_factors: ArrayLike | str | None = "auto",
    mask_var: ArrayLike | str | None = "highly_variable",
    key_added: str | None = None,
    **options: Any,
) -> tuple[_epca.Model, _epca.Info]:
    """Fit raw counts, and store the result in place as `scanpy.pp.pca` does.

    `obsm["X_pca"]` gets the scores and `varm["PCs"]` the orthonormal directions along which they
    lie, in the space where each gene's noise has variance 1. `uns["pca"]` gets the signal's
    `variance` along each, its `variance_ratio` to all the variance in that space, and `params`.

    Args:
        adata: Cells by genes, in memory or backed by a file.
        family: The noise model. None is Poisson.
        rank: The number of components. None keeps those that stand above the noise.
        layer: The layer with the raw counts. None is `X`.
        size_factors: `"auto"` for each cell's total over the genes used, a column of `obs`, an
            array, or None. For binomial counts, which have their trials, `"auto"` is None.
        mask_var: The genes to use: a boolean column of `var`, an array, or None for all. The
            default is all of them where `var` has no such column.
        key_added: One key for `obsm`, `varm` and `uns`, to keep an earlier PCA.
        **options: The other options of `jcomp.epca.fit`.

    Returns:
        The model and its `Info`, as from `jcomp.epca.fit`.
    """
    family = Poisson() if family is None else family
    counts, size_factors, mask, params = _arguments(adata, family, layer, size_factors, mask_var)
    model, info = _epca.fit(counts, family, rank, size_factors=size_factors, mask=mask, **options)
    _check_rank(model)
    scores = _epca.scores(model, counts, size_factors=size_factors, in_sample=True)
    variance, deviation = np.array(model.spikes), safe_sqrt(model.noise)[None]
    noise = float(info.dispersion) * np.count_nonzero(model.noise_var)

    ratio = variance / (variance.sum() + noise)
    found = {"variance": variance, "variance_ratio": ratio, "params": params | {"method": "epca"}}
    _store(adata, key_added, model, scores, safe_divide(model.directions, deviation), found)
    return model, info


def glm(
    adata: "AnnData",
    rank: int | None = None,
    *,
    batch_key: str | Sequence[str] | None = None,
    family: Family | None = None,
    layer: str | None = None,
    size_factors: ArrayLike | str | None = "auto",
    mask_var: ArrayLike | str | None = "highly_variable",
    key_added: str | None = None,
    **options: Any,
) -> tuple[_glm.Model, _glm.Info]:
    """Fit the log rates of raw counts, and store the result in place as `scanpy.pp.pca` does.

    `obsm["X_pca"]` gets the scores, which are free of the batch and the depth, and `varm["PCs"]`
    each gene's change in log rate for a unit of each. `uns["pca"]` gets their `variance`, each
    one's `variance_ratio` to the sum of those, and `params`.

    Args:
        adata: Cells by genes, in memory or backed by a file.
        rank: The number of components. None keeps those that raise the evidence.
        batch_key: The column of `obs` that labels each cell's batch, or several covariates.
        family: The noise model. None is Poisson.
        layer: As in `epca`.
        size_factors: `"auto"` to learn each cell's, a column of `obs`, an array, or None.
        mask_var: As in `epca`.
        key_added: As in `epca`.
        **options: The other options of `jcomp.glm.fit`, but for poses and clusters.

    Returns:
        The model and its `Info`, as from `jcomp.glm.fit`.
    """
    if refused := options.keys() & {"transforms", "clusters", "covariates" if batch_key else ""}:
        raise ValueError(f"With these arguments, {min(refused)} needs jcomp.glm.fit.")
    family = Poisson() if family is None else family
    counts, size_factors, mask, params = _arguments(adata, family, layer, size_factors, mask_var)
    if batch_key is not None:
        keys = [batch_key] if isinstance(batch_key, str) else list(batch_key)
        options["covariates"] = {key: _column(adata.obs, "obs", key) for key in keys}
        params["batch_key"] = batch_key
    model, info = _glm.fit(counts, family, rank, size_factors=size_factors, mask=mask, **options)
    _check_rank(model)
    assert info.survey is not None
    variance = np.array(model.variances)
    ratio = variance / variance.sum()
    found = {"variance": variance, "variance_ratio": ratio, "params": params | {"method": "glm"}}
    _store(adata, key_added, model, info.survey.match.factors, model.components, found)
    return model, info


def _arguments(
    adata: "AnnData", family: Family, layer: str | None, size_factors: Any, mask_var: Any
) -> tuple[Any, Any, Any, dict[str, Any]]:
    """Return the counts, the size factors, the mask, and what scanpy's `params` say of them."""
    counts = _counts(adata, layer)
    if isinstance(size_factors, str) and size_factors != "auto":
        size_factors = _column(adata.obs, "obs", size_factors).to_numpy()
    elif isinstance(size_factors, str) and isinstance(family, Binomial):
        size_factors = None
    column = mask_var if isinstance(mask_var, str) else None
    if column == "highly_variable" and column not in adata.var:
        column = mask_var = None
    mask = mask_var if column is None else _column(adata.var, "var", column)
    named = {key: name for key, name in (("mask_var", column), ("layer", layer)) if name}
    params = {"zero_center": True, "use_highly_variable": column == "highly_variable"} | named
    return counts, size_factors, None if mask is None else np.asarray(mask), params


def _check_rank(model: _epca.Model | _glm.Model) -> None:
    if model.rank == 0:
        raise ValueError("No component stands above the noise. To keep some anyway, set rank.")


def _store(
    adata: "AnnData", key: str | None, model: Any, scores: Any, axes: Any, found: dict[str, Any]
) -> None:
    found["params"] |= {"family": type(model.family).__name__, "size_factors": model.size_factors}
    adata.obsm[key or "X_pca"] = np.array(scores)
    adata.varm[key or "PCs"] = np.array(axes).T
    adata.uns[key or "pca"] = found


def _counts(adata: "AnnData", layer: str | None) -> Any:
    if layer not in adata.layers and (layer is not None or adata.X is None):
        lacking = "X" if layer is None else f"layer {layer!r}"
        raise ValueError(f"adata has no {lacking}. Set layer to one of {list(adata.layers)}.")
    if layer is not None:
        return adata.layers[layer]

    def batches() -> Iterator[Any]:
        return (batch for batch, _, _ in adata.chunked_X(_BACKED_ROWS))

    return batches if adata.isbacked else adata.X


def _column(table: Any, attribute: str, name: str) -> Any:
    if name not in table:
        raise ValueError(f"adata.{attribute} has no column {name!r}, only {list(table)}.")
    return table[name]
