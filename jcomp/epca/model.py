"""The fitted model."""

from jaxtyping import Array, Bool, Float

from .._base.pytree import PyTree, foreign, static
from ..families import Family


class Model(PyTree):
    """The mean and the low-rank covariance of the signal X behind the counts Y.

        X ~ (mean, Σ_k variances[k] · components[k] ⊗ components[k])
        Y | X ~ family, independently for each feature, with mean (size factor) · X

    Attributes:
        mean: `shape`.
        components: `(rank, *shape)`: orthonormal, each with its largest entry positive.
        variances: `(rank,)`: descending; 0 for a component below the noise edge.
        noise_var: `shape`: the family's variance at the mean; 0 for a feature that is left out.
        family: The noise model.
        mask: False at the features that are ignored, or None.
        directions: `(rank, *shape)`: the eigenvectors found after whitening, times the noise's
            standard deviation. `scores` are coordinates along these.
        spikes: `(rank,)`: each direction's signal variance, in units of the noise.
        gamma: `(rank,)`: the aspect ratio p / n at which each direction was estimated.
        count: How many samples were fitted.
        size_factors: The kind of size factors: `"none"`, `"given"` or `"auto"`.
        size_reference: The mean of the fit's size factors, by which new ones are divided.
        inflation: `shape`: the measured noise divided by the family's; 1 if they agree.
        noise_level: The mean of `noise` without the bright features, which is the target of
            `denoise`'s ridge. None takes the mean of all.
        outlier_limit: Entries this many standard deviations above their prediction are treated as
            missing. It is 0, for no limit, unless the fit met such entries.
    """

    mean: Float[Array, "..."]
    components: Float[Array, "..."]
    variances: Float[Array, "..."]
    noise_var: Float[Array, "..."]
    family: Family = foreign()
    mask: Bool[Array, "..."] | None
    directions: Float[Array, "..."]
    spikes: Float[Array, "..."]
    gamma: Float[Array, "..."]
    count: Float[Array, "..."]
    size_factors: str = static()
    size_reference: Float[Array, "..."]
    inflation: Float[Array, "..."] | float = 1.0
    noise_level: Float[Array, "..."] | None = None
    outlier_limit: Float[Array, "..."] | float = 0.0

    @property
    def noise(self) -> Float[Array, "..."]:
        """The variance by which features are whitened: `noise_var` times `inflation`."""
        return self.noise_var * self.inflation

    @property
    def rank(self) -> int:
        """The number of components, those with variance 0 included."""
        return self.variances.shape[-1]
