"""A response formula, checked for what can be integrated."""

from selectlik.data.expressions import Expression
from selectlik.data.references import ReferringFormula, not_linear
from selectlik.errors import SelectlikError


def read_formula(text: str, outcome: Expression, discrete: bool) -> ReferringFormula:
    """A discrete outcome may enter through any function, since its values are enumerated."""
    formula = ReferringFormula.read(text, outcome, one_sided=True)
    if not formula.terms:
        raise SelectlikError(f"The response formula {text!r} has no terms.")
    present = {frozenset(term) for term in formula.terms}
    for term in formula.terms:
        always_unseen = [
            factor
            for factor in term
            for each in formula.used_by(factor)
            if each.effect or (0 in each.unseen_lags and not discrete)
        ]
        if len(always_unseen) > 1 or not all(factor.is_variable for factor in always_unseen):
            raise not_linear(":".join(factor.text for factor in term), outcome)
        for factor in term:
            rest = [each for each in term if each != factor]
            shifts = factor.is_variable and any(
                each.source != "missed" and sum(each.weights.values())
                for each in formula.used_by(factor)
            )
            if shifts and rest and frozenset(rest) not in present:
                partner = ":".join(each.text for each in rest)
                raise SelectlikError(
                    f"The response formula has {partner}:{factor.text} but not {partner}, so the "
                    f"answer would depend on the outcome's origin. Add {partner}, or use by=."
                )
    return formula
