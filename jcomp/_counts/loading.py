"""Check counts and their arguments, and make the counts sparse where that is faster."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Array

from .._base import checks
from .._base.advice import Advice
from .._base.pytree import is_traced
from .._data import Samples, load, per_sample
from ..families import Declared, Family, declared
from ..linalg import safe_divide
from .batch import separate
from .moments import Average, Design, FeatureMoments, centered_with_moments, first_moments

_SPARSE_SIZE = 2**18  # smaller arrays are not worth converting
_SPARSE_DENSITY = 0.25
_SLAB = 2**18  # entries converted at a time, so that temporaries stay in cache
EACH_ALONE = jax.tree_util.Partial(safe_divide)


def read(
    counts: Any, family: Family, size_factors: Any, mask: Any, **loading: Any
) -> tuple[Samples, Design]:
    """Check the arguments of a fit, and return its batches as `Counts`."""
    samples = load_counts(counts, family, mask, size_factors, **loading)
    mask = checks.feature_mask(mask, samples.shape)
    for parameter in jax.tree.leaves(family) if isinstance(family, Declared) else []:
        sizes = zip(np.shape(parameter)[::-1], samples.shape[::-1], strict=False)
        if np.ndim(parameter) > len(samples.shape) or any(a not in (1, b) for a, b in sizes):
            raise ValueError(
                f"The family's parameter has shape {np.shape(parameter)}, but a sample has "
                f"shape {samples.shape}. Pass a number, or an array that broadcasts to a sample."
            )
    sizing, weighted = sizing_of(size_factors), loading.get("weights") is not None
    design = Design(family=family, mask=mask, shape=samples.shape, sizing=sizing, weighted=weighted)
    return samples.map(separate, mask), design


def measure(
    samples: Samples, design: Design, average: Average = EACH_ALONE
) -> tuple[Samples, FeatureMoments]:
    """Return the batches as `Residuals`, and their moments, if the counts can be fitted."""
    residuals, moments = centered_with_moments(samples, design, average)
    _check_moments(moments, samples.dtype)
    return residuals, moments


def measure_means(samples: Samples, design: Design) -> FeatureMoments:
    """Do as `measure` does, in one pass, for a method that needs no variances and no totals."""
    moments = first_moments(samples, design, EACH_ALONE)
    _check_moments(moments, samples.dtype)
    return moments


def _check_moments(moments: FeatureMoments, dtype: np.dtype) -> None:
    if is_traced(moments):
        return
    design = moments.design
    if design.sizing == "auto" and not moments.in_range:
        cause = "Some samples have negative totals, which cannot serve as their sizes."
        raise ValueError(Advice(cause, "give {size_factors} yourself", "leave them out"))
    if float(moments.count) < 2 and design.weighted:
        cause = (
            f"The weights add up to {float(moments.count):.3g}, and a covariance needs 2 samples."
        )
        raise ValueError(Advice(cause, "scale them so that an ordinary sample has the weight 1"))
    if float(moments.count) < 2:
        cause = (
            "A covariance cannot be estimated from a single sample. It needs at least 2 samples "
            f"that are not empty, and the data has {float(moments.count):.0f}."
        )
        raise ValueError(Advice(cause, "{transpose:put the samples first}"))
    if not moments.valid:
        raise ValueError(
            f"The counts' squares overflow {dtype}, or the family's variance is not finite. "
            "Replace huge values with NaN, or fit in float64 with JAX_ENABLE_X64=1."
        )


def check_rank(
    rank: int | None, samples: Samples, moments: FeatureMoments, key: Array | None = None
) -> int:
    """Refuse an impossible rank, and return the highest possible one."""
    n, p = samples.count or math.inf, math.prod(samples.shape)
    if not is_traced(moments):
        n, p = round(float(moments.count)), int(np.count_nonzero(np.asarray(moments.noise_var)))
    if rank is None and is_traced(moments, key):
        raise ValueError(
            "The rank cannot be chosen under jit, vmap or grad, since it sets shapes: give a rank."
        )
    most = int(min(n - 1, p))
    if rank is not None and rank > most:
        raise ValueError(
            f"rank is {rank}, but {n} samples of {p} features that can vary allow at most {most}. "
            "Lower it, or leave it out."
        )
    return most


def random_start(key: Array | None, samples: Samples, width: int) -> Any:
    """Turn the `key` argument into so many columns, from which an eigensolver starts."""
    shape = math.prod(samples.shape), width
    if key is not None and is_traced(key):
        return jax.random.normal(key, shape, samples.dtype)
    with jax.ensure_compile_time_eval():  # NumPy spares compiling a generator
        seed = 0 if key is None else np.asarray(jax.random.key_data(key))
    return np.random.default_rng(seed).standard_normal(shape).astype(samples.dtype)


def load_counts(
    counts: Any,
    family: Family,
    mask: Any,
    size_factors: Any,
    shape: tuple | None = None,
    covariates: Any = None,
    weights: Any = None,
    **options: Any,
) -> Samples:
    """Wrap counts as `Samples`, checking each block as it is read."""
    check_family(family)
    if isinstance(size_factors, str) and size_factors != "auto":
        raise ValueError(f"size_factors must be 'auto', an array or None, not {size_factors!r}.")
    sizes = None if isinstance(size_factors, str) else size_factors
    clean = partial(_clean, family=family, mask=mask, expected=shape)
    extras = {"size_factors": per_sample("size_factors", sizes), "covariates": covariates}
    extras["weights"] = per_sample("weights", weights)
    samples = load(counts, clean, extras, **options)
    return samples.replace(shape=shape or samples.shape).in_chunks()


def check_family(family: Any) -> None:
    """Refuse an object that is not a family."""
    if isinstance(family, type) or not isinstance(family, Family):
        raise ValueError(
            f"family must be an object with variance(mean), such as families.Poisson(), "
            f"not {family!r}."
        )


def sizes_as_fitted(size_factors: Any, sizing: str) -> Any:
    """Return the size factors for new samples, given how the model's fit was sized."""
    if size_factors is None and sizing == "given":
        remedy = "{size_factors:pass size_factors, or 'auto'}"
        raise ValueError(Advice(f"This model was fitted with size factors: {remedy}."))
    return "auto" if size_factors is None and sizing == "auto" else size_factors


