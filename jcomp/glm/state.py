"""All that a fit learns and carries from step to step.

The axes are n samples, c clusters, m latent pixels or features, k factors, and j columns: the
intercept's, the covariates' and then the factors'.
"""

from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.compiling import compiled
from .._base.pytree import PyTree
from .._em import History
from ..linalg import safe_divide
from . import line_search
from .batches import Mixture
from .sizes import SizePrior

_ROWS = jax.tree_util.DictKey("rows")  # the samples' part of a history
CERTAIN = -12.0  # the log variance from which posteriors start, so that no rate starts too high


class Params(PyTree):
    """What the samples share."""

    basis: Float[Array, "c m j"]
    log_weights: Float[Array, " c"]
    log_uncertainty: Float[Array, "c m k"] | None = None  # the loadings' posterior variance
    log_strength: Float[Array, "..."] | None = None  # of the prior on the basis
    log_shape: Float[Array, ""] | None = None  # θ or the flux's shape, if it is being learned
    levels: Float[Array, "q j"] | None = None  # with poses, quantiles of the data's precision
    log_limit: Float[Array, " m"] | None = None  # the nats beyond which a count's tail is heavy
    ceiling: Float[Array, ""] | None = None  # with poses, the largest share that a pixel expects
    log_effect_strength: Float[Array, " i"] | None = None  # of the prior on each label's effect
    size_prior: SizePrior | None = None
    mixture: Mixture | None = None  # the factors' prior, if it is not N(0, I)


class Rows(PyTree):
    """Each sample's posterior in each cluster: normal, with a diagonal covariance."""

    design: Float[Array, "n c j"]  # 1, the covariates, and the factors' mean
    log_var: Float[Array, "n c k"]
    log_size: Float[Array, "n c"]  # if it has no prior, what is added to the given one
    prior_precision: Float[Array, "n c k"]  # toward 0: the prior's, and uncertain loadings'
    step_size: Float[Array, "n c"]  # the share of its next Newton step to take
    value: Float[Array, "n c"]  # the ELBO of log p(x | cluster), less the constant
    constant: Float[Array, " n"]
    responsibility: Float[Array, "n c"]  # P(cluster | x) times the sample's weight
    log_size_var: Float[Array, "n c"] | None = None  # if the size has a prior

    @classmethod
    def of(cls, known: Float[Array, "n c i"], factors: Float[Array, "n c k"]) -> Self:
        """Start from these columns, with nothing measured yet."""
        zeros = jnp.zeros(known.shape[:2], known.dtype)
        return cls(
            design=jnp.concatenate([known, factors], -1),
            log_var=jnp.full_like(factors, CERTAIN),
            log_size=zeros,
            prior_precision=jnp.ones_like(factors),
            step_size=zeros + 1,
            value=zeros - jnp.inf,
            constant=zeros[:, 0],
            responsibility=zeros,
        )

    def with_sizes(self, sizes: Float[Array, " n"]) -> Self:
        """Start from these sizes, which have a prior."""
        log_size = jnp.log(jnp.where(sizes > 0, sizes, 1))[:, None]
        return self.replace(log_size=log_size, log_size_var=jnp.full_like(log_size, CERTAIN))

    def unmeasured(self) -> Self:
        """Return the same posteriors, to be solved from under other parameters."""
        zeros = jnp.zeros_like(self.value)
        return self.replace(value=zeros - jnp.inf, step_size=zeros + 1)

    @property
    def known(self) -> int:
        """How many columns are not factors."""
        return self.design.shape[-1] - self.log_var.shape[-1]

    @property
    def factors(self) -> Float[Array, "n ... k"]:
        """The posterior mean."""
        return self.design[..., self.known :]

    @property
    def covariates(self) -> Float[Array, "n ... i"]:
        """The standardized covariates."""
        return self.design[..., 1 : self.known]

    @property
    def posterior(self) -> Float[Array, "n c"]:
        """P(cluster | x); 0 for a sample that does not count."""
        return safe_divide(self.responsibility, self.responsibility.sum(1, keepdims=True))

    @property
    def counted_design(self) -> Float[Array, "n c j"]:
        """The design, with 0 for the samples that do not count."""
        return self.design * (self.responsibility.sum(1) > 0)[:, None, None]

    def divergence(self) -> Float[Array, "n c"]:
        """Return the Kullback–Leibler divergence from the prior."""
        return (self.factors**2 + jnp.expm1(self.log_var) - self.log_var).sum(-1) / 2

    def toward(self, target: Self) -> Self:
        """Go as far as the step size says."""
        names = "design", "log_var", "log_size", "log_size_var"
        ends = ({name: getattr(rows, name) for name in names} for rows in (self, target))
        moved = jax.tree.map(partial(line_search.toward, step_size=self.step_size), *ends)
        return self.replace(**moved, prior_precision=target.prior_precision)

    def log_prob(self, log_weights: Float[Array, " c"]) -> Float[Array, " n"]:
        """Return the ELBO of log p(x)."""
        return jax.nn.logsumexp(self.value + log_weights[None], 1) + self.constant


