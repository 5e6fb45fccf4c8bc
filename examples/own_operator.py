"""Add an operator: traces that have an echo of unknown strength, and are then shifted."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jcomp import tca, transforms


def echo(trace: Float[Array, " p"], strength: Float[Array, ""]) -> Float[Array, " p"]:
    """Add a delayed copy. Any JAX function that is linear in its first argument will do."""
    return trace + strength * jnp.roll(trace, 5)


def main() -> float:
    """Return the fraction of the traces whose echo is identified."""
    echoes = transforms.from_function(echo, [-0.5, 0.0, 0.5], (64,))
    poses = transforms.product(echoes, transforms.shifts((64,), 2, boundary="wrap"))

    rng = np.random.default_rng(0)
    truth = rng.integers(len(poses), size=100)
    traces = poses.apply(rng.normal(size=64), truth) + rng.normal(0, 0.2, (100, 64))

    model, _ = tca.fit(traces, poses, rank=0)
    return float(np.mean(tca.match(model, traces).params == poses.params[truth]))


if __name__ == "__main__":
    print(main())
