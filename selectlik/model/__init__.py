"""A selection model, its likelihood on a cohort, and simulation from it."""

from selectlik.model.likelihood import LogLikelihood, log_likelihood
from selectlik.model.normalisation import check_normalisation
from selectlik.model.selection import SelectionModel
from selectlik.model.simulation import simulate

__all__ = ["LogLikelihood", "SelectionModel", "check_normalisation", "log_likelihood", "simulate"]
