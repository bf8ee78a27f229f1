"""Selection models for data that are missing not at random."""

from selectlik.analysis import contrast, means
from selectlik.errors import SelectlikError, SelectlikWarning
from selectlik.inference import Fit, fit
from selectlik.model import LogLikelihood, SelectionModel, log_likelihood, simulate
from selectlik.outcomes import Gaussian
from selectlik.responses import Dropout, Ignorable

__all__ = [
    "Dropout",
    "Fit",
    "Gaussian",
    "Ignorable",
    "LogLikelihood",
    "SelectionModel",
    "SelectlikError",
    "SelectlikWarning",
    "contrast",
    "fit",
    "log_likelihood",
    "means",
    "simulate",
]
