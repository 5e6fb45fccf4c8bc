"""The parameters of a TCA, of a mixture of them, and of a classifier."""

import dataclasses
import math
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base import checks
from .._base.compiling import compiled
from .._base.pytree import PyTree, static
from ..transforms import Transforms
from .schedule import PLAIN, Schedule, Stage

_PARAMS = ("mean", "loadings", "latent_var", "noise_var", "log_prior")
_PER_CLUSTER = (*_PARAMS, "nuisance", "smoothness")
SENSOR_SHARE = (
    0.1  # of the noise, where the data cannot tell. With more, it keeps what should move.
)
DROPPED = -1e9  # the log weight of a cluster that no likelihood, and no M-step, brings back


class Nuisance(PyTree):
    """The priors on what differs between images and is of no interest.

    Attributes:
        brightness: `(2, 2)`: a square root of the covariance of an image's gain and level.
        dof: The degrees of freedom of Student's t over images. With few, their noise scales differ.
            With None, as in a classifier, all have the same.
        tail: The number of deviations beyond which a pixel's noise has power-law tails.
        junk: The share of the images that show nothing.
    """

    brightness: Float[Array, "..."]
    dof: Float[Array, "..."] | None
    tail: Float[Array, "..."]
    junk: Float[Array, "..."]


class _Parameters(PyTree):
    mean: Float[Array, "..."]
    loadings: Float[Array, "..."]
    latent_var: Float[Array, "..."]
    noise_var: Float[Array, "..."]
    log_prior: Float[Array, "..."]
    transforms: Transforms
    mask: Bool[Array, "..."] | None = None
    center: Float[Array, ""] | float = 0.0
    scale: Float[Array, ""] | float = 1.0
    nuisance: Nuisance | None = None
    smoothness: Float[Array, "..."] | None = None
    background: Float[Array, "..."] | None = None
    background_var: Float[Array, ""] | None = None
    noise_spectrum: Float[Array, "..."] | None = None
    count: Float[Array, ""] | float | None = None
    schedule: Schedule | None = None
    refine: bool = static(default=False)
    knots: tuple[int, ...] | None = static(default=None)

    @property
    def params(self) -> dict[str, Array]:
        """The learned arrays, for `jax.grad` and optax. `replace(**params)` puts them back."""
        shared = {} if self.background is None else {"background": self.background}
        return {name: getattr(self, name) for name in _PARAMS} | shared

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.loadings.shape[-1 - len(self.transforms.latent_shape)]


class Model(_Parameters):
    """A transformed component analyser, in the data's units.

        factors ~ N(0, I)
        l       ~ softmax(log_prior)
        image   = Γ_l (gain · mean + factors · loadings) + level + background + noise

    The noise is independent between pixels, with variances Γ_l latent_var + noise_var. `nuisance`
    gives each image its gain, its level and its noise scale, and gives the noise heavy tails.

    Attributes:
        mean: `latent_shape`.
        loadings: `(rank, *latent_shape)`.
        latent_var: `latent_shape`: noise that moves with the image.
        noise_var: `shape`, or a scalar: noise that stays with the sensor.
        log_prior: `(L,)`.
        transforms: The set Γ.
        mask: True at the observed pixels that count, or None for all.
        center: The training data's typical value, which is subtracted before anything is squared.
        scale: Its typical deviation: the unit of the default floor.
        nuisance: A `Nuisance`. With None, as in the paper, the gain is 1, the level is 0 and the
            noise is Gaussian.
        smoothness: `(2, bands)`: the Wiener gains that their learned priors give the loadings and
            the mean, by band of frequencies; or None.
        background: `shape`: the pattern that stays with the sensor, or None.
        background_var: The learned variance that shrinks it. It is None under `background=True`.
        noise_spectrum: For a fit with `transfer`, the noise's relative power in rings of
            frequencies, from 0 in steps of one cycle an image; or None. An image less `center` is
            then filtered, and has Gaussian noise of that colour, which takes the level's place.
        count: How many images were fitted.
        schedule: The annealing that the next steps follow. It is None once `fit` has finished.
        refine: Whether poses are continuous.
        knots: How many knots the smooth warp has on each axis, or None.
    """


