"""Outcome models: the distribution of the complete data, seen or not."""

from selectlik.outcomes.gaussian import Gaussian

__all__ = ["Gaussian"]
