"""Response models: the probability of what was seen and missed, given the complete data."""

from selectlik.responses.dropout import Dropout
from selectlik.responses.ignorable import Ignorable

__all__ = ["Dropout", "Ignorable"]
