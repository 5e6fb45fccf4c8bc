"""Scores, poses and denoising. A sample's result does not depend on the other samples."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._base.advice import Advice
from .._base.compiling import compiled, elementwise, seldom
from .._base.types import Data, Sizes
from .._counts import (
    Counts,
)
from .._data import ByRow, Samples, first_rows, for_each_sample
from .._poses import PoseMatch, offsets_and_angles, own_parameters
from ..linalg import einsum, safe_divide
from ..transforms.sets import check_crop, middle_of
from .chunks import Chunk, over_chunks
from .estep import with_responsibilities
from .loading import load_for
from .model import Model, check_model
from .rays import without_rays
from .readout import corrected_design, uncertain_params
from .state import Params, Rows
from .steps import elbo_of


class Match(PoseMatch):
    """Each sample's most likely cluster and pose; 0 where the model has none.

    Attributes:
        index: `(n,)`: the transformation's index in the set.
        probability: `(n,)`: its posterior probability, jointly with the cluster's.
        cluster: `(n,)`: the cluster.
        factors: `(n, rank)`: the `scores` in that cluster.
        offsets: `(n, axes)`: its shift in pixels.
        angles: `(n,)`: its rotation in degrees.
        params: Its `params`, if the set comes from `from_function`; or None.
        rotations: `(n, 3, 3)`: its rotation, if the set comes from `slices`; or None.
        sizes: `(n,)`: the sample's size factor or flux, which is about 1 on average.
    """

    sizes: Float[Array, "..."]


@for_each_sample
def match(
    model: Model, counts: Data, *, size_factors: Sizes = None, covariates: Any = None
) -> Match:
    """Return each sample's most likely cluster and pose, with its scores.

    Args:
        model: A fitted model.
        counts: `(n, *shape)`, in any form that `fit` takes.
        size_factors: On the scale of the fitted ones, or `"auto"`, the default if the fit used it.
        covariates: These samples' covariates, if the fit had any.
    """
    model, samples, rows, poses = _inferred(model, counts, size_factors, covariates)
    return first_rows(match_of(model, rows, poses), samples.counted())


@for_each_sample
def scores(
    model: Model,
    counts: Data,
    *,
    size_factors: Sizes = None,
    covariates: Any = None,
    in_sample: bool = False,
) -> Float[Array, "n rank"]:
    """Return each sample's coordinates along `model.components`.

    Batch effects, other covariates and size factors are removed. The distance between two samples
    is that between their log rates, with the weight μ / (1 + μ) for a feature of mean μ.

    Args:
        model: A fitted model.
        counts: As in `match`.
        size_factors: As in `match`.
        covariates: As in `match`.
        in_sample: Whether these samples were in the fit. With many features, overfitting inflates
            their scores, and this puts them on the scale of new samples. It has no effect with
            poses or clusters.
    """
    model, samples, rows, poses = _inferred(model, counts, size_factors, covariates, in_sample)
    return first_rows(match_of(model, rows, poses).factors, samples.counted())


@for_each_sample
def predict(
    model: Model, counts: Data, *, size_factors: Sizes = None, covariates: Any = None
) -> Int[Array, " n"]:
    """Return each sample's most probable cluster. The arguments are `match`'s."""
    return match(model, counts, size_factors=size_factors, covariates=covariates).cluster


@for_each_sample
def log_prob(
    model: Model, counts: Data, *, size_factors: Sizes = None, covariates: Any = None
) -> Float[Array, " n"]:
    """Return each sample's ELBO, a lower bound on its log-likelihood. See `match` for arguments.

    It covers the observed entries of `model.used`, and integrates out an automatic size or a flux.
    At rank 0 it is exact, unless the size is automatic or covariates meet interpolated poses.
    """
    model, samples, rows, _ = _inferred(model, counts, size_factors, covariates)
    return first_rows(_log_prob(model, rows), samples.counted())


@for_each_sample
def denoise(
    model: Model,
    counts: Data,
    *,
    size_factors: Sizes = None,
    covariates: Any = None,
    normalize: bool = False,
) -> Float[Array, "n ..."]:
    """Return the posterior mean of the expected counts as a dense array, with NaNs imputed.

    It averages over the factors, and any clusters and poses. Without poses, a feature that the fit
    left out as faulty comes back as it was measured.

    Args:
        model: A fitted model.
        counts: As in `match`.
        size_factors: As in `match`.
        covariates: As in `match`.
        normalize: Return the counts expected of a sample of average size.
    """
    model, samples, rows, poses = _inferred(model, counts, size_factors, covariates)
    return samples.collect(_denoise, model, ByRow(rows=rows), ByRow(rows=poses[2]), normalize)


@for_each_sample
def align(
    model: Model,
    counts: Data,
    *,
    size_factors: Sizes = None,
    covariates: Any = None,
    crop: bool = False,
) -> Float[Array, "n ..."]:
    """Return the registered counts, with each frame's most likely pose undone.

    Pixels that are out of view, masked or missing are filled with the expected counts.

    Args:
        model: A model with transformations.
        counts: As in `match`.
        size_factors: As in `match`.
        covariates: As in `match`.
        crop: Leave out the latent image's margin, so that the result has the frames' own shape.
    """
    check_model(model)
    if model.transforms is None:
        raise ValueError(Advice("This model has no poses to undo.", "fit it with {transforms}"))
    if crop:
        check_crop(model.transforms)
    middle = middle_of(model.transforms) if crop else ()
    model, samples, rows, poses = _inferred(model, counts, size_factors, covariates)
    found = ByRow(rows=match_of(model, rows, poses))
    return samples.collect(_align, model, ByRow(rows=rows), found)[:, *(middle or ())]


@elementwise
@seldom
def solve(
    counts: Counts, model: Model, params: Params | None, start: Rows | None
) -> tuple[Rows, tuple]:
    """Return one batch's posteriors, and what `Elbo.pose` says of them."""
    elbo = elbo_of(model, params := params or model._params, exact=True)
    counts = without_rays(counts, model, params.ceiling)

    def one(chunk: Chunk, start: Rows | None) -> tuple[tuple, None]:
        rows = with_responsibilities(
            elbo.solved(data := elbo.observe(chunk), start), params.log_weights, chunk
        )
        return (rows, elbo.pose(data, rows, elbo.evaluate(data, rows))), None

    (rows, poses), _ = over_chunks(one, counts, start, elbo.width, elbo.shared)
    return rows.replace(constant=elbo.constant(counts)), poses


