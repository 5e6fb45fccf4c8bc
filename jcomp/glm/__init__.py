"""Counts whose logarithm is of low rank, with covariates, seen through an unknown pose.

It joins the other two methods: the noise is ePCA's, and the poses and clusters are TCA's.
"""

from .._em import Progress
from .diagnostics import Info, Survey
from .fitting import default_max_rank, fit
from .generate import sample
from .inference import Match, align, denoise, log_prob, match, predict, scores
from .loading import encode_labels
from .model import Model

__all__ = [
    "Info",
    "Match",
    "Model",
    "Progress",
    "Survey",
    "align",
    "default_max_rank",
    "denoise",
    "encode_labels",
    "fit",
    "log_prob",
    "match",
    "predict",
    "sample",
    "scores",
]
