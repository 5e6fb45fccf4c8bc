"""Find the most influential samples of a fit, from one gradient, and check by leaving each out.

A result's derivative by a sample's weight is its influence function. Taking the weight from 1 to 0
should then lower the result by about that much.
"""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from jcomp import families, glm


def top_variance(weights: Float[Array, " n"], counts: np.ndarray) -> Float[Array, ""]:
    """Return the variance of the first component."""
    model, _ = glm.fit(counts, families.Poisson(), rank=2, weights=weights, tol=1e-7)
    return model.variances[0]


def main(n: int = 100, seed: int = 0) -> pd.DataFrame:
    """Return each sample's predicted and true effect on that variance, the largest first."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_t(8, (n, 2))
    counts = rng.poisson(np.exp(1 + factors @ rng.normal(0, [[0.5], [0.25]], (2, 40))))
    ones = np.ones(n, np.float32)
    whole, gradient = jax.jit(jax.value_and_grad(top_variance))(ones, counts)
    without = jax.lax.map(
        lambda weights: top_variance(weights, counts), ones - np.eye(n, dtype="f4")
    )
    table = pd.DataFrame({"from the gradient": gradient, "by leaving out": whole - without})
    return table.sort_values("from the gradient", key=abs, ascending=False)


if __name__ == "__main__":
    table = main()
    print(table.head().round(3), f"\nCorrelation: {table.corr().iloc[0, 1]:.4f}")
