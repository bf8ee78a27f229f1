"""Outcome models: the distribution of the complete data, seen or not."""

from selectlik.outcomes.custom import CustomOutcome
from selectlik.outcomes.discrete import Bernoulli, Categorical, NegativeBinomial, Ordinal, Poisson
from selectlik.outcomes.gaussian import Gaussian, StudentT

__all__ = [
    "Bernoulli",
    "Categorical",
    "CustomOutcome",
    "Gaussian",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "StudentT",
]