def sizing_of(size_factors: object) -> str:
    """Return how a fit is sized: `"none"`, `"given"` or `"auto"`."""
    return "none" if size_factors is None else "auto" if isinstance(size_factors, str) else "given"


def _clean(block: Any, first: int, *, family: Family, mask: Any, expected: tuple | None) -> Any:
    shape = block.shape[1:]
    if expected is not None and shape not in (expected, (math.prod(expected),)):
        raise ValueError(
            f"The model is for samples of shape {expected}, so the data must have shape "
            f"(n, {', '.join(map(str, expected))}), not {block.shape}."
        )
    shape = expected or shape
    if mask is not None:
        checks.shaped(mask, shape, f"mask must have one sample's shape, {shape}")
    if is_traced(block):
        return block
    if isinstance(block, np.ndarray) and _worth_converting(block):
        block = _to_sparse(block.reshape(len(block), -1))
    if not is_traced(mask):
        _check_values(block, first, shape, family, mask)
    return block


def _worth_converting(block: np.ndarray) -> bool:
    if (
        block.size < _SPARSE_SIZE
        or block.dtype.kind not in "biuf"
        or jax.default_backend() != "cpu"
    ):
        return False
    probe = block[:: max(1, len(block) // 64)]
    return bool(np.count_nonzero(probe) < _SPARSE_DENSITY * probe.size)


def _to_sparse(flat: np.ndarray) -> scipy.sparse.csr_array:
    """Convert as `csr_array(flat)` does, several times faster."""
    n, p = flat.shape
    step = max(1, _SLAB // p)
    values, columns, ends = [], [], []
    for start in range(0, n, step):
        slab = flat[start : start + step].ravel()
        found = np.flatnonzero(slab != 0)
        values.append(slab[found])
        columns.append(found.astype(np.int32) % np.int32(p))
        ends.append(np.diff(np.searchsorted(found, np.arange(0, len(slab) + 1, p))))
    pointers = np.concatenate([[0], *ends]).cumsum()
    kind = np.result_type(flat.dtype, np.float32)
    data = np.concatenate(values, dtype=kind), np.concatenate(columns)
    index_type = np.int32 if pointers[-1] < 2**31 else np.int64
    return scipy.sparse.csr_array((*data, pointers.astype(index_type)), shape=(n, p))


def _check_values(
    block: Any, first: int, shape: tuple[int, ...], family: Family, mask: Any
) -> None:
    """Name the first usable entry that is infinite or beyond the family's bounds."""
    largest = float(np.finfo(np.float64).max)
    noise = declared(family)
    low, high = (-largest, largest) if is_traced(noise.bounds) else noise.bounds
    low, high = (
        np.maximum(np.asarray(low, float), -largest),
        np.minimum(np.asarray(high, float), largest),
    )
    sparse = scipy.sparse.issparse(block)
    entries = block.data if sparse else block.reshape(len(block), -1)
    if entries.size == 0:
        return
    least, most = np.fmin.reduce(entries, axis=None), np.fmax.reduce(entries, axis=None)
    if not (float(least) < low.max() or float(most) > high.min()):
        return

    def per_entry(values: Any) -> np.ndarray:
        flat = np.broadcast_to(values, shape).ravel()
        return flat[block.indices] if sparse else flat

    bad = (entries < per_entry(low)) | (entries > per_entry(high))
    bad &= per_entry(True if mask is None else np.asarray(mask, bool))
    if not bad.any():
        return
    at = int(bad.argmax())
    row, column = (
        (np.searchsorted(block.indptr, at, "right") - 1, block.indices[at])
        if sparse
        else divmod(at, entries.shape[1])
    )
    feature = np.unravel_index(column, shape)
    value, name = float(entries.flat[at]), type(family).__name__
    lowest, highest = (np.broadcast_to(limit, shape)[feature] for limit in (low, high))
    if math.isinf(value):
        cause = "infinity. Mark a missing entry with NaN."
    elif value < lowest:
        kind = "negative" if lowest == 0 else f"below {lowest:g}"
        cause = (
            f"{value:g}, but {name} data cannot be {kind}. Pass raw counts, with NaN if missing."
        )
    else:
        limit = f"{noise._ceiling}{highest:g}"
        cause = (
            f"{value:g}, but {name} data cannot be above {limit}. Mark a missing entry with NaN."
        )
    raise ValueError(f"Entry {[int(first + row), *map(int, feature)]} is {cause}")
