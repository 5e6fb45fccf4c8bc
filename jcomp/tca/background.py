"""The M-step of a pattern b that stays with the sensor.

A smooth b looks much like a change in the mean μ, so steps that take turns between the two stall.
This one is a Newton step in both, with μ eliminated: for counts n_l and precisions p_l,

    (S + 1 / v) δb = g − b / v      δμ = −D⁻¹ H δb      S = Σ n_l p_l − Hᵀ D⁻¹ H

with H = Σ n_l Γ_lᵀ p_l, D = H 1, and g the part of the gradient that no μ could explain. So only
motion is evidence of a pattern. Without one, g + S b has the covariance S, and what it has beyond
that gives the prior variance v.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.control import updated_if
from .._registration.fourier import power
from ..linalg import largest, matmul, safe_divide, solve_iteratively
from .likelihood import View, over_clusters
from .model import Mixture, stage_of, standardize

_ITERATIONS = 30
# Of b's own curvature. S leaves out the motion between the members, and a warp can give it all.
_DAMPING = {"members": 1e-3, "refined": 0.05, "warped": 1.0}
_DEVIATIONS = 3  # of chance, which the evidence must pass


def with_background(
    old: Mixture,
    new: Mixture,
    counts: Float[Array, "c l"],
    gradient: Float[Array, " p"],
    on_latent: Float[Array, "c m"],
) -> Mixture:
    """Finish an M-step from `old` to `new`, given the gradients by b and by the latent images."""
    assert old.background is not None
    view, pattern = View.of(old), old.background.ravel() / old.scale
    poses, model = view.poses, standardize(old)
    precisions = over_clusters(view.variances, model)[1].swapaxes(0, 1)
    amounts = poses.by_slot(counts).swapaxes(0, 1)[:, :, None]

    @jax.jit
    def to_latent(pattern: Float[Array, " p"]) -> Float[Array, "m c"]:
        sums = poses.accumulate(amounts, (poses.usable * pattern)[None])
        return poses.frames.scatter((sums * precisions).swapaxes(1, 2))

    @jax.jit
    def to_sensor(latent: Float[Array, "m c"]) -> Float[Array, " p"]:
        moved = poses.frames.gather(latent).swapaxes(1, 2)
        return poses.usable * poses.render(moved * precisions, amounts)[0]

    exposure = to_latent(jnp.ones_like(gradient))
    exposure += 1e-6 * largest(exposure)  # an FFT leaves rounding where nothing was seen
    own = poses.usable * poses.render(precisions, amounts)[0]
    damping = _DAMPING["warped" if old.knots else "refined" if old.refine else "members"] * own

    @jax.jit
    def curvature(rows: Float[Array, "j p"]) -> Float[Array, "j p"]:
        return jax.lax.map(lambda b: own * b - to_sensor(safe_divide(to_latent(b), exposure)), rows)

    target = gradient - to_sensor(safe_divide(on_latent.T, exposure))

    def solve(precision: Any) -> Float[Array, " p"]:
        return solve_iteratively(
            lambda rows: curvature(rows) + (damping + precision)[None] * rows,
            lambda rows: safe_divide(rows, (own + precision)[None]),
            (target - precision * pattern)[None],
            _ITERATIONS,
        )[0]

    if old.background_var is None:
        change = solve(0)
    else:
        stage = stage_of(old)
        learning = stage.lead == jnp.inf  # under tempering, all that is sharp looks still
        # Until the images are registered they show no motion, and a start's pattern has to stay.
        held = (1 - stage.registered) * (pattern**2).mean()
        variance = learning * jnp.maximum(_variance(curvature, target, pattern, damping), held)
        scene = safe_divide(to_sensor(model.basis[..., -1].T), own)

        def shrunk(_: Array) -> Float[Array, " p"]:
            def metric(rows: Float[Array, "j p"]) -> Float[Array, "j p"]:
                return curvature(rows) + old.refine * damping[None] * rows

            return _unlike(metric, pattern + solve(safe_divide(1, variance)), scene) - pattern

        change = updated_if(variance > 0, shrunk, -pattern * learning)
        new = new.replace(background_var=variance * old.scale**2)
    answer = safe_divide(to_latent(change), exposure).T
    return new.replace(
        mean=new.mean - new.scale * answer.reshape(new.mean.shape),
        background=new.scale * (pattern + change).reshape(old.background.shape),
    )


def _unlike(curvature: Callable, pattern: Array, scene: Array) -> Float[Array, " p"]:
    """Take the scene's own average out of a pattern, as far as their likeness is beyond chance.

    To first order, a scene that moves a little is a fainter one that moves more, before a copy of
    itself. Left in, that copy would let the shifts grow to fill the set. Chance is the mean square
    of the likeness that the rest of the pattern has at all lags.
    """
    probe = curvature(scene[None])[0]
    probe = safe_divide(probe, matmul(probe, scene))
    slope = matmul(probe, pattern)
    powers = power(jnp.fft.rfft(jnp.stack([probe, pattern - slope * scene]), norm="ortho"))
    chance = 2 * _DEVIATIONS**2 * matmul(*powers)
    return pattern - safe_divide((slope**2 - chance).clip(0), slope) * scene


def _variance(curvature: Callable, target: Array, pattern: Array, damping: Array) -> Array:
    """Estimate v by moments, with the traces of S from one vector of random signs."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), len(target))
    probe = jnp.asarray(signs, target.dtype)
    unit = jax.lax.stop_gradient(damping.max())
    fitted, probed = curvature(jnp.stack([pattern, probe])) / unit
    score, probed = target / unit + fitted, probed + probe * damping / unit
    squares = matmul(probed, probed)
    chance = (matmul(probe, probed) + _DEVIATIONS * jnp.sqrt(2 * squares)) / unit
    excess = (matmul(score, score) - chance) / squares
    # Those moments weigh the finest detail most, so a smooth pattern's own size bounds v too.
    return jnp.where(excess > 0, jnp.maximum(excess, (pattern**2).mean()), 0)
