"""Answers drawn from a fit."""

from selectlik.analysis.estimands import contrast, means

__all__ = ["contrast", "means"]
