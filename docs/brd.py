"""The nine Baker-Rosenberger-DerSimonian models, as a worked example of custom components.

Two yes-or-no questions, A and B, may each go unanswered. The counts are from the Slovenian
plebiscite survey (Rubin, Stern and Vehovar 1995): A is attendance and B is independence.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import selectlik as sl

#: Rows are A, and columns are B: no, yes, unanswered.
SLOVENIA = [[16, 16, 32], [78, 1439, 159], [54, 144, 136]]
#: The answer on which skipping A depends, and the one on which skipping B does.
MODELS = {
    1: (None, None),
    2: (None, "A"),
    3: ("B", None),
    4: (None, "B"),
    5: ("A", None),
    6: ("A", "A"),
    7: ("B", "B"),
    8: ("A", "B"),
    9: ("B", "A"),
}
PAIRS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def log_f(params, y, x):
    """Any distribution over the four pairs of answers."""
    return jax.nn.log_softmax(jnp.append(0.0, params["log_odds"]))[2 * y[0] + y[1]]


def brd(number):
    causes = dict(zip("AB", MODELS[number], strict=True))

    def log_g(params, seen, y, x):
        """Log-linear in the two indicators of skipping."""
        answers = dict(zip("AB", y, strict=True))
        skip = [
            params[q] + (params[f"{q}_slope"] * answers[c] if c else 0) for q, c in causes.items()
        ]
        scores = PAIRS @ jnp.array(skip) + PAIRS.prod(1) * params["both"]
        return jax.nn.log_softmax(scores)[2 * ~seen[0] + ~seen[1]]

    slopes = {f"{question}_slope": 0.0 for question, cause in causes.items() if cause}
    return sl.SelectionModel(
        sl.CustomOutcome("answer", log_f, {"log_odds": np.zeros(3)}, support=[0, 1]),
        sl.CustomResponse(log_g, {"A": 0.0, "B": 0.0, "both": 0.0, **slopes}),
        id="cell",
        visit="question",
    )


def long_table(counts):
    """Two rows for each cell of the table, with its count."""
    answers = [0, 1, np.nan]
    rows = [
        (3 * a + b, question, answers[code], count)
        for (a, b), count in np.ndenumerate(counts)
        for question, code in enumerate((a, b))
    ]
    return pd.DataFrame(rows, columns=["cell", "question", "answer", "count"])


if __name__ == "__main__":
    table = long_table(SLOVENIA)
    for number in MODELS:
        sl.check_normalisation(brd(number), table)
        fit = sl.fit(brd(number), table, freq_weights="count")
        odds = np.exp(fit.params.filter(like="log_odds").to_numpy())
        print(f"BRD{number}  llf {fit.llf:.3f}  P(yes, yes) {odds[-1] / (1 + odds.sum()):.4f}")