@compiled
def match_of(model: Model, rows: Rows, poses: tuple) -> Match:
    """Choose each sample's cluster."""
    readout = model.readout.reshape(model.log_weights.size, *model.readout.shape[-2:])
    factors = (
        einsum("ncj,cjk->nck", corrected_design(model, rows), readout)
        * (rows.responsibility.sum(1) > 0)[:, None, None]
    )
    cluster = rows.responsibility.argmax(1)

    def best(each: Array) -> Array:
        return jax.vmap(lambda row, at: row[at])(each, cluster)

    index, probability, sizes = map(best, poses)
    offsets, angles = jnp.zeros((1, model.used.ndim)), jnp.zeros(1)
    if model.transforms is not None:
        offsets, angles = offsets_and_angles(model.transforms)
    return Match(
        index=index,
        probability=probability * best(rows.posterior),
        cluster=cluster,
        factors=best(factors),
        offsets=offsets[index].astype(sizes.dtype),
        angles=angles[index].astype(sizes.dtype),
        sizes=sizes,
        **({} if model.transforms is None else own_parameters(model.transforms, index)),
    )


def _inferred(
    model: Model, counts: Any, size_factors: Any, covariates: Any, in_sample: bool = False
) -> tuple[Model, Samples, Rows, tuple]:
    model, samples = load_for(model, counts, size_factors, covariates)
    params = uncertain_params(model) if in_sample else None
    rows, poses = samples.collect(solve, model, params, None, padded=True)
    return model, samples, rows, poses


@compiled
def _log_prob(model: Model, rows: Rows) -> Float[Array, " n"]:
    return jnp.where(
        rows.responsibility.sum(1) > 0, rows.log_prob(model.log_weights.reshape(-1)), 0
    )


def over_expected(function: Any, counts: Counts, model: Model, rows: Rows) -> tuple[Any, Any]:
    """Do as `over_chunks` does, for a `function(chunk, its expected counts)`."""
    elbo, counts = elbo_of(model, model._params), without_rays(counts, model, model.ceiling)

    def one(chunk: Chunk, rows: Rows) -> tuple[Any, Any]:
        return function(chunk, elbo.expected(elbo.observe(chunk), rows))

    return over_chunks(one, counts, rows, elbo.width, elbo.shared)


def _denoise(
    counts: Counts, model: Model, rows: Rows, sizes: Float[Array, "n c"], normalize: Any
) -> Float[Array, "b ..."]:
    used, average = model.used.reshape(1, -1), model.average.reshape(1, -1)

    def filled(chunk: Chunk, expected: Array) -> tuple[Array, None]:
        if model.transforms is not None:
            return expected, None
        measured = jnp.where(chunk.observed, chunk.counts, chunk.sizes[:, None] * average)
        return jnp.where(used, expected, measured * (average > 0)), None

    expected, _ = over_expected(filled, counts, model, rows)
    sizes = (rows.posterior * sizes).sum(1)
    expected = safe_divide(expected, jnp.where(normalize, sizes, 1)[:, None])
    return expected.reshape(len(expected), *model.used.shape)


def _align(counts: Counts, model: Model, rows: Rows, found: Match) -> Float[Array, "b ..."]:
    transforms, basis, used = model.transforms, model._basis, model.used.reshape(1, -1)
    assert transforms is not None

    def one(chunk: Chunk, part: tuple[Array, Match]) -> tuple[Array, None]:
        design, found = part
        table, owned = transforms._select(found.index), jax.nn.one_hot(found.cluster, len(basis))
        measured = jnp.ones_like(chunk.counts) * used * chunk.observed
        back, seen = table.undone(chunk.counts, measured)
        logs = einsum("ncj,cmj->nm", design * owned[..., None].astype(design.dtype), basis)
        share = jnp.minimum(seen, 1)
        return share * back + (1 - share) * found.sizes[:, None] * jnp.exp(logs), None

    counts = without_rays(counts, model, model.ceiling)
    aligned, _ = over_chunks(one, counts, (rows.design, found), 4 * basis.shape[1])
    return aligned.reshape(len(aligned), *transforms.latent_shape)
