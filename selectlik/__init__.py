"""Selection models for data that are missing not at random."""

from selectlik.analysis import contrast, means
from selectlik.errors import SelectlikError, SelectlikWarning
from selectlik.inference import Fit, fit
from selectlik.model import (
    LogLikelihood,
    SelectionModel,
    check_normalisation,
    log_likelihood,
    simulate,
)
from selectlik.outcomes import (
    Bernoulli,
    Categorical,
    CustomOutcome,
    Gaussian,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
)
from selectlik.responses import CustomResponse, Dropout, Ignorable, Nonresponse

__all__ = [
    "Bernoulli",
    "Categorical",
    "CustomOutcome",
    "CustomResponse",
    "Dropout",
    "Fit",
    "Gaussian",
    "Ignorable",
    "LogLikelihood",
    "NegativeBinomial",
    "Nonresponse",
    "Ordinal",
    "Poisson",
    "SelectionModel",
    "SelectlikError",
    "SelectlikWarning",
    "StudentT",
    "check_normalisation",
    "contrast",
    "fit",
    "log_likelihood",
    "means",
    "simulate",
]
