"""ePCA and glm on an `AnnData`, with the results where scanpy looks for a PCA."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from . import epca as _epca
from . import glm as _glm
from .families import Binomial, Counting, Family, Poisson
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
        adata: Cells by genes, in memory or backed by a file. A subset of a backed file is loaded,
            since AnnData cannot store results in a view.
        family: The noise model. None is Poisson.
        rank: The number of components. None keeps those that stand above the noise.
        layer: The layer with the counts, `"X"`, or `"raw"` for `adata`'s genes in `raw.X`. None is
            `X`, unless that has been normalized or dropped and `raw.X` holds counts.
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
        adata: As in `epca`.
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
        params["batch_key"] = batch_key if isinstance(batch_key, str) else keys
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
    counts, layer = _counts(adata, layer, isinstance(family, Counting))
    if isinstance(size_factors, str) and size_factors != "auto":
        size_factors = _column(adata.obs, "obs", size_factors).to_numpy()
    elif isinstance(size_factors, str) and isinstance(family, Binomial):
        size_factors = None
    column = mask_var if isinstance(mask_var, str) else None
    if column == "highly_variable" and column not in adata.var:
        column = mask_var = None
    mask = mask_var if column is None else _flags(_column(adata.var, "var", column))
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
    if adata.isbacked and adata.is_view:
        type(adata).__init__(adata, adata.to_memory())  # as a view in memory does when it is set
    adata.obsm[key or "X_pca"] = np.array(scores)
    adata.varm[key or "PCs"] = np.array(axes).T
    adata.uns[key or "pca"] = found


def _counts(adata: "AnnData", layer: str | None, counting: bool) -> tuple[Any, str | None]:
    """Return a matrix, or batches of one that stays in its file, and the layer that it is."""
    if layer is not None and layer in adata.layers:
        return adata.layers[layer], layer
    has_x = "X" in adata.file if adata.isbacked and adata.file.is_open else adata.X is not None
    if layer is None and adata.raw is not None:
        normalized = has_x and counting and not _are_counts(adata.X) and _are_counts(adata.raw.X)
        layer = "raw" if normalized or not has_x else None
    choices = ["X"] * has_x + ["raw"] * (adata.raw is not None)
    if (layer or "X") not in choices:
        lacking = "X" if layer is None else f"layer {layer!r}"
        raise ValueError(
            f"adata has no {lacking}. Set layer to one of {[*choices, *adata.layers]}."
        )
    matrix, genes = (adata.raw.X, _genes_in_raw(adata)) if layer == "raw" else (adata.X, None)

    def rows(part: Any) -> Any:
        return part if genes is None else part[:, genes]

    def batches() -> Iterator[Any]:
        return (rows(matrix[i : i + _BACKED_ROWS]) for i in range(0, adata.n_obs, _BACKED_ROWS))

    return batches if adata.isbacked and not adata.is_view else rows(matrix), layer


def _are_counts(matrix: Any) -> bool:
    """Tell counts from normalized values by the first cells."""
    first = matrix[:_BACKED_ROWS]
    values = first.data if sparse.issparse(first) else np.asarray(first)
    return not ((values < 0) | (values % 1 > 0)).any()


def _genes_in_raw(adata: "AnnData") -> np.ndarray | None:
    """`raw` keeps the genes that `adata` has since lost. Return the others' columns, if so."""
    names = adata.raw.var_names
    if names.equals(adata.var_names):
        return None
    if not names.is_unique or not adata.var_names.isin(names).all():
        raise ValueError(
            "The names in adata.raw repeat, or lack some of adata's genes. Fit "
            'adata.raw.to_adata(), or set layer to "X".'
        )
    return names.get_indexer(adata.var_names)


def _flags(column: Any) -> np.ndarray:
    """AnnData saves booleans that have gaps as categories or as text. A gap is False."""
    flags = column.astype(object).where(column.notna(), False).tolist()
    return np.array([{"true": True, "false": False}.get(str(flag).lower(), flag) for flag in flags])


def _column(table: Any, attribute: str, name: str) -> Any:
    if name not in table:
        raise ValueError(f"adata.{attribute} has no column {name!r}, only {list(table)}.")
    return table[name]
