"""CSV and Parquet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pcastream.errors import DataError, quoted
from pcastream.model.projection import Projection
from pcastream.sinks.header import MODEL_ATTRIBUTE, Header
from pcastream.stats import Array

# A spreadsheet runs a cell that starts so, unless it is just a number.
_FORMULA, _NUMBER = r"^\s*[=+\-@]|^[\t\r]", r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ROW_GROUP_BYTES = 8 << 20


def _arrow(values: Array) -> Any:
    if values.dtype.kind != "O":
        return pa.array(
            values.astype(values.dtype.newbyteorder("="), copy=False) if values.dtype.kind != "T" else values.tolist()
        )
    try:
        found = pa.array(values, from_pandas=True)
        if not pa.types.is_nested(found.type):
            return found.cast(pa.string()) if pa.types.is_null(found.type) else found
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _as_text(column: Any) -> Any:
    if not (pa.types.is_string(column.type) or pa.types.is_binary(column.type)):
        return column
    column = column.cast(pa.string())
    risky = pc.and_not(pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def write_csv(file: BinaryIO, names: Iterable[str], tables: Iterable[dict[str, Array]], delimiter: str = ",") -> None:
    """Floats are written with the fewest digits that read back exactly."""
    rest = iter(tables)
    first = next(rest, None)  # so that a source which is refused at once prints nothing
    header = io.StringIO()
    safe = [f"'{name}" if re.search(_FORMULA, name) and not re.match(_NUMBER, name) else name for name in names]
    csv.writer(header, delimiter=delimiter, lineterminator="\r\n").writerow(safe)
    file.write(header.getvalue()[:-2].encode() + b"\n")
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter)
    for columns in chain([first] if first else [], rest):
        table, text = pa.table([_as_text(_arrow(values)) for values in columns.values()], list(columns)), io.BytesIO()
        pyarrow.csv.write_csv(table, text, options)
        file.write(text.getbuffer())


def _row_groups(projections: Iterable[Projection], empty: Projection) -> Iterator[Any]:
    gathered, schema = [], None
    for projection in projections:
        table = pa.table({name: _arrow(values) for name, values in projection.table().items()})
        schema = schema or table.schema
        try:
            gathered.append(table.cast(schema))
        except pa.ArrowException as error:
            raise DataError(
                f"A kept column changes its type part of the way: {quoted(str(error))}. Write CSV."
            ) from None
        if sum(part.nbytes for part in gathered) >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(gathered)
            gathered = []
    if gathered or schema is None:
        yield pa.concat_tables(gathered) if gathered else pa.table({n: _arrow(v) for n, v in empty.table().items()})


def write_parquet(file: BinaryIO, header: Header, projections: Iterable[Projection]) -> None:
    groups = _row_groups(projections, header.empty)
    first = next(groups)
    schema = first.schema.with_metadata({MODEL_ATTRIBUTE: header.model})
    with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False, write_page_checksum=True) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
