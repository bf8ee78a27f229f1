"""How far an estimand can go along one parameter's profile likelihood."""

from dataclasses import dataclass

import numpy as np

from selectlik.analysis.targets import Tracker
from selectlik.inference import Fit

_POINTS_A_STEP = 400


@dataclass(frozen=True, eq=False)
class Ridge:
    """Fits with the parameter held, at a maximum and at signed distances from it."""

    summit: Fit
    steps: dict[float, Fit]

    def reach(self, tracker: Tracker, cut: float) -> tuple[float, float]:
        """The least and greatest estimand with a log-likelihood above `cut`.

        With the parameter held, the log-likelihood is taken to be quadratic in the estimand. So
        what the ridge has not spent of the fall to `cut` buys that many standard errors.
        """
        from scipy.interpolate import PchipInterpolator  # Slow to import, and seldom needed.

        top, rows = self.summit.llf, []
        places, fits = zip(*sorted(({0.0: self.summit} | self.steps).items()), strict=True)
        for place, fit in zip(places, fits, strict=True):
            columns = tracker.columns(fit, 0.95)[1]
            # The signed root of the fall is nearly straight, so it interpolates well.
            root = np.sign(place) * np.sqrt(2 * max(top - fit.llf, 0))
            rows.append([root, columns["estimate"], columns["std_error"]])
        if len(rows) < 2 or not np.isfinite(rows).all():
            return np.nan, np.nan
        between = np.linspace(places[:-1], places[1:], _POINTS_A_STEP).ravel()
        root, estimate, error = PchipInterpolator(places, rows)(between).T
        inside = (left := 2 * (top - cut) - root**2) >= 0
        estimate, margin = estimate[inside], error[inside] * np.sqrt(left[inside])
        return (estimate - margin).min(), (estimate + margin).max()
