"""The posterior: find its modes, run chains from them, and check the result."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from selectlik.data.sampling import Sampling
from selectlik.engine.chunks import in_chunks
from selectlik.engine.programs import jit
from selectlik.engine.summation import Total
from selectlik.errors import (
    SelectlikError,
    is_number,
    listing,
    require_positive,
    require_seed,
)
from selectlik.inference.accuracy import Integration, integration_problem
from selectlik.inference.assumptions import assumptions_of, design_ignored
from selectlik.inference.climbing import Climber, is_maximum
from selectlik.inference.default_priors import default_priors, hides_scale
from selectlik.inference.hardware import Hardware, running
from selectlik.inference.mixing import mixing_problems, mixing_table
from selectlik.inference.nuts import Sampler, Space, Target, gaps_to, unfolded
from selectlik.inference.posterior import Posterior
from selectlik.inference.priors import Priors, PriorSpec
from selectlik.inference.progress import progress_bar
from selectlik.inference.starts import Setup, read_priors, set_up
from selectlik.inference.summits import MOST_STEPS, Expedition
from selectlik.inference.surface import Point, Surface
from selectlik.model.binding import BoundModel
from selectlik.model.data_problems import warn_of
from selectlik.model.parameters import NaturalMap
from selectlik.model.pieces import bind_cohort
from selectlik.model.selection import SelectionModel
from selectlik.model.totals import Totals
from selectlik.numerics.precision import in_float64

_FEWEST_WARMUP, _FEWEST_DRAWS, _MOST_NUMBERS = 20, 8, 1 << 29
#: A mode with less than this share of the best one's mass gets no chain.
_NEGLIGIBLE = 1e-4
#: Chains start this many posterior standard deviations out.
_DISPERSION = 2.0
#: The spread of a finer rule's log weights over draws, which bounds a shift in posterior SDs.
_TOLERATED_ROUGHNESS, _CHECKED_DRAWS = 0.05, 12
#: A posterior this wide, beside a default prior, is largely that prior.
_UNINFORMED = 0.5
#: How much wider the priors are for the fit that finds a censored outcome's scale.
_PILOT = 20.0


@in_float64
def sample(
    model: SelectionModel,
    data: Any,
    *,
    priors: PriorSpec | None = None,
    draws: int = 1000,
    chains: int = 4,
    warmup: int = 300,
    seed: int = 0,
    fixed: Mapping[str, float] | None = None,
    freq_weights: str | None = None,
    prior_only: bool = False,
    target_accept: float = 0.8,
    refinement: int = 0,
    progress: bool | None = None,
    device: str | None = None,
    device_memory: float | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> Posterior:
    """Sample the posterior by NUTS, with the missing outcomes integrated out.

    Args:
        priors: NumPyro distributions by parameter name, on the natural scale. A tuple of names
            takes a joint one, and a function of the parameters may give one. The rest get defaults.
        draws: Kept from each chain, after `warmup`.
        prior_only: Leave the likelihood out, for prior predictive checks.
        target_accept: Higher values take smaller steps, which diverge less.

    The other arguments are those of `fit`. Each of the result's `problems` is also a warning.
    """
    _check_options(draws, chains, warmup, seed, target_accept)
    plan = _Plan(draws, chains, warmup, seed, target_accept)
    with running(data, checkpoint, device=device, device_memory=device_memory):
        bound = bind_cohort(model, data, Sampling(freq_weights))
        result = _posterior(bound, priors, fixed, prior_only, plan, refinement, progress)
    warn_of(result.problems, stacklevel=3)
    return result


class _Plan(NamedTuple):
    draws: int
    chains: int
    warmup: int
    seed: int
    target_accept: float


def _posterior(
    bound: BoundModel,
    priors: PriorSpec | None,
    fixed: Mapping[str, float] | None,
    prior_only: bool,
    plan: _Plan,
    refinement: int,
    progress: bool | None,
) -> Posterior:
    draws, chains, warmup, seed, target_accept = plan
    own = read_priors(bound, {} if priors is None else priors, fixed)
    setup = set_up(bound, fixed, None, own, separable=False)
    bound, names = setup.bound, pd.Index(setup.bound.parameters.names)
    if not setup.chart.free.any():
        raise SelectlikError("Every parameter is fixed, so there is nothing to sample.")
    if chains * draws * len(names) > _MOST_NUMBERS:
        raise SelectlikError(
            f"The draws would hold more than {_MOST_NUMBERS:,} numbers. Ask for fewer."
        )
    open_names = names[setup.chart.free & ~own.covered]

    def under(suggested: dict[str, Any]) -> tuple[dict[str, Any], Priors, Totals]:
        defaults = {name: each for name, each in suggested.items() if name in open_names}
        every = read_priors(bound, {**defaults, **(priors or {})}, fixed)
        penalty = every.kernel(bound.parameters, sampling=True)
        return defaults, every, Totals.of(bound, refinement, penalty, provisional=True)

    pilot = None
    if hides_scale(bound):
        pilot = Expedition(setup).run(under(default_priors(bound, None, _PILOT))[2]).point.theta
    defaults, every, totals = under(default_priors(bound, pilot))

    with progress_bar("Sampling", progress, chains * (warmup // 2 * 2 + draws)) as bar:
        surface, modes, totals, integration = _modes(setup, totals, prior_only)
        space, positions = _dispersed(surface, modes, every.walls, chains, seed)
        sampler = Sampler(Target(surface.total, space, np.array(target_accept)), warmup, bar.update)
        statistics = sampler.run(positions, draws, jax.random.key(seed))

    thetas = statistics.pop("theta")
    natural = in_chunks(
        NaturalMap.__call__, (bound.parameters.natural,), thetas.reshape(-1, len(names)).T
    )
    natural[:, list(setup.fixed)] = list(setup.fixed.values())
    mixing = mixing_table(natural.reshape(thetas.shape), names).mask(
        pd.Series(~setup.chart.free, names), axis=0
    )
    problems = mixing_problems(mixing[setup.chart.free], statistics["diverging"])
    if not prior_only:
        doubts = {
            "multiple_maxima": _several_modes(setup, modes),
            "integration": (integration and integration_problem(integration))
            or _roughness(totals, surface, thetas),
            "prior_driven": _prior_driven(defaults, pd.DataFrame(natural, columns=names)),
            "design_ignored": design_ignored(
                bound,
                setup.informative,
                natural.mean(0),
                np.where(setup.chart.free, natural.std(0), np.nan),
            ),
        }
        problems |= {code: sentence for code, sentence in doubts.items() if sentence}
    return Posterior(
        draws=dict(zip(names, natural.T.reshape(-1, chains, draws), strict=True)),
        priors={**defaults, **(priors or {})},
        defaults=tuple(name for name in open_names),
        problems=problems | bound.problems,
        assumptions=assumptions_of(bound, setup.fixed, every.tie(bound.split)),
        mixing=mixing,
        sample_stats=statistics,
        fixed=tuple(names[~setup.chart.free]),
        prior_only=prior_only,
        bound=bound,
        thetas=thetas,
        refinement=totals.refinement,
        seed=seed,
        hardware=Hardware.of(surface.total),
    )


def _check_options(draws: int, chains: int, warmup: int, seed: int, target_accept: float) -> None:
    require_positive(draws=draws, chains=chains, warmup=warmup)
    require_seed(seed)
    if warmup < _FEWEST_WARMUP or draws < _FEWEST_DRAWS:
        raise SelectlikError(
            f"warmup= must be at least {_FEWEST_WARMUP}, and draws= {_FEWEST_DRAWS}."
        )
    if not (is_number(target_accept) and 0 < target_accept < 1):
        raise SelectlikError(f"target_accept= must be between 0 and 1, not {target_accept!r}.")


def _modes(
    setup: Setup, totals: Totals, prior_only: bool
) -> tuple[Surface, list[Point], Totals, Integration | None]:
    """Those with some mass, the heaviest first, under a rule that is fine enough."""
    alone = Surface(Total(tuple(totals.penalties(1))), 1, setup.chart, 0)
    if prior_only:
        mode = Climber(alone, MOST_STEPS, lambda *_: None).from_start(setup.start, [])
        if mode is None:
            raise SelectlikError("The priors give the starting values no probability. Widen them.")
        _ = setup.bound.census  # Taken while every process is here to take part.
        return alone, [mode], totals, None
    found = Expedition(setup).run(totals)
    modes = sorted([found.point, *filter(is_maximum, found.others)], key=_log_mass, reverse=True)
    modes = [each for each in modes if _log_mass(each) > _log_mass(modes[0]) + np.log(_NEGLIGIBLE)]
    return replace(alone, total=found.totals.cohort), modes, found.totals, found.integration


def _log_mass(mode: Point) -> float:
    """By Laplace's approximation, up to a constant."""
    return mode.value + np.linalg.slogdet(mode.whitener)[1]


