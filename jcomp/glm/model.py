"""The fitted model."""

import math
from typing import Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base import checks
from .._base.pytree import PyTree, foreign, static
from ..transforms import Transforms
from .batches import Labels, Mixture
from .covariates import Coding
from .priors import Grid
from .sizes import SizePrior
from .state import Params, State


class Model(PyTree):
    """Counts x whose log rate η is linear in the covariates c and in some factors y.

        y ~ N(0, I), or the `mixture`
        η = intercept + (c − covariate_center) · effects + y · loadings
        x ~ family, independently for each feature, with mean (size factor) · Γ exp(η)

    Γ is one of `transforms`, all equally likely, or nothing. For the binomial, η is the logit. If
    the fit had `clusters`, the first six arrays and `readout` have a leading axis of clusters.
    With poses or clusters, the four attributes before `ceiling` are None.

    Attributes:
        intercept: `latent shape`, which without transformations is a sample's.
        effects: `(covariates, *latent shape)`: for a unit of each column of the `coding`.
        loadings: `(rank, *latent shape)`.
        components: `(rank, *latent shape)`: the change in η for a unit of each of the `scores`.
        variances: `(rank,)`: of the scores, descending; near 0 for an unsupported component.
        log_weights: The logarithm of each cluster's mixing weight.
        readout: `(1 + covariates + rank, rank)`: maps 1, the standardized c and y to the scores.
        family: The noise model, with θ if that was learned.
        transforms: The set of poses, or None.
        flux_shape: With poses, a frame's flux over its size factor is gamma with this shape and
            mean 1. It is large if the flux is steady.
        mask: False at the features that are ignored, or None.
        used: `shape`: False also at those that the fit left out: empty, stuck, dead or hot.
        average: `shape`: the mean counts of a fitted sample of average size.
        count: The number of fitted samples, or their total weight.
        coding: For each covariate, its name, its labels as text, and whether a slope follows
            their columns. None for covariates that came as an array of columns.
        groups: For each column, the number of the covariate whose label it is, or 0.
        covariate_center: `(covariates,)`: their mean in the fit.
        covariate_scale: `(covariates,)`: their standard deviation; 1 for labels.
        size_factors: The kind of size factors: `"none"`, `"given"` or `"auto"`.
        size_reference: The mean of the fit's size factors, by which new ones are divided.
        size_prior: The distribution of automatic sizes, or None.
        mixture: The factors' prior, if the covariates have labels; or None.
        outlier_limit: `shape`: half the deviance beyond which a count loses weight.
        loading_var: `(rank, *shape)`: the posterior variance of the loadings.
        ceiling: With poses or clusters, the largest share of a sample's total that one feature can
            expect. A count far beyond that, such as a cosmic ray, is taken as missing.
        state: From `init` and `m_step` or in a `Progress`, what the fit needs to continue.
    """

    intercept: Float[Array, "..."]
    effects: Float[Array, "..."]
    loadings: Float[Array, "..."]
    components: Float[Array, "..."]
    variances: Float[Array, "..."]
    log_weights: Float[Array, "..."]
    readout: Float[Array, "..."]
    family: Any = foreign()
    transforms: Transforms | None
    flux_shape: Float[Array, "..."] | None
    mask: Bool[Array, "..."] | None
    used: Bool[Array, "..."]
    average: Float[Array, "..."]
    count: Float[Array, "..."] | None
    coding: Coding | None = static()
    groups: tuple[int, ...] = static()
    covariate_center: Float[Array, "..."]
    covariate_scale: Float[Array, "..."]
    size_factors: str = static()
    size_reference: Float[Array, "..."]
    size_prior: SizePrior | None = None
    mixture: Mixture | None = None
    outlier_limit: Float[Array, "..."] | None = None
    loading_var: Float[Array, "..."] | None = None
    ceiling: Float[Array, "..."] | None = None
    state: State | None = None

    @property
    def rank(self) -> int:
        """The number of components, those with variance 0 included."""
        return self.variances.shape[-1]

    @property
    def levels(self) -> tuple[str, ...] | None:
        """The labels of the only covariate, as text, in the order of `effects`; or None."""
        return self.coding[0][1] or None if self.coding and len(self.coding) == 1 else None

    @property
    def _labels(self) -> Labels:
        return Labels(groups=self.groups, shares=self.covariate_center, count=self.count)

    @property
    def _sized(self) -> bool:
        """Whether each sample's size is inferred."""
        return self.transforms is not None or self.size_factors == "auto"

    @property
    def _latent_shape(self) -> tuple[int, ...]:
        return self.used.shape if self.transforms is None else self.transforms.latent_shape

    @property
    def _grid(self) -> Grid:
        return Grid(self._latent_shape, self.transforms is not None and self.transforms._sections)

    @property
    def _basis(self) -> Float[Array, "c m j"]:
        """Each cluster's intercept, standardized effects and loadings, as columns."""
        clusters, size = self.log_weights.size, math.prod(self._latent_shape)
        parts = self.intercept, self.effects, self.loadings
        flat = [part.reshape(clusters, part.size // (clusters * size), size) for part in parts]
        flat[1] *= self.covariate_scale[None, :, None]
        return jnp.concatenate(flat, 1).swapaxes(1, 2)

    @property
    def _params(self) -> Params:
        """The parameters, as certain."""
        return Params(
            basis=self._basis,
            log_weights=self.log_weights.reshape(-1),
            log_limit=None if self.outlier_limit is None else jnp.log(self.outlier_limit).ravel(),
            ceiling=self.ceiling,
            size_prior=self.size_prior if self.size_factors == "auto" else None,
            mixture=self.mixture,
        )

    def _with(
        self, basis: Float[Array, "c m j"], log_weights: Float[Array, " c"], mixed: bool
    ) -> Self:
        """Undo `_basis`. The components are left blank."""
        (clusters, _, width), known = basis.shape, 1 + len(self.covariate_center)
        lead, rank = (clusters,) * mixed, width - known

        def images(columns: Array) -> Array:
            return columns.swapaxes(1, 2).reshape(*lead, columns.shape[2], *self._latent_shape)

        return self.replace(
            intercept=basis[..., 0].reshape(*lead, *self._latent_shape),
            effects=images(basis[..., 1:known] / self.covariate_scale[None, None]),
            loadings=(loadings := images(basis[..., known:])),
            components=jnp.zeros_like(loadings),
            variances=jnp.zeros((*lead, rank), basis.dtype),
            log_weights=log_weights.reshape(lead),
            readout=jnp.zeros((*lead, width, rank), basis.dtype),
        )


def check_model(model: Model) -> None:
    """Refuse anything but a single model."""
    checks.one_model(model, Model, "a glm", lambda model: jnp.ndim(model.size_reference) == 0)
