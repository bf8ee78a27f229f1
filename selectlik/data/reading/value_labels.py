"""The value labels of Stata and SPSS files: levels of a factor, or codes for missing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

import pandas as pd

from selectlik.data.meaning import tidy_label
from selectlik.errors import listing

#: Each of these says that there is no answer.
_NO_ANSWER = (
    r"refus(ed|al|es?)( to (answer|say|respond))?|declined?( to (answer|say|state|respond))?",
    r"(i )?(prefer(s|red)?|would rather|rather) not( to)? (answer|say)",
    r"(i )?(do|does|did)(n'?t| not) (know|answer|apply|respond|remember)|dk|na|nap|iap|niu",
    r"no (answer|response|reply|data|information)|(item |unit )?non ?response|unanswered",
    r"not (applicable|asked|answered|ascertained|available|recorded|reported|stated|in universe)",
    r"inapplicable|((valid|legitimate|logical) )?skip(ped)?|blank|omitted|illegible",
    r"((system|user|item|data) )?missing( (value|data|by design))?",
    r"keine angabe|(angabe |antwort )?verweigert|weiss nicht|trifft nicht zu|fehlend",
    r"refus( de repondre)?|ne sai[st] pas|nsp|sans (reponse|objet)|non reponse|manquante?",
    r"no (sabe|contesta|responde|aplica|procede)|ns|nc|nao (sabe|respondeu|se aplica)|recusa",
    r"non (so|sa|risponde)|mancante|weet niet|geen antwoord|weigering|niet van toepassing",
)
#: These may be answers, so they mean missing only on a code that is apart from the others.
_PERHAPS_NO_ANSWER = (
    r"unknown|unsure|undecided|invalid|no opinion|(can'?t|cannot|can not) (say|choose|tell)",
    r"not (sure|known|done|assessed|measured|evaluable|evaluated|collected|tested|specified)",
    r"unbekannt|inconnue?|desconocido|onbekend",
)
_CLEAR = re.compile("|".join(_NO_ANSWER))
_ANY = re.compile("|".join((*_NO_ANSWER, *_PERHAPS_NO_ANSWER)))
#: Among reasons for not taking part, "Refused" is one more reason.
_REASON = re.compile(
    r"adverse event|lack of efficacy|lost to follow|withdr[ae]w|\bmoved\b|non.?contact|no contact",
    re.I,
)
_USUAL_CODE = re.compile(r"-\d+|(9+[5-9]|88+|77+|66+)(\.9+)?")


def applicable(series: pd.Series, labels: Mapping) -> dict:
    """Stata also labels .a to .z, which are missing already."""
    text = not pd.api.types.is_numeric_dtype(series)
    return {
        tidy_label(code): tidy_label(label)
        for code, label in labels.items()
        if isinstance(code, str) == text
    }


def codes_for_missing(series: pd.Series, labels: Mapping) -> list:
    """Those whose label says so. One between two answers is an answer, as a neutral point is."""
    suspects = [code for code, label in labels.items() if _says(_ANY, label)]
    if not suspects:
        return []
    clear = [code for code in suspects if _says(_CLEAR, labels[code])]
    answers = {*labels, *series.dropna().unique().tolist()}.difference(suspects)
    if not answers or not pd.api.types.is_numeric_dtype(series):
        return clear
    low, high = min(answers), max(answers)
    # In a measurement, those words would label more codes for missing.
    if (
        answers <= labels.keys()
        and sum(bool(_REASON.search(labels[c])) for c in answers) > len(answers) / 3
    ):
        return []

    def is_missing(code: float) -> bool:
        if not answers <= labels.keys() or (code > 0 and _USUAL_CODE.fullmatch(_shown(code))):
            return True
        # Beside one other level, as in 0 = refused and 1 = took part, it is an indicator's.
        if code in clear and low < high:
            return not low < code < high
        return code < 0 <= low or not low - 1 <= code <= high + 1

    return list(filter(is_missing, suspects))


def _says(words: re.Pattern, label: str) -> bool:
    """Whether some part of a label such as "(9) Don't know / refused" is those words."""
    plain = unicodedata.normalize("NFKD", label.casefold().replace("\u2019", "'"))
    plain = re.sub(r"\bn[/.]a\b", "na", plain.encode("ascii", "ignore").decode())
    parts = re.split(r"[/,;:()\[\]]|\bor\b| - ", plain)
    return any(words.fullmatch(" ".join(re.findall(r"[a-z']+", part))) for part in parts)


def codes_off_the_scale(series: pd.Series, labels: Mapping) -> list:
    """In a measurement, labelled codes that lie apart from its values, whatever the language."""
    if not pd.api.types.is_numeric_dtype(series):
        return []
    values = series.dropna().unique().tolist()
    if not (plain := [value for value in values if value not in labels]):
        return []
    low, high = min(plain), max(plain)
    below = max((code for code in labels if code < low), default=None)
    above = min((code for code in labels if code > high), default=None)

    def is_apart(code: float) -> bool:
        # "90 or older" is a value, and so is -3 on a scale to 3.
        if low < code < high or re.search(r"\d", labels[code]) or (code < 0 and -code in labels):
            return False
        if below is not None and above is not None and not below - 1 <= code <= above + 1:
            # The nearest label on each side names an end of the scale.
            return code in (7, 8, 9) or bool(_USUAL_CODE.fullmatch(_shown(code)))
        reach = max(high - low, 2)
        far = code > high + reach or code < low - reach or code < 0 <= low
        return far and bool(_USUAL_CODE.fullmatch(_shown(code)))

    return [code for code in labels if code in values and is_apart(code)]


def labelled(series: pd.Series, labels: Mapping) -> pd.Series:
    """A factor in the order of its codes, if all have labels. Otherwise it is a measurement."""
    if not labels or not series.dropna().isin(list(labels)).all():
        return series
    repeats = Counter(labels.values())
    names = {
        code: name if name and repeats[name] == 1 else f"{name} ({code})"
        for code, name in sorted(labels.items())
    }
    return series.map(names).astype(pd.CategoricalDtype(list(names.values()), ordered=True))


def describe_labels(name: str, series: pd.Series, labels: Mapping) -> str:
    kind = "is a factor" if series.dtype == "category" else "keeps its codes, as some lack labels"
    return f"Column {name!r} {kind}: {with_labels(list(labels), labels)}."


def with_labels(codes: list, labels: Mapping) -> str:
    return listing((f"{_shown(code)} = {labels[code]}" for code in codes), limit=12)


def _shown(code: object) -> str:
    return str(code).removesuffix(".0")
