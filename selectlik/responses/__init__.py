"""Response models: the probability of what was seen and missed, given the complete data."""

from selectlik.responses.custom import CustomResponse
from selectlik.responses.dropout import Dropout
from selectlik.responses.ignorable import Ignorable
from selectlik.responses.nonresponse import Nonresponse

__all__ = ["CustomResponse", "Dropout", "Ignorable", "Nonresponse"]
