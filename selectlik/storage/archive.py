"""One zip file: manifest.json, arrays.npz and data.arrow. Nothing in it is run."""

import dataclasses
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather

from selectlik.data.files import write_atomically
from selectlik.data.sampling import Sampling
from selectlik.data.tables import AS_SAVED
from selectlik.engine.streaming import evaluate
from selectlik.errors import SelectlikError
from selectlik.inference import Fit, Posterior
from selectlik.inference.priors import prior_text
from selectlik.model import SelectionModel
from selectlik.model.binding import BoundModel, bind
from selectlik.model.data_problems import warn_of
from selectlik.model.selection import columns_named
from selectlik.model.totals import Totals
from selectlik.numerics.constraints import Direct
from selectlik.numerics.precision import in_float64
from selectlik.outcomes import CustomOutcome
from selectlik.responses import CustomResponse, Heckman
from selectlik.storage.encoding import decode, encode
from selectlik.storage.version_1 import bind_version_1

FORMAT, VERSION = "selectlik", 2
_KINDS: dict[str, type] = {"fit": Fit, "posterior": Posterior}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, pa.ArrowException, EOFError, RecursionError),
    *(LookupError, ValueError, TypeError, AttributeError),
)


def save(result: Fit | Posterior, path: str | os.PathLike) -> None:
    """Write a fit or a posterior, with the columns of the data that its model uses."""
    if not isinstance(result, Fit | Posterior):
        raise SelectlikError(f"save takes a fit or a posterior, not a {type(result).__name__}.")
    result.bound.require_whole("Saving")
    bound, arrays = result.bound, dict[str, np.ndarray]()
    fields = {each.name: getattr(result, each.name) for each in dataclasses.fields(result)}
    fields["priors"] = {key: prior_text(each) for key, each in result.priors.items()}
    del fields["bound"]
    sampling = bound.design.sampling if bound.design else Sampling(bound.panel.frequency_column)
    bases = bound.parameters.bases
    content = {
        "model": bound.model,
        "sampling": sampling,
        "names": bound.parameters.names,
        "direct": any(isinstance(each, Direct) for each in bound.parameters.constraints),
        "basis": bases[0][1] if bases else np.zeros((0, 0)),
        # A result that came from version 1 goes on reading its labels as that did.
        "as_saved": bool(bound.panel.frame.attrs.get(AS_SAVED)),
        "custom_llf": _custom_llf(result),
        "fields": fields,
    }
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": metadata.version("selectlik"),
        "kind": "fit" if isinstance(result, Fit) else "posterior",
        "content": {name: encode(own, arrays) for name, own in content.items()},
    }
    table = _table(bound, sampling)
    with write_atomically(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest, indent=1), zipfile.ZIP_DEFLATED)
        with archive.open("arrays.npz", "w", force_zip64=True) as file:
            np.savez(file, allow_pickle=False, **arrays)
        with archive.open("data.arrow", "w", force_zip64=True) as file:
            feather.write_feather(table, file)


@in_float64
def _custom_llf(result: Fit | Posterior) -> float | None:
    """The log-likelihood at one point, which stands for the functions that the file cannot hold."""
    model = result.model
    if not (
        isinstance(model.outcome, CustomOutcome) or isinstance(model.mechanism, CustomResponse)
    ):
        return None
    theta = result.theta if isinstance(result, Fit) else result.thetas[0, 0]
    return float(evaluate(Totals.of(result.bound, result.refinement).cohort, theta, 0)[0])


def _table(bound: BoundModel, sampling: Sampling) -> pa.Table:
    """Only the columns that the model names, so that nothing else about the people is passed on."""
    model, panel = bound.model, bound.panel
    if isinstance(model.mechanism, Heckman):
        indicator, name = model.mechanism.indicator, model.outcome.variable.variables[0]
        if indicator is not None and name not in indicator.variables:
            panel = model.mechanism.masked(panel, name)
    columns = columns_named(panel.frame.columns, model, sampling)
    frame = panel.frame[columns]
    if not all(isinstance(name, str) for name in columns):
        raise SelectlikError("To be saved, the columns that the model uses need text as names.")
    try:
        return pa.Table.from_pandas(frame)
    except (pa.ArrowException, ValueError) as error:
        raise SelectlikError(
            f"The data cannot be saved: {error}. Give each column one type."
        ) from None


@in_float64
def load(path: str | os.PathLike, model: SelectionModel | None = None) -> Any:
    """A saved fit or posterior. `model` is needed only if it had custom components."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            _check_version(manifest, path)
            arrays = np.load(io.BytesIO(archive.read("arrays.npz")), allow_pickle=False)
            frame = feather.read_table(pa.BufferReader(archive.read("data.arrow"))).to_pandas()
        result = _rebuilt(manifest, frame, lambda encoded: decode(encoded, arrays, model))
    except SelectlikError:
        raise
    except OSError as error:
        raise SelectlikError(f"Cannot read {path}: {error}") from None
    except _DAMAGE as error:
        raise SelectlikError(f"{path} is not a whole saved result ({error!r}).") from None
    # Every other problem was a warning when the result was found.
    if sentence := result.problems.get("formula_changed"):
        warn_of({"formula_changed": sentence}, stacklevel=3)
    return result


def _check_version(manifest: dict, path: object) -> None:
    if manifest["format"] != FORMAT or manifest["version"] not in range(1, VERSION + 1):
        raise SelectlikError(
            f"{path} has format version {manifest['version']}, from selectlik "
            f"{manifest['written_by']}, and this one reads up to version {VERSION}. Upgrade "
            "selectlik."
        )


def _rebuilt(
    manifest: dict[str, Any], frame: pd.DataFrame, decoded: Callable[[Any], Any]
) -> Fit | Posterior:
    model = manifest["content"]["model"]
    content = {name: decoded(part) for name, part in manifest["content"].items() if name != "model"}
    if manifest["version"] == 1 or content["as_saved"]:
        frame.attrs[AS_SAVED] = True
    if manifest["version"] == 1:
        bound, problems = bind_version_1(model, decoded, frame, content["sampling"])
        content["fields"]["problems"] |= problems
    else:
        bound = bind(decoded(model), frame, content["sampling"])
    outcome = bound.outcome.in_coordinates(content["direct"], content["basis"])
    bound = dataclasses.replace(bound, outcome=outcome)
    if bound.parameters.names != content["names"]:
        raise SelectlikError("The model does not have the parameters of the saved result.")
    # The fields that version 1 lacks have defaults that give the intervals it was saved with.
    result = _KINDS[manifest["kind"]](bound=bound, **content["fields"])
    if (saved := content.get("custom_llf")) is not None:
        found = _custom_llf(result)
        if found is None or not np.isclose(found, saved, rtol=1e-7, atol=1e-5):
            raise SelectlikError(
                f"This model's custom functions give a log-likelihood of {found}, where those that "
                f"were fitted gave {saved}. Give their variables the values that they had then."
            )
    return result
