"""Poisson frames x with rates flux · Γ exp(η), where the pose Γ and the flux are unknown.

The flux is integrated out, which makes a frame's total negative binomial. By Jensen's inequality
log Γ exp(η) is at least linear in the design, and exactly so if Γ only copies pixels. So the counts
enter through one correlation with a filter for each column, and a pose through the total that it
would show. In each cluster the factors have one posterior for all the poses.
"""

import math
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.control import transposed, unless_idle
from .._base.pytree import PyTree
from .._counts import Counts
from .._poses import Poses, poses_of
from ..families import NegativeBinomial
from ..linalg import einsum, safe_divide
from ..linalg.likelihoods import stirling
from . import newton
from .chunks import Chunk
from .estep import Elbo, Evaluation, Loadings
from .model import Model
from .state import Params, Rows

_DARK = -20.0  # the log rate of a pixel that shows no part of the latent image
_BRIGHTEST = 60  # log rate


class Frames(PyTree):
    """A chunk, correlated with the filters."""

    chunk: Chunk
    totals: Float[Array, " n"]
    correlations: Float[Array, "n c j l"]
    seen: Float[Array, "n p"] | None  # each frame's own usable pixels, if any can be missing


class Posterior(PyTree):
    """What each pose would mean for a frame."""

    joint: Float[Array, "n c l"]  # its log-likelihood
    fluxes: Float[Array, "n c l"]  # the flux's mean

    @property
    def amounts(self) -> tuple[Float[Array, "n c l"], Float[Array, "n c l"]]:
        """Each pose's probability, and that times the flux."""
        posterior = jax.nn.softmax(self.joint)
        return posterior, posterior * self.fluxes


def filters_of(basis: Float[Array, "c m j"], poses: Poses) -> Float[Array, "f t q"]:
    """Return log Γ exp(intercept), and the other columns as averaged with those rates."""
    c, m, j = basis.shape
    rates = jnp.exp(jnp.clip(basis[..., :1], -_BRIGHTEST, _BRIGHTEST))
    latent = jnp.concatenate([rates, rates * basis[..., 1:]], -1).swapaxes(0, 1)
    shown = poses.frames.gather(latent.reshape(m, c * j)).swapaxes(1, 2)
    rates, others = jnp.split(shown.reshape(len(shown), c, j, -1), [1], 2)
    logs = jnp.where(rates > 0, jnp.log(jnp.where(rates > 0, rates, 1)), _DARK)
    return jnp.concatenate([logs, safe_divide(others, rates)], 2).reshape(shown.shape)


