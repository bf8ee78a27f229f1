"""Maximum likelihood, the uncertainty of its estimates, and the results."""

from selectlik.inference.maximum_likelihood import fit
from selectlik.inference.result import Fit

__all__ = ["Fit", "fit"]