def _dispersed(
    surface: Surface, modes: list[Point], walls: np.ndarray, chains: int, seed: int
) -> tuple[Space, list[tuple]]:
    """Coordinates about the first mode, and each chain's position, energy and gradient in them."""
    chart, rng, positions = surface.chart, np.random.default_rng(seed), []
    spaces, softness = [], gaps_to(walls, modes[0].theta)
    for mode in modes:
        centre, slopes = unfolded(walls, softness, mode.theta)
        spaces.append(
            Space(centre, chart.directions @ mode.whitener / slopes[:, None], walls, softness)
        )
    basis = np.asarray(spaces[0].basis)
    for chain in range(chains):
        own, z = spaces[chain % len(modes)], rng.normal(size=basis.shape[1])
        for reach in _DISPERSION * 0.5 ** np.arange(40):
            theta = np.asarray(_theta_of(own, reach * z))
            # A wall of the posterior can be far nearer than its curvature says.
            if (probe := surface.probe(theta)).value > modes[
                chain % len(modes)
            ].value - 50 - 10 * basis.shape[1]:
                break
        free, slopes = unfolded(walls, softness, theta)
        place = np.linalg.solve(basis[chart.free], (free - spaces[0].centre)[chart.free])
        gradient = probe.gradient @ chart.measure * slopes @ basis
        stretch, pull = map(np.asarray, _stretch_of(spaces[0], place))
        positions.append((place, np.array(-probe.value - stretch), -gradient - pull))
    return spaces[0], positions


