"""Functions of the parameters that users expect beside them."""

import math
from collections.abc import Mapping
from typing import Any

from selectlik.model.binding import BoundModel
from selectlik.outcomes.bound_gaussian import BoundGaussian
from selectlik.responses import Heaped
from selectlik.responses.bound_threshold import BoundThreshold

#: A value, and its derivative in each parameter that it depends on.
Derived = tuple[Any, dict[str, Any]]


def range_of(name: str) -> tuple[float, float]:
    """Of a quantity that `derive` gives."""
    return (-math.inf, math.inf) if name.startswith("response:lambda") else (0.0, 1.0)


def derive(bound: BoundModel, params: Mapping[str, Any]) -> dict[str, Derived]:
    found: dict[str, Derived] = {}
    if isinstance(bound.response, BoundThreshold) and isinstance(bound.outcome, BoundGaussian):
        for tag in [f"[{group}]" for group in bound.outcome.groups] or [""]:
            rho = f"response:rho{tag if bound.model.treatment else ''}"
            sigma = f"outcome{tag}:sigma"
            slopes = {rho: params[sigma], sigma: params[rho]}
            found[f"response:lambda{tag}"] = params[rho] * params[sigma], slopes
    if isinstance(heaped := bound.model.coarsening, Heaped) and heaped.names:
        rest = 1 - sum(params[name] for name in heaped.names)
        found[heaped.labels[0]] = rest, dict.fromkeys(heaped.names, -1.0)
    return found
