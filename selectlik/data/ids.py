"""Participants' ids, and the ways in which storing them splits or merges people."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from selectlik.errors import SelectlikError, listing


def numbered(ids: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's place among the sorted ids. Numbers that are in order already need no hashing."""
    if not (isinstance(ids.dtype, np.dtype) and ids.dtype.kind in "iuf"):
        return pd.factorize(ids, sort=True)
    values = ids.to_numpy()
    if (values[1:] < values[:-1]).any():
        return pd.factorize(ids, sort=True)
    first = np.append(True, values[1:] != values[:-1])
    starts = np.flatnonzero(first)
    return np.arange(len(starts)).repeat(np.diff(starts, append=len(ids))), pd.Index(values[starts])


def refuse_rounded(name: str, ids: pd.Index) -> None:
    """Past some size a float cannot hold every whole number, so neighbouring ids become one."""
    if ids.dtype.kind != "f":
        return
    digits = 24 if ids.dtype.itemsize == 4 else 53
    if (largest := max(-ids[0], ids[-1])) >= 2**digits:
        raise SelectlikError(
            f"Column {name!r} stores ids as large as {largest:.0f} as floating-point numbers, "
            "which round them, so different participants may share one. Export the ids again, as "
            "text or integers."
        )


def refuse_respelt(name: str, ids: pd.Index, participant: np.ndarray, place: np.ndarray) -> None:
    """One participant whose id is written in two ways, as 007 and 7 or as a1 and A1.

    `participant` and `place` give each row's id and visit. Ids that share a visit are two people,
    and if most such pairs do, then spelling is how this cohort tells people apart.
    """
    if ids.dtype.kind in "biufmM":
        return
    keys = _plain(pa.array(ids.astype(str)))
    if compute.count_distinct(keys).as_py() == len(keys):
        return
    group = keys.dictionary_encode().indices.to_numpy()
    suspect = (np.bincount(group)[group] > 1)[participant]
    cells = pd.DataFrame({"group": group[participant[suspect]], "visit": place[suspect]})
    together = cells.duplicated().groupby(cells["group"]).any()
    if together.mean() > 0.5:
        return
    split = together.index[~together]
    spellings = (" and ".join(map(repr, ids[group == key].tolist())) for key in split)
    raise SelectlikError(
        f"Column {name!r} holds {listing(spellings, len(split))}, at different visits, which looks "
        "like one participant with the id written in two ways. Write it in one way or, if they "
        "are different people, give them ids that differ by more than zeros or letter case."
    )


def _plain(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    """In lower case, without leading zeros in its numbers or a final ".0"."""
    keys = compute.utf8_lower(text if isinstance(text, pa.Array) else text.combine_chunks())
    lengths = compute.min_max(compute.binary_length(keys))
    if lengths["min"] == lengths["max"]:
        return keys
    padded = compute.match_substring_regex(keys, r"(^|\D)0")
    some = compute.replace_substring_regex(keys.filter(padded), r"\.0+$", "")
    some = compute.replace_substring_regex(some, r"(^|\D)0+(\d)", r"\1\2")
    return compute.replace_with_mask(keys, padded, some)
