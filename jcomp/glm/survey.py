"""A look at the finished fit, for all that `Info.warnings` can say."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .. import families
from .._base.compiling import compiled
from .._counts import Counts
from .._data import Samples
from .._poses import crowding
from ..linalg import safe_divide
from .algorithm import WORTHWHILE
from .chunks import Chunk
from .composition import confounding
from .diagnostics import Survey
from .inference import Match, over_expected
from .model import Model
from .readout import feature_weights
from .state import Rows

_FAINT = 2  # times the prior's, for the mean probability of the best pose


def survey(
    samples: Samples,
    model: Model,
    rows: Rows,
    match: Match,
    worth: Float[Array, " k"],
    **known: Any,
) -> Survey:
    """Measure what the model leaves, and draw conclusions."""
    model, rows = jax.lax.stop_gradient((model, rows))
    found: dict[str, Any] = _concluded(
        model, rows, match, worth, samples.sum(_residuals, model, rows)
    )
    poisson, posed = isinstance(model.family, families.Poisson), model.transforms is not None
    return Survey(match=match, poisson=poisson, posed=posed, **found, **known)


def _residuals(counts: Counts, model: Model, rows: Rows) -> Float[Array, " 3"]:
    """Sum squared residuals, their expectation and their variance, each over 1 + the noise.

    Over the noise itself, a few counts where next to none are expected would decide.
    """

    def sums(chunk: Chunk, expected: Array) -> tuple[None, Array]:
        seen = chunk.observed & model.used.reshape(1, -1) & chunk.counted[:, None]
        noise = model.family.variance(expected.reshape(-1, *model.used.shape)).reshape(seen.shape)
        squares, share = (chunk.counts - expected) ** 2 / (1 + noise), noise / (1 + noise)
        terms = squares, share, share * (1 + share)
        return None, jnp.stack([jnp.where(seen, each, 0).sum() for each in terms])

    return over_expected(sums, jax.lax.stop_gradient(counts), model, rows)[1]


@compiled
def _concluded(
    model: Model, rows: Rows, match: Match, worth: Float[Array, " k"], sums: Float[Array, " 3"]
) -> dict[str, Array]:
    counted: Bool[Array, " n"] = rows.share.sum(1) > 0
    clusters, rank = model.log_weights.size, (worth > WORTHWHILE).sum()
    # The share of the noise that the fit has not absorbed.
    left = jnp.maximum(1 - (rank + model._sized) / model.used.sum(), 0)
    left *= jnp.maximum(1 - clusters * (rank + rows.known) / counted.sum(), 0)
    squares, expected, variance = sums
    shifts = angles = jnp.zeros(())
    faint = jnp.array(False)
    if model.transforms is not None and (poses := len(model.transforms)) > 1:
        shifts, angles, _ = crowding(model.transforms, match.index, counted)
        sure = safe_divide(match.probability, rows.share.max(1)).mean(where=counted)
        faint = sure < min(_FAINT / poses, 0.6)
    members = (jax.nn.one_hot(match.cluster, clusters, dtype=int) * counted[:, None]).sum(0)
    return {
        "rank": rank,
        "dispersion": jnp.where(left > 0, safe_divide(squares, expected * left), 1),
        "dispersion_error": safe_divide(jnp.sqrt(variance), expected * left) + (1 - left) / 4,
        "empty": (members <= 1) & (clusters > 1),
        "faint": faint,
        "confounded": _confounded(model),
        "piled_shifts": shifts,
        "piled_angles": angles,
    }


def _confounded(model: Model) -> Float[Array, ""]:
    if not model.levels or model.rank == 0 or model.transforms is not None:
        return jnp.zeros(())
    effects, components = (jax.lax.collapse(x, 1) for x in (model.effects, model.components))
    kept, weights = model.readout[1 : 1 + len(effects)], feature_weights(model)[0]
    return confounding(effects, kept, model.covariate_center, components, model.variances, weights)
