"""Model selection by the one-standard-error rule."""

import numpy as np
from jaxtyping import Float


def simplest(scores: Float[np.ndarray, "samples sizes"], negligible: float) -> int:
    """Return the first size whose held-out likelihood is within a standard error of the best."""
    behind = scores[:, [scores.mean(0).argmax()]] - scores
    errors = behind.std(0) / np.sqrt(len(scores))
    return int(np.argmax(behind.mean(0) <= np.maximum(errors, negligible)))
