"""A posterior as an xarray DataTree, which is what ArviZ reads."""

from typing import TYPE_CHECKING, Any

import numpy as np

from selectlik.errors import SelectlikError
from selectlik.model.likelihood import contributions_of
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64

if TYPE_CHECKING:
    from selectlik.inference.posterior import Posterior

MOST_LOG_LIKELIHOODS = 1 << 28


@in_float64
def datatree_of(posterior: Posterior, log_likelihood: bool) -> Any:
    try:
        import xarray
    except ImportError:
        raise SelectlikError("to_datatree() needs xarray. Install selectlik[arviz].") from None

    axes = ("chain", "draw")
    coordinates = {
        axis: np.arange(size) for axis, size in zip(axes, posterior.thetas.shape, strict=False)
    }

    def group(arrays: dict[str, np.ndarray]) -> Any:
        # A tree reads a slash in a name as a path.
        named = {
            name.replace("/", "\N{DIVISION SLASH}"): (axes, own) for name, own in arrays.items()
        }
        return xarray.Dataset(named, coordinates)

    free = {name: own for name, own in posterior.draws.items() if name not in posterior.fixed}
    if posterior.prior_only:
        return xarray.DataTree.from_dict(
            {"prior": group(free), "sample_stats_prior": group(posterior.sample_stats)}
        )
    groups = {"posterior": group(free), "sample_stats": group(posterior.sample_stats)}
    if log_likelihood:
        ids, values = _log_likelihoods(posterior)
        groups["log_likelihood"] = xarray.Dataset(
            {"record": ((*axes, "participant"), values)}, coordinates | {"participant": ids}
        )
    return xarray.DataTree.from_dict(groups)


def _log_likelihoods(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Of each person's outcomes and pattern together. A frequency weight repeats a column."""
    posterior.bound.require_whole("A log-likelihood for each participant")
    panel, shape = posterior.bound.panel, posterior.thetas.shape[:2]
    if np.prod(shape) * panel.people > MOST_LOG_LIKELIHOODS:
        raise SelectlikError(
            f"A log-likelihood for each participant and draw would be more than "
            f"{MOST_LOG_LIKELIHOODS:,} numbers. Sample fewer draws, or pass log_likelihood=False."
        )
    copies = np.ones(len(panel.ids), int) if panel.frequencies is None else panel.frequencies
    if (copies % 1).any():
        raise SelectlikError("The frequency weights are not whole. Pass log_likelihood=False.")
    totals = Totals.of(posterior.bound, posterior.refinement)
    values = np.empty((*shape, panel.people))
    for place in np.ndindex(shape):
        values[place] = (contributions_of(totals, posterior.thetas[place]) / copies).repeat(
            copies.astype(int)
        )
    return panel.ids.to_numpy().repeat(copies.astype(int)), values
