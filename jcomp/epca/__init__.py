"""Exponential family PCA: covariance estimation and denoising under shot noise.

The method is from Liu, Dobriban and Singer, "ePCA: High Dimensional Exponential Family PCA". Its
six estimators compose as `scale(heterogenize(shrink(homogenize(debias(sample_covariance(...)))))`,
and `fit` reaches the same result without a p×p matrix.
"""

from .diagnostics import Info, Noise
from .fitting import equalize, fit
from .inference import covariance, denoise, scores
from .model import Model
from .shrinkage import shrink_eigenvalues
from .stages import Estimate, debias, heterogenize, homogenize, sample_covariance, scale, shrink
from .steerable import fit_steerable
from .theta import estimate_theta

__all__ = [
    "Estimate",
    "Info",
    "Model",
    "Noise",
    "covariance",
    "debias",
    "denoise",
    "equalize",
    "estimate_theta",
    "fit",
    "fit_steerable",
    "heterogenize",
    "homogenize",
    "sample_covariance",
    "scale",
    "scores",
    "shrink",
    "shrink_eigenvalues",
]
