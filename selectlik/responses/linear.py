"""Event regressions over a continuous outcome, whose indices are linear in the latents."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from selectlik.marginalization.factors import EventFactor, Product, log_binary
from selectlik.numerics.pytrees import Array, pytree, static
from selectlik.responses.bound_events import BoundEvents, listed
from selectlik.responses.regression import EventRegression
from selectlik.responses.regression_kernel import Cells, RegressionKernel


@pytree
class Integrand:
    """One regression's factors inside the integral. `visits` is -1 for padding.

    A factor's features are `features + latents @ loadings`.
    """

    visits: Array
    events: Array
    features: Array
    loadings: Array


@pytree
class LinearKernel:
    """If `single`, there is at most one factor inside the integral, and it is an event."""

    regressions: tuple[RegressionKernel, ...]
    single: bool = static()

    def log_known(self, psi: jax.Array, known: tuple[Cells, ...]) -> jax.Array:
        total = jnp.zeros(())
        for each, cells in zip(self.regressions, known, strict=True):
            index = each.design.predict(each.own(psi), cells.features)
            total += log_binary(each.link, index, *each.masks(cells.present, cells.events)).sum()
        return total

    def factors(
        self, psi: jax.Array, integrands: tuple[Integrand, ...], leaves: jax.Array | None
    ) -> EventFactor | Product:
        if self.single:
            each, own = self.regressions[0], integrands[0]
            by_feature = each.design.at(each.own(psi), own.visits[0])
            offset, loadings = by_feature @ own.features[0], by_feature @ own.loadings[0].T
            return EventFactor(offset, loadings, jnp.asarray(own.visits[0] >= 0), each.link)
        lines = []
        for each, own in zip(self.regressions, integrands, strict=True):
            by_feature = jax.vmap(each.design.at, (None, 0))(each.own(psi), own.visits)
            offsets = (by_feature * own.features).sum(-1)
            slopes = (by_feature[:, None] * own.loadings).sum(-1)
            masks = each.masks(own.visits >= 0, own.events, own.visits, leaves)
            lines.append((each.link, offsets[:, None], slopes, [mask[:, None] for mask in masks]))

        def log_value(latents: jax.Array) -> jax.Array:
            terms = [
                log_binary(link, a + b @ latents, *masks).sum(0) for link, a, b, masks in lines
            ]
            return sum(terms[1:], terms[0])

        return Product(log_value)


@dataclass(frozen=True, eq=False)
class LinearFactors:
    """The host's side. Latents count the visits, then the outcome's `effect_names`."""

    bound: BoundEvents
    effect_names: list[str]

    def __post_init__(self) -> None:
        for each in self.bound.regressions:
            each.require_linear()

    def kernel(self, single: bool) -> LinearKernel:
        return LinearKernel(RegressionKernel.each_of(self.bound), single)

    def is_single(self) -> np.ndarray:
        """The participants whose integral holds just one factor, which is an event."""
        first, *others = self.bound.regressions
        alone = (first.integrated.sum(0) == 1) & (first.integrated & first.events.happened).any(0)
        return alone & (not others)

    def integrates(self) -> np.ndarray:
        return np.logical_or.reduce([each.integrated.any(0) for each in self.bound.regressions])

    def pattern(self) -> list[np.ndarray]:
        """What two participants must share for their integrands to differ in features alone."""
        return [
            cells
            for each in self.bound.regressions
            for cells in (each.integrated, each.integrated & each.events.happened)
        ]

    @property
    def has_common_loadings(self) -> bool:
        """Whether the slopes on latents depend on the pattern alone."""
        return all(
            len(feature) == 1
            for each in self.bound.regressions
            for feature in each.design.features
            if any(piece.factor in each.latent_factors for piece in feature)
        )

    def factor_count(self, dimensions: int) -> list[int]:
        """For each regression, a bound on the factors that hold that many latents."""
        return [
            max(
                1,
                modelled
                if each.effects or each.events.uncertain.any()
                else min(modelled, dimensions * len(each.unseen)),
            )
            for each in self.bound.regressions
            for modelled in [int(each.events.modelled.sum())]
        ]

    def known(self, members: np.ndarray) -> tuple[Cells, ...]:
        return tuple(
            Cells(
                each.design.participants(members),
                each.known[:, members],
                each.events.happened[:, members],
            )
            for each in self.bound.regressions
        )

    def integrands(
        self, members: np.ndarray, latents: np.ndarray, single: bool
    ) -> tuple[Integrand, ...]:
        counts = [1] if single else self.factor_count(len(latents))
        pairs = zip(self.bound.regressions, counts, strict=True)
        return tuple(self._integrand(each, members, latents, count) for each, count in pairs)

    def _integrand(
        self, regression: EventRegression, members: np.ndarray, latents: np.ndarray, count: int
    ) -> Integrand:
        design, history = regression.design, regression.history
        visits, depth = listed(regression.integrated[:, members], count), len(history.seen)
        references = {factor: own[0] for factor, own in regression.latent_factors.items()}
        has_latent = [any(each.factor in references for each in own) for own in design.features]
        effects = [history.effects[name][members] for name in self.effect_names]
        stand_ins = np.take_along_axis(
            np.vstack([history.values[:, members], *effects]), latents, 0
        )
        features = np.zeros((count, len(has_latent), len(members)))
        loadings = np.zeros((count, len(latents), *features.shape[1:]))
        for k, visit in enumerate(np.maximum(visits, 0)):
            for j, latent in enumerate(latents):
                weights = {
                    factor: (latent == depth + self.effect_names.index(each.effect)) * 1.0
                    if each.effect
                    else sum(w * (latent == visit - lag) for lag, w in each.weights.items())
                    * (latent >= 0)
                    for factor, each in references.items()
                }
                loadings[k, j, has_latent] = design.cells(visit, members, weights)[has_latent]
            features[k] = design.cells(visit, members) - (loadings[k] * stand_ins[:, None]).sum(0)
        return Integrand(visits, regression.events.happened[visits, members], features, loadings)