class Mixture(_Parameters):
    """Several TCAs with one set of transformations. `mixture[k]` is cluster k's `Model`.

    It has the fields of `Model`, the learned ones with a leading axis of clusters.

    Attributes:
        log_weights: `(clusters,)`: each cluster's log prior probability.
    """

    log_weights: Float[Array, "..."]

    @property
    def params(self) -> dict[str, Array]:
        """The learned arrays, for `jax.grad` and optax. `replace(**params)` puts them back."""
        return super().params | {"log_weights": self.log_weights}

    def __len__(self) -> int:
        return len(self.log_weights)

    def __getitem__(self, cluster: int) -> Model:
        return cluster_of(self, range(len(self))[cluster])


class Classifier(Mixture):
    """A `Mixture` whose clusters are known classes.

    Attributes:
        classes: The labels, sorted, in the order of the clusters.
    """

    classes: tuple = static()


Either = TypeVar("Either", bound=Model | Mixture)


def _per_cluster(model: _Parameters) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _PER_CLUSTER}


def _with_shared(source: _Parameters, own: dict[str, Any], kind: Any = Model) -> Any:
    shared = {field.name: getattr(source, field.name) for field in dataclasses.fields(Model)}
    return kind._assemble(shared | own)


def learned(mixture: Mixture) -> dict[str, Any]:
    """Return every field that an M-step changes."""
    shared = "log_weights", "background", "background_var", "noise_spectrum", "schedule"
    return _per_cluster(mixture) | {name: getattr(mixture, name) for name in shared}


def cluster_of(mixture: Mixture, cluster: Any) -> Model:
    """Return one cluster's model. The index may be traced."""
    own = jax.tree.map(lambda leaf: leaf[cluster], _per_cluster(mixture))
    if mixture.count is not None:
        own["count"] = cluster_sizes(mixture)[cluster]
    return _with_shared(mixture, own)


def cluster_sizes(mixture: Mixture) -> Float[Array, " c"]:
    """Return how many of the fitted images each cluster has."""
    assert mixture.count is not None
    return mixture.count * jax.nn.softmax(mixture.log_weights)


def pixel_variances(mixture: Mixture) -> Float[Array, "c m"]:
    """Return the noise of each latent pixel, with the sensor's harmonic mean."""
    sensor = 1 / (1 / mixture.noise_var.reshape(len(mixture), -1)).mean(1, keepdims=True)
    return mixture.latent_var.reshape(len(mixture), -1) + sensor


def latent_variances(mixture: Mixture) -> Float[Array, "c m"]:
    """Return the same in the latent image's units, which an operator may scale."""
    return pixel_variances(mixture) / mixture.transforms._power(mixture.mean.dtype)


def resamples(mixture: Mixture) -> bool:
    """Tell whether the images are resampled onto the latent one, as for refined affine poses."""
    return mixture.refine and not mixture.transforms._chained and mixture.noise_spectrum is None


def stack(models: list[Model], log_weights: Float[Array, " c"]) -> Mixture:
    """Make a mixture of models that share their transformations."""
    own = jax.tree.map(lambda *leaves: jnp.stack(leaves), *map(_per_cluster, models))
    return _with_shared(models[0], own | {"log_weights": log_weights}, Mixture)


def as_mixture(model: Model | Mixture) -> Mixture:
    """View a model as a mixture of one, so that every algorithm is written once."""
    return model if isinstance(model, Mixture) else stack([model], jnp.zeros(1, model.mean.dtype))


def like(original: Either, mixture: Mixture) -> Either:
    """Undo `as_mixture`."""
    return cast(Either, mixture if isinstance(original, Mixture) else mixture[0])


def alive(mixture: Mixture) -> Bool[Array, " c"]:
    """Tell which clusters have not been dropped."""
    return mixture.log_weights > DROPPED / 2


def stage_of(mixture: Mixture) -> Stage:
    """Return the row of the schedule that the next step takes."""
    return PLAIN if mixture.schedule is None else mixture.schedule.stage


@compiled
def subset(mixture: Mixture, clusters: Any) -> Mixture:
    """Return the mixture of the clusters with these indices."""
    own = _per_cluster(mixture) | {"log_weights": mixture.log_weights}
    return mixture.replace(**jax.tree.map(lambda leaf: leaf[clusters], own))


@partial(compiled, static=1)
def with_rank(mixture: Mixture, rank: int) -> Mixture:
    """Keep the first components."""
    return mixture.replace(loadings=mixture.loadings[:, :rank])


