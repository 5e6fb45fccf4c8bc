"""Log-linear PCA of counts (GLM-PCA), with batch correction, covariates and unknown poses.

It combines ePCA's noise models with TCA's poses and clusters.
"""

from .._em import Progress
from .algorithm import default_max_rank
from .covariates import encode_labels
from .diagnostics import Info, Survey
from .fitting import fit
from .generate import sample
from .inference import Match, align, denoise, log_prob, match, predict, scores
from .model import Model
from .stages import Statistics, e_step, init, m_step

__all__ = [
    "Info",
    "Match",
    "Model",
    "Progress",
    "Statistics",
    "Survey",
    "align",
    "default_max_rank",
    "denoise",
    "e_step",
    "encode_labels",
    "fit",
    "init",
    "log_prob",
    "m_step",
    "match",
    "predict",
    "sample",
    "scores",
]