_theta_of = jit(Space.theta)
_stretch_of = jit(jax.value_and_grad(Space.log_stretch, 1))


def _several_modes(setup: Setup, modes: list[Point]) -> str | None:
    if len(modes) < 2:
        return None
    masses = np.exp([_log_mass(each) - _log_mass(modes[0]) for each in modes])
    names, natural = setup.bound.parameters.names, setup.bound.parameters.natural
    described = (
        f"{share:.2%} near "
        f"{listing(f'{names[place]} = {values[place]:.3g}' for place in setup.dependence)}"
        for share, each in zip(masses / masses.sum(), modes, strict=True)
        for values in [np.asarray(natural(jax.numpy.asarray(each.theta)))]
    )
    return (
        f"The posterior has more than one mode, with roughly {listing(described)}. Chains started "
        "in each, so the draws weigh them rightly only if R-hat shows that the chains mixed. "
        "Otherwise let a prior choose, and compare conclusions."
    )


def _roughness(totals: Totals, surface: Surface, thetas: np.ndarray) -> str | None:
    """The rule was checked at the mode, and the draws reach further."""
    if totals.is_exact:
        return None
    flat, finer = thetas.reshape(-1, thetas.shape[-1]), replace(surface, total=totals.finer.cohort)
    chosen = flat[np.linspace(0, len(flat) - 1, _CHECKED_DRAWS).astype(int)]
    spread = np.std([finer.probe(each).value - surface.probe(each).value for each in chosen])
    if spread < _TOLERATED_ROUGHNESS:
        return None
    return (
        f"The quadrature is too coarse away from the mode: a finer rule could move a mean by "
        f"{spread:.2g} posterior standard deviations. Set refinement={totals.refinement + 1}."
    )


def _prior_driven(defaults: Mapping[str, Any], natural: pd.DataFrame) -> str | None:
    widths = natural.quantile(0.75) - natural.quantile(0.25)
    loose = [
        name
        for name, prior in defaults.items()
        if hasattr(prior, "loc") and widths[name] > _UNINFORMED * 1.35 * float(prior.scale)
    ]
    if not loose:
        return None
    return (
        f"The data say little about {listing(loose, limit=12)}, so the default prior shapes the "
        "answer. State a prior that you believe, and compare others."
    )
