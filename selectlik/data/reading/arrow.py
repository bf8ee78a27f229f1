"""Arrow tables from Parquet files, with categories that mean the same however they were cut up."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from selectlik.errors import SelectlikError, listing


def as_categories(column: pa.ChunkedArray, pool: pa.ChunkedArray) -> pa.ChunkedArray:
    """With the values of `pool`, in order, as its categories."""
    categories = compute.unique(pool).drop_null().sort()
    codes = compute.index_in(column, categories).combine_chunks()
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, categories)])


def _sorted(tables: Sequence[pa.Table], name: str) -> list[pa.Table]:
    """Plain text is a factor with sorted levels already, but numbers must stay categories."""
    columns = {k: table[name] for k, table in enumerate(tables) if name in table.column_names}
    for k, column in columns.items():
        if pa.types.is_dictionary(column.type):
            columns[k] = column.cast(column.type.value_type)
    kinds = {column.type for column in columns.values()}
    if len(kinds) == 1 and pa.types.is_primitive(kind := kinds.pop()):
        pool = pa.chunked_array([column.unique() for column in columns.values()], kind)
        columns = {k: as_categories(column, pool) for k, column in columns.items()}
    return [
        table.set_column(table.column_names.index(name), name, columns[k])
        if k in columns
        else table
        for k, table in enumerate(tables)
    ]


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Categories keep their order only if all parts agree on it, and it is somebody's choice.

    Arrow would list differing ones in order of appearance, as polars always does.
    """
    fields = [own for table in tables for own in table.schema if pa.types.is_dictionary(own.type)]
    for name, field in {own.name: own for own in fields}.items():
        columns = (column for table in tables for column in _named(table, name))
        chunks = (own for column in columns for own in column.chunks if len(own) > own.null_count)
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
            tables = _sorted(tables, name)
    if len(tables) == 1:
        return tables[0]
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise SelectlikError(f"The files disagree about a column's type: {error}.") from None


def _named(table: pa.Table, name: str) -> list[pa.ChunkedArray]:
    return [table[place] for place in table.schema.get_all_field_indices(name)[:1]]


def as_array(table: pa.Table) -> np.ndarray:
    """Its bytes, which can pass between processes."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def table_from(array: np.ndarray) -> pa.Table:
    return pa.ipc.open_stream(array.tobytes()).read_all()
