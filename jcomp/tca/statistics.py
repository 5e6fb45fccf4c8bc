"""What an E-step hands to an M-step."""

from jaxtyping import Array, Float

from .._base.pytree import PyTree


class Sums(PyTree):
    """The fields of `Statistics` that every kind of noise has."""

    counts: Float[Array, "*c l"]
    precisions: Float[Array, "*c l"]
    moments: Float[Array, "*c windows j1 j1"]
    uncertainty: Float[Array, "*c j1 j1"]
    scales: Float[Array, "*c 4"]
    totals: Float[Array, " 4"]
    log_likelihood: Float[Array, ""]
    expected: Float[Array, " l"] | None = None
    gradient: Float[Array, "*c m k1"] | None = None


class Statistics(Sums):
    """Sums over samples. Those of two batches add with `jax.tree.map(jnp.add, a, b)`.

    With responsibilities r, the images' own precisions τ, standardized pixels x of weight w, and
    ỹ = [factors; those of the gain and the level; 1], for each cluster (one, for a `Model`) and
    each transformation (under the FFT, for all the shifts of one view together):

    Attributes:
        counts: Σ r, always for each transformation.
        precisions: Σ r τ, likewise.
        cross: Σ r τ x E[ỹ]ᵀ.
        squares: Σ r τ x².
        moments: Σ r E[τ ỹ ỹᵀ].
        uncertainty: Σ r Cov[ỹ], for each cluster.
        seen: Σ r, over the images that show each pixel.
        discarded: Σ r τ (1 − w).
        scales: For each cluster, the sums from which the spread of the noise scales is learned.
        totals: The weight of the images, of the junk, of the measured pixels and of their tails.
        log_likelihood: Σ log p(image).
        background: Its gradient by the standardized background, if the model has one.
        expected: The sum of the images' own priors over the poses, if they have any.
        gradient: What the continuous poses of a function add to the gradient by the basis.
        motion: Σ r θ, if the poses are continuous: θ is how far each lies from its member.

    With continuous poses the images are resampled onto the latent one, and `moments` has a matrix
    for each latent pixel and then their total.
    """

    cross: Float[Array, "*c f q j1"]
    squares: Float[Array, "*c f q"]
    seen: Float[Array, "*c f q"]
    discarded: Float[Array, "*c f q"]
    background: Float[Array, " p"] | None = None
    motion: Float[Array, "*c t"] | None = None


class Spectral(Sums):
    """The same under a transfer function H. The `gradient` is then the whole of it."""

    exposure: Float[Array, "*c h"]  # Σ r τ H² / σ², by frequency
    powers: Float[Array, " h"]  # Σ r τ |residual|²
