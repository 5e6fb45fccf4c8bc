"""scikit-learn estimators for the three methods. They take flat rows, and return NumPy arrays.

Each keeps its fitted model in `model_`, for `jcomp.save` and the rest of the library, and the
fit's diagnostics in `info_`. With `random_state=None` a fit is deterministic.
"""

from ._epca import EPCA
from ._glm import GLM
from ._tca import TCA, TCAClassifier

__all__ = ["EPCA", "GLM", "TCA", "TCAClassifier"]
