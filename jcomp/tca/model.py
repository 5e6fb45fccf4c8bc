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
from .screening import Screen

_LEARNED = ("mean", "loadings", "latent_var", "noise_var", "log_prior")
DROPPED = -1e9  # the log weight of a cluster that no likelihood, and no M-step, brings back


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
    background: Float[Array, "..."] | None = None
    screen: Screen | None = None
    count: Float[Array, ""] | float | None = None
    refine: bool = static(default=False)
    knots: tuple[int, ...] | None = static(default=None)

    @property
    def params(self) -> dict[str, Array]:
        """The learned arrays, for `jax.grad` and optax. `replace(**params)` puts them back."""
        fixed = {} if self.background is None else {"background": self.background}
        return {name: getattr(self, name) for name in _LEARNED} | fixed

    @property
    def rank(self) -> int:
        """The number of components."""
        return self.loadings.shape[-1 - len(self.transforms.latent_shape)]


class Model(_Parameters):
    """A transformed component analyser, in the data's units.

        factors ~ N(0, I)
        latent  ~ N(mean + factors · loadings, diag(latent_var))
        l       ~ softmax(log_prior)
        image   ~ N(Γ_l latent + background, diag(noise_var))

    Where Γ_l interpolates, the variance map is warped like the image: given l and the factors,
    the pixels are independent with variances Γ_l latent_var + noise_var.

    Attributes:
        mean: `latent_shape`.
        loadings: `(rank, *latent_shape)`.
        latent_var: `latent_shape`: noise that moves with the image.
        noise_var: `shape`, or a scalar: noise that stays with the sensor.
        log_prior: `(L,)`.
        transforms: The set Γ.
        mask: True at the observed pixels that count, or None for all.
        center: The training data's mean, which is subtracted before anything is squared.
        scale: Its standard deviation: the unit of the default floor and of the regularizer.
        background: `shape`: the pattern that stays with the sensor, or None.
        screen: What counts as a stuck pixel or a cosmic ray, which are repaired before the model
            sees an image; or None, to take images as they come.
        count: How many images were fitted, which tells how noisy the mean is.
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
        cluster = range(len(self))[cluster]
        own = {name: getattr(self, name)[cluster] for name in _LEARNED}
        if self.count is not None:
            own["count"] = self.count * jax.nn.softmax(self.log_weights)[cluster]
        return _with_shared(self, own)


class Classifier(Mixture):
    """A `Mixture` whose clusters are known classes.

    Attributes:
        classes: The labels, sorted, in the order of the clusters.
    """

    classes: tuple = static()


Either = TypeVar("Either", bound=Model | Mixture)


def _with_shared(source: _Parameters, learned: dict[str, Any], kind: Any = Model) -> Any:
    shared = {field.name: getattr(source, field.name) for field in dataclasses.fields(Model)}
    return kind._assemble(shared | learned)


def stack(models: list[Model], log_weights: Float[Array, " c"]) -> Mixture:
    """Make a mixture of models that share their transformations."""
    learned = {name: jnp.stack([getattr(model, name) for model in models]) for name in _LEARNED}
    return _with_shared(models[0], learned | {"log_weights": log_weights}, Mixture)


def as_mixture(model: Model | Mixture) -> Mixture:
    """View a model as a mixture of one, so that every algorithm is written once."""
    return model if isinstance(model, Mixture) else stack([model], jnp.zeros(1, model.mean.dtype))


def alive(mixture: Mixture) -> Bool[Array, " c"]:
    """Tell which clusters have not been dropped."""
    return mixture.log_weights > DROPPED / 2


@compiled
def subset(mixture: Mixture, clusters: Any) -> Mixture:
    """Return the mixture of the clusters with these indices."""
    names = (*_LEARNED, "log_weights")
    return mixture.replace(**{name: getattr(mixture, name)[clusters] for name in names})


def join(first: Mixture, second: Mixture) -> Mixture:
    """Return the clusters of both, with all else from the first."""
    pairs = {n: [getattr(first, n), getattr(second, n)] for n in (*_LEARNED, "log_weights")}
    return first.replace(**{name: jnp.concatenate(pair) for name, pair in pairs.items()})


@partial(compiled, static=1)
def with_rank(mixture: Mixture, rank: int) -> Mixture:
    """Keep the first components, or add ones of 0, which EM leaves at 0."""
    kept = mixture.loadings[:, :rank]
    widths = [(0, 0), (0, rank - kept.shape[1])] + [(0, 0)] * (kept.ndim - 2)
    return mixture.replace(loadings=jnp.pad(kept, widths))


def like(original: Either, mixture: Mixture) -> Either:
    """Undo `as_mixture`."""
    return cast(Either, mixture if isinstance(original, Mixture) else mixture[0])


def check_model(model: Model | Mixture) -> None:
    """Refuse anything but one model or mixture."""

    def unbatched(model: Model | Mixture) -> bool:
        return jnp.ndim(model.log_prior) == 1 + isinstance(model, Mixture)

    checks.one_model(model, Model | Mixture, "a TCA", unbatched)


class Standard(PyTree):
    """One cluster's parameters as the algorithms use them: flat, and in units of the data's scale.

    `basis` is W = [Λ μ], so that the latent image is W [factors; 1].
    """

    basis: Float[Array, "*c m k1"]
    latent_var: Float[Array, "*c m"]
    noise_var: Float[Array, "*c pixels_or_1"]
    log_prior: Float[Array, "*c l"]


def standardize(mixture: Mixture) -> Standard:
    """Return every cluster's parameters in standard form, along a leading axis."""
    clusters, size = len(mixture), math.prod(mixture.transforms.latent_shape)
    columns = jnp.concatenate([mixture.loadings, mixture.mean[:, None] - mixture.center], axis=1)
    return Standard(
        basis=columns.reshape(clusters, -1, size).swapaxes(1, 2) / mixture.scale,
        latent_var=mixture.latent_var.reshape(clusters, size) / mixture.scale**2,
        noise_var=mixture.noise_var.reshape(clusters, -1) / mixture.scale**2,
        log_prior=jax.nn.log_softmax(mixture.log_prior),
    )


def restore(mixture: Mixture, standard: Standard) -> Mixture:
    """Return `mixture` with the given standard parameters, in the data's units."""
    clusters, shape = len(mixture), mixture.transforms.latent_shape
    columns = standard.basis.swapaxes(1, 2).reshape(clusters, -1, *shape) * mixture.scale
    return mixture.replace(
        mean=columns[:, -1] + mixture.center,
        loadings=columns[:, :-1],
        latent_var=standard.latent_var.reshape(clusters, *shape) * mixture.scale**2,
        noise_var=standard.noise_var.reshape(mixture.noise_var.shape) * mixture.scale**2,
        log_prior=standard.log_prior,
    )