class Expansion(PyTree):
    """A step of parameter expansion: new coordinates for the factors, with the same rates."""

    mixing: Float[Array, "c k j"]  # what each factor gains of each column
    log_scale: Float[Array, "c k"]
    level: Float[Array, " j"] | None = None  # what the log size loses of each column


class State(PyTree):
    """The best parameters so far, and where the next step leads."""

    params: Params
    rows: Rows
    total: Float[Array, ""]  # the sum of the samples' ELBOs
    penalty: Float[Array, ""]
    usage: Float[Array, "c l"]  # how many samples have each cluster and pose
    elbo_gain: Float[Array, " k"]  # how far the ELBO would fall without each component
    target: Params
    expansion: Expansion
    step_size: Float[Array, ""]  # the share of that step to try
    rejections: Array  # how many tries in a row have lowered the objective
    history: History | None = None  # by which the steps are accelerated

    @classmethod
    def at(cls, params: Params, rows: Rows, poses: int) -> Self:
        """Return a state whose first step only measures these parameters."""
        (_, c, j), k, dtype = rows.design.shape, rows.log_var.shape[-1], rows.design.dtype
        return cls(
            params=params,
            rows=rows,
            total=jnp.array(-jnp.inf, dtype),
            penalty=jnp.zeros((), dtype),
            usage=jnp.zeros((c, poses), dtype),
            elbo_gain=jnp.zeros(k, dtype),
            target=params,
            expansion=Expansion(
                mixing=jnp.zeros((c, k, j), dtype),
                log_scale=jnp.zeros((c, k), dtype),
                level=None if params.size_prior is None else jnp.zeros(j, dtype),
            ),
            step_size=jnp.ones((), dtype),
            rejections=jnp.zeros((), jnp.int32),
        )

    def restarted(self, params: Params, rows: Rows | None = None) -> Self:
        """Go on from other parameters, whatever their objective."""
        return self.at(params, rows or self.rows, self.usage.shape[1])


def with_length(state: State, length: int) -> State:
    """Return a state whose rows are padded, or cut, to this many."""
    return state if len(state.rows.design) == length else _resized(state, length)


@partial(compiled, static=1)
def _resized(state: State, length: int) -> State:
    def resized(leaf: Array, axis: int = 0) -> Array:
        widths = [
            (0, length - size, 0) if k == axis else (0, 0, 0) for k, size in enumerate(leaf.shape)
        ]
        return jax.lax.pad(leaf, jnp.zeros((), leaf.dtype), widths)

    history = state.history and jax.tree.map_with_path(
        lambda path, leaf: resized(leaf, leaf.ndim - 3) if path[-1] == _ROWS else leaf,
        state.history,
    )
    return state.replace(rows=jax.tree.map(resized, state.rows), history=history)