def check_model(model: Model | Mixture) -> None:
    """Refuse anything but one model or mixture."""

    def unbatched(model: Model | Mixture) -> bool:
        return jnp.ndim(model.log_prior) == 1 + isinstance(model, Mixture)

    checks.one_model(model, Model | Mixture, "a TCA", unbatched)


class Standard(PyTree):
    """One cluster's parameters as the algorithms use them: flat, and in units of the data's scale.

    `basis` is W = [Λ μ]. Each column of `brightness` is the gain and the level of one more factor.
    """

    basis: Float[Array, "*c m k1"]
    brightness: Float[Array, "*c 2 b"]
    latent_var: Float[Array, "*c m"]
    noise_var: Float[Array, "*c pixels_or_1"]
    log_prior: Float[Array, "*c l"]

    @property
    def active(self) -> Bool[Array, "*c k"]:
        """Which components take part. A loading of 0 is the mark of one that does not."""
        return (self.basis[..., :-1] != 0).any(-2)

    def extend(self, basis: Float[Array, "*b k1"]) -> Float[Array, "*b j1"]:
        """Put the loadings of the gain and the level before the mean, in any view of W."""
        mean, shape = basis[..., -1:], (1,) * (basis.ndim - 1) + self.brightness.shape[1:]
        gain, level = (row.reshape(shape) for row in self.brightness)
        return jnp.concatenate([basis[..., :-1], gain * mean + level, mean], -1)


def standardize(mixture: Mixture) -> Standard:
    """Return every cluster's parameters in standard form, along a leading axis."""
    clusters, size = len(mixture), math.prod(mixture.transforms.latent_shape)
    loadings = mixture.loadings
    if mixture.schedule is not None:
        loadings = jnp.where(_admitted(mixture), loadings, 0)
    columns = jnp.concatenate([loadings, mixture.mean[:, None] - mixture.center], axis=1)
    brightness = jnp.zeros((clusters, 2, 0), columns.dtype)
    if mixture.nuisance is not None:
        gain, level = jnp.unstack(mixture.nuisance.brightness, axis=1)
        level = (level + gain * mixture.center) / mixture.scale
        # Coloured noise holds the level, at frequency 0.
        brightness = jnp.stack([gain, level * (mixture.noise_spectrum is None)], 1)
    return Standard(
        basis=columns.reshape(clusters, -1, size).swapaxes(1, 2) / mixture.scale,
        brightness=brightness,
        latent_var=mixture.latent_var.reshape(clusters, size) / mixture.scale**2,
        noise_var=mixture.noise_var.reshape(clusters, -1) / mixture.scale**2,
        log_prior=jax.nn.log_softmax(mixture.log_prior),
    )


def restore(mixture: Mixture, standard: Standard) -> Mixture:
    """Return `mixture` with the given standard parameters, in the data's units."""
    clusters, shape = len(mixture), mixture.transforms.latent_shape
    columns = standard.basis.swapaxes(1, 2).reshape(clusters, -1, *shape) * mixture.scale
    loadings, nuisance = columns[:, :-1], mixture.nuisance
    if mixture.schedule is not None:
        # Those that take part before the images are registered would learn their shifts.
        learning = _admitted(mixture) & stage_of(mixture).registered
        loadings = jnp.where(learning, loadings, mixture.loadings)
    if nuisance is not None:
        gain, level = jnp.unstack(standard.brightness, axis=1)
        level = level * mixture.scale - gain * mixture.center
        nuisance = nuisance.replace(brightness=jnp.stack([gain, level], 1))
    return mixture.replace(
        mean=columns[:, -1] + mixture.center,
        loadings=loadings,
        nuisance=nuisance,
        latent_var=standard.latent_var.reshape(clusters, *shape) * mixture.scale**2,
        noise_var=standard.noise_var.reshape(mixture.noise_var.shape) * mixture.scale**2,
        log_prior=standard.log_prior,
    )


def _admitted(mixture: Mixture) -> Bool[Array, "..."]:
    """Tell which loadings take part. The others wait for the schedule, and count as 0."""
    assert mixture.schedule is not None
    axes = (1,) * len(mixture.transforms.latent_shape)
    return mixture.schedule.admitted(mixture.rank).reshape(1, mixture.rank, *axes)
