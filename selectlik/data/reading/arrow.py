"""Arrow tables from Parquet files, with categories that mean the same however they were cut up."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from selectlik.errors import SelectlikError, listing


def _decoded(table: pa.Table, name: str) -> pa.Table:
    place, kind = table.column_names.index(name), table[name].type
    own = table[name].cast(kind.value_type) if pa.types.is_dictionary(kind) else table[name]
    return table.set_column(place, name, own)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Categories keep their order only if all parts agree on it, and it is somebody's choice.

    Arrow would list differing ones in order of appearance, as polars always does.
    """
    fields = [own for table in tables for own in table.schema if pa.types.is_dictionary(own.type)]
    for name, field in {own.name: own for own in fields}.items():
        chunks = (
            own for table in tables for own in table[name].chunks if len(own) > own.null_count
        )
        lists = {
            tuple(own.dictionary.to_pylist()) if hasattr(own, "dictionary") else ()
            for own in chunks
        }
        if len(lists) > 1 and field.type.ordered:
            raise SelectlikError(
                f"The ordered column {name!r} has different categories in different places: "
                f"{listing(map(list, sorted(lists, key=str)), limit=3)}. Give all the same ones."
            )
        arbitrary = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ())
        if len(lists) > 1 or arbitrary:
            tables = [_decoded(each, name) for each in tables]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise SelectlikError(f"The files disagree about a column's type: {error}.") from None


def as_array(table: pa.Table) -> np.ndarray:
    """Its bytes, which can pass between processes."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def table_from(array: np.ndarray) -> pa.Table:
    return pa.ipc.open_stream(array.tobytes()).read_all()
