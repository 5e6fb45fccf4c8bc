"""Transformed component analysis: factor analysis of images whose pose is unknown.

The method is from Frey and Jojic, "Transformed Component Analysis: Joint Estimation of Spatial
Transformations and Image Components" (1999). `Model` states its equations.
"""

from .._em import Progress
from .._registration.halves import RingCorrelation
from .classifier import class_probabilities, fit_classifier, predict
from .ctf import CTF
from .diagnostics import Candidates, Info, Survey
from .estep import e_step
from .fitting import fit
from .generate import localize, sample
from .inference import Known, Match, Posterior, align, denoise, log_prob, match, posterior, scores
from .initialization import init
from .limits import memory_needed
from .model import Classifier, Mixture, Model, Nuisance
from .mstep import m_step
from .registration import Registration, register
from .resampling import resample
from .statistics import Statistics

__all__ = [
    "CTF",
    "Candidates",
    "Classifier",
    "Info",
    "Known",
    "Match",
    "Mixture",
    "Model",
    "Nuisance",
    "Posterior",
    "Progress",
    "Registration",
    "RingCorrelation",
    "Statistics",
    "Survey",
    "align",
    "class_probabilities",
    "denoise",
    "e_step",
    "fit",
    "fit_classifier",
    "init",
    "localize",
    "log_prob",
    "m_step",
    "match",
    "memory_needed",
    "posterior",
    "predict",
    "register",
    "resample",
    "sample",
    "scores",
]