class PosedElbo(Elbo):
    """The ELBO of a model with transformations."""

    basis: Float[Array, "c m j"]
    poses: Poses
    filters: Float[Array, "f t q"]
    shown: Float[Array, "f c w"]  # the total of exp(intercept) in each window
    loadings: Loadings  # of each cluster
    flux: NegativeBinomial

    @classmethod
    def of(cls, model: Model, params: Params, coupled: int = newton.COUPLED) -> Self:
        """Prepare these parameters for a model's kind of data."""
        assert model.transforms is not None
        poses = poses_of(model.transforms, model.used, params.basis.dtype)
        loadings = params.basis[..., 1 + len(model.covariate_center) :]
        shape: Any = model.flux_shape if params.log_shape is None else jnp.exp(params.log_shape)
        filters = filters_of(params.basis, poses)
        return cls(
            basis=params.basis,
            poses=poses,
            filters=filters,
            shown=poses.seen(jnp.exp(filters[:, :: params.basis.shape[-1]])),
            loadings=jax.vmap(lambda x: Loadings.of(x, jnp.zeros_like(x), coupled))(loadings),
            flux=NegativeBinomial(theta=jnp.reshape(shape, 1)),
        )

    @property
    def width(self) -> int:
        """That of the correlations, or of a sample's own latent images."""
        (c, m, j), (f, _, q) = self.basis.shape, self.filters.shape
        own = m if self.poses.one_window else max(m, f * q)
        return max(q, c * j * self.poses.entries, c * own * (j > 1))

    @property
    def shared(self) -> int:
        """That of the filters."""
        return self.filters.size

    @property
    def free(self) -> bool:
        """The factors."""
        return self.loadings.columns.shape[-1] > 1

    def constant(self, counts: Counts) -> Float[Array, " n"]:
        """Return the peak of the total's likelihood, and the multinomial coefficient."""

        def log_factorial(z: Array) -> Array:  # plus z, which cancels
            return stirling(z) + z * jnp.log(jnp.where(z > 0, z, 1))

        usable = self.poses.usable[:, None]
        totals, each = counts.values.dot(usable)[:, 0], counts.values.map(log_factorial)
        peak = self.flux._peak(totals, jnp.zeros(len(totals), int))
        return (peak + log_factorial(totals) - each.dot(usable)[:, 0]) * counts.counted

    def observe(self, chunk: Chunk) -> Frames:
        """Correlate."""
        counts = chunk.counts * self.poses.usable[None] * chunk.counted[:, None]
        slots = self.poses.correlate(self.filters, counts).transpose(2, 1, 0, 3)
        c, _, j = self.basis.shape
        return Frames(
            chunk=chunk.replace(counts=counts),
            totals=counts.sum(1),
            correlations=self.poses.by_member(slots).reshape(len(counts), c, j, -1),
            seen=None if chunk.complete else chunk.observed * self.poses.usable[None],
        )

    def initial_rows(self, data: Frames) -> Rows:
        """Take a rough Newton step in every pose, and average them by where they would end.

        Steps from the prior's mean would hold on to the pose that suits that mean.
        """
        (c, _, j), known = self.basis.shape, data.chunk.known
        zeros = jnp.zeros((len(known), c, j - known.shape[1]), known.dtype)
        rows = Rows.of(jnp.repeat(known[:, None], c, 1), zeros)
        if not self.free:
            return rows
        loadings, totals = self.loadings.columns[..., 1:], data.totals[:, None, None, None]
        powers = jnp.concatenate([self.loadings.columns, loadings**2], -1)
        images = (jnp.exp(self.basis[..., :1]) * powers).swapaxes(1, 2)
        shown = self._shown(jax.lax.collapse(images, 0, 2)[None], data.seen)
        shown = shown.reshape(len(shown), *images.shape[:2], -1)
        means, squares = jnp.split(safe_divide(shown[:, :, 1:], shown[:, :, :1]), 2, 2)
        gradients = data.correlations[:, :, rows.known :] - totals * means
        steps = gradients / (1 + totals * jnp.maximum(squares - means**2, 0))
        posterior = jax.nn.softmax(self._joint(data, rows)[0] + (steps * gradients).sum(2) / 2)
        factors = (posterior[:, :, None] * steps).sum(-1)
        damping = jax.vmap(newton.damping, (1, 0), 1)(factors, self.loadings.extremes[..., 1:])
        return Rows.of(rows.design[..., : rows.known], factors * damping)

    def evaluate(self, data: Frames, rows: Rows) -> Evaluation:
        """Keep what each pose would mean."""
        joint, fluxes, *shape = self._joint(data, rows)
        posterior, peak = jax.nn.softmax(joint), jax.nn.logsumexp(joint, -1)
        return Evaluation(
            value=peak - math.log(joint.shape[-1]) - rows.divergence(),
            magnitude=abs(peak) + abs(data.correlations[:, :, 0, 0]),
            shape=jnp.stack([(posterior * each).sum(-1) for each in shape], -1),
            details=Posterior(joint=joint, fluxes=fluxes),
        )

    def tempered(self, evaluation: Evaluation, lead: Any) -> Evaluation:
        """Scale the log-likelihoods."""
        joint = evaluation.details.joint
        gap = joint.max(-1, keepdims=True) - joint.mean(-1, keepdims=True)
        joint /= jnp.maximum(jax.lax.stop_gradient(gap) / lead, 1)
        return evaluation.replace(details=evaluation.details.replace(joint=joint))

    def newton_step(
        self, data: Frames, rows: Rows, evaluation: Evaluation
    ) -> tuple[Rows, Float[Array, "n c"]]:
        """Allow for the flux's following the factors."""
        posterior, fluxes = evaluation.details.amounts
        weights = self._exposed(fluxes, data.seen) * self._rates(rows)
        found = (posterior[:, :, None] * data.correlations[:, :, rows.known :]).sum(-1)
        slopes = found - einsum("ncm,cmk->nck", weights, self.loadings.columns[..., 1:])
        slopes = jnp.pad(slopes - rows.factors, [(0, 0), (0, 0), (1, 0)])
        precision = jnp.ones_like(slopes[:1, 0]).at[0, 0].set(jnp.asarray(self.flux.theta)[0])
        axes = jax.tree.map(lambda leaf: 1 if leaf.ndim > 1 else None, rows)
        each = jax.vmap(Loadings.newton_step, (0, axes, 1, 1, None), (axes, 1))
        target, gain = each(self.loadings, rows, slopes, weights, precision)
        return target.replace(log_size=rows.log_size), gain

    def statistics(self, data: Frames, rows: Rows, evaluation: Evaluation) -> dict[str, Array]:
        """Return the gradient in the filters, and the curvature at each latent pixel."""
        posterior, fluxes = (
            rows.responsibility[..., None] * each for each in evaluation.details.amounts
        )
        amounts = jax.lax.collapse(rows.design[..., None] * posterior[:, :, None], 1, 3)
        if self._alike:  # it stays on the canvas until `finished`
            curvature = self._on_canvas(fluxes, data.seen)
        else:
            variances, each = jnp.exp(rows.log_var), jax.vmap(newton.products, (1, 1, None))
            products = each(rows.design, variances, variances.shape[-1])
            exposed = self._exposed(fluxes, data.seen) * self._rates(rows)
            curvature = einsum("ctn,ncm->ctm", products, exposed)
        return {
            "filters": self.poses.accumulate(self._slots(amounts), data.chunk.counts),
            "curvature": curvature,
            "usage": posterior.sum(0),
        }

    def finished(self, statistics: dict[str, Array]) -> dict[str, Array]:
        """Carry the curvature of samples that are alike onto the latent image."""
        if not self._alike:
            return statistics
        exposed = self.poses.frames.scatter(statistics["curvature"].swapaxes(1, 2)).T
        rates = jnp.exp(jnp.minimum(self.basis[..., 0], _BRIGHTEST))
        return statistics | {"curvature": (exposed * rates)[:, None]}

    def pose(self, data: Frames, rows: Rows, evaluation: Evaluation) -> tuple[Array, Array, Array]:
        """Return the flux as the size."""
        posterior, fluxes = evaluation.details.amounts
        probability, pose = self.poses.best(self.poses.by_slot(posterior))
        return pose, probability, fluxes.sum(-1) * data.chunk.counted[:, None]

    def expected(self, data: Frames, rows: Rows) -> Float[Array, "n p"]:
        """Average the rates over the clusters, the poses, the flux and the factors."""

        def projected(rates: Float[Array, "c m"], amounts: Float[Array, "n c l"]) -> Array:
            frames = self.poses.frames.gather(rates.T).swapaxes(1, 2)
            return self.poses.render(frames, self._slots(amounts))

        amounts = rows.posterior[..., None] * self.evaluate(data, rows).details.amounts[1]
        if self._alike:
            return jnp.maximum(self.poses.render(jnp.exp(self.filters), self._slots(amounts)), 0)
        pairs = self._rates(rows), amounts[:, None]
        return jnp.maximum(jax.lax.map(lambda pair: projected(*pair)[0], pairs), 0)

    def exposure(self, poses: int, amounts: Float[Array, "c l"] | float = 1) -> Float[Array, "c m"]:
        """Return how much of each latent pixel the average pose shows, given each one's amount."""
        amounts = amounts * jnp.ones((len(self.basis), poses), self.basis.dtype)
        return self._exposed(amounts[None])[0] / poses

    @property
    def _alike(self) -> bool:
        """Whether all samples have the same latent images."""
        return self.basis.shape[-1] == 1

    def _rates(self, rows: Rows) -> Float[Array, "n c m"]:
        """Return E exp(η)."""
        left = jnp.concatenate([rows.design, jnp.exp(rows.log_var) / 2], -1)
        right = jnp.concatenate([self.basis, self.loadings.columns[..., 1:] ** 2], -1)
        return jnp.exp(jnp.minimum(einsum("ncj,cmj->ncm", left, right), _BRIGHTEST))

    def _joint(self, data: Frames, rows: Rows) -> tuple[Array, ...]:
        """Return each pose's log-likelihood, the flux's mean in it, and the shape's two terms."""
        shown = self._totals(data) if self._alike else self._shown(self._rates(rows), data.seen)
        shown = jnp.maximum(shown, math.exp(_DARK))
        n, totals = len(data.totals), data.totals[:, None]
        logs = jax.lax.collapse(jnp.log(shown), 1)
        terms = self.flux._elbo_terms(totals, logs + data.chunk.log_sizes[:, None], 0)
        value, expected, *shape = (
            each.reshape(n, *shown.shape[1:])
            for each in (terms.value - totals * logs, totals - terms.slope, *terms[-2:])
        )
        joint = (rows.design[..., None] * data.correlations).sum(2) + value
        return joint, expected / shown, *shape

    def _slots(self, amounts: Float[Array, "n c l"]) -> Float[Array, "f c n s"]:
        return self.poses.by_slot(amounts).transpose(2, 1, 0, 3)

    def _gaps(self, seen: Float[Array, "n p"]) -> Array:
        return (seen != self.poses.usable[None]).any()

    def _totals(self, data: Frames) -> Float[Array, "n c l"]:
        """Add up the rates that each pose shows, for samples that are alike."""
        poses, seen = self.poses, data.seen
        shape = self._slots(data.correlations[:, :, 0]).shape
        n = shape[2] if seen is not None else 1

        def whole() -> Array:
            return jnp.broadcast_to(self.shown[:, :, None], (*shape[:2], n, shape[3]))

        def with_gaps() -> Array:
            assert seen is not None
            return poses.correlate(jnp.exp(self.filters), seen)

        slots = whole() if seen is None else unless_idle(self._gaps(seen), with_gaps, whole)
        return poses.by_member(slots.transpose(2, 1, 0, 3))

    def _on_canvas(
        self, amounts: Float[Array, "n c l"], seen: Array | None
    ) -> Float[Array, "f c q"]:
        """Give each pose's amount to the pixels that it shows, for all the frames together."""
        poses, slots = self.poses, self._slots(amounts)

        def whole() -> Array:
            return poses.spread(slots.sum((2, 3))[..., None] if poses.one_window else slots.sum(2))

        if seen is None:
            return whole()
        return unless_idle(self._gaps(seen), lambda: poses.accumulate(slots, seen), whole)

    def _exposed(
        self, amounts: Float[Array, "n c l"], seen: Array | None = None, together: bool = False
    ) -> Float[Array, "b c m"]:
        """Give each pose's amount to the latent pixels that it shows, for each frame or for all."""
        poses = self.poses

        def with_gaps(amounts: Array, seen: Array) -> Float[Array, "c m"]:
            canvas = poses.accumulate(self._slots(amounts), seen)
            return poses.frames.scatter(canvas.swapaxes(1, 2)).T

        def whole() -> Array:
            given = amounts.sum(0, keepdims=True) if together else amounts
            slots = poses.by_slot(jax.lax.collapse(given, 0, 2)).transpose(1, 2, 0)
            windows = slots.sum(1, keepdims=True) if poses.one_window else slots
            ones = jnp.ones(self.filters.shape[::2], amounts.dtype)
            return poses.exposure(ones, windows).T.reshape(*given.shape[:2], -1)

        if seen is None:
            return whole()
        groups = (amounts[None], seen[None]) if together else (amounts[:, None], seen[:, None])
        gaps = self._gaps(seen)
        return unless_idle(gaps, lambda: jax.lax.map(lambda x: with_gaps(*x), groups), whole)

    def _shown(self, rates: Float[Array, "b c m"], seen: Array | None) -> Float[Array, "n c l"]:
        """Add up the rates that each pose shows: `_exposed` transposed."""
        image = jax.ShapeDtypeStruct((1, len(self.poses.usable)), rates.dtype)
        f, _, _, s = jax.eval_shape(self.poses.correlate, self.filters, image).shape
        shape = len(rates if seen is None else seen), rates.shape[1], f * s
        return transposed(partial(self._exposed, seen=seen, together=len(rates) == 1), shape, rates)
