"""Rows as a Parquet file on standard output. pyarrow comes with the extra `alloclog[parquet]`."""

import os
import sys
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Context, Decimal
from typing import Any, Self

from listener.model.errors import AlloclogError, UsageError
from listener.store.queries import Table
from listener.wording.values import plain, to_json

try:
    import pyarrow as pa
    from pyarrow import parquet
except ImportError:
    raise UsageError("--format parquet needs an extra: in the checkout, run pip install '.[parquet]'") from None

_DIGITS, _DECIMALS = 38, 12
_Form = tuple[pa.DataType, Callable[[Any], Any]]


def _same(value: object) -> object:
    return value


def _decimal(value: Decimal) -> Decimal:
    return value.quantize(Decimal(1).scaleb(-_DECIMALS), context=Context(_DIGITS))


def _text(value: object) -> str:
    return text if isinstance(text := plain(value), str) else to_json(text)


# By PostgreSQL's name of a type. Any other is written as text.
_FORMS: dict[str, _Form] = {
    "bool": (pa.bool_(), _same),
    "int2": (pa.int16(), _same),
    "int4": (pa.int32(), _same),
    "int8": (pa.int64(), _same),
    "float4": (pa.float32(), _same),
    "float8": (pa.float64(), float),
    "numeric": (pa.decimal128(_DIGITS, _DECIMALS), _decimal),
    "timestamptz": (pa.timestamp("us", "UTC"), _same),
    "timestamp": (pa.timestamp("us"), _same),
    "date": (pa.date32(), _same),
    "interval": (pa.duration("us"), _same),
    "bytea": (pa.binary(), _same),
    "json": (pa.json_(), to_json),
    "jsonb": (pa.json_(), to_json),
}
# For a column that a command has worked out itself.
_BY_VALUE = {bool: "bool", int: "int8", float: "float8", Decimal: "numeric", datetime: "timestamptz"}
_BY_VALUE |= {timedelta: "interval", dict: "jsonb", list: "jsonb"}


def _form(kind: str) -> _Form:
    if not kind.endswith("[]"):
        return _FORMS.get(kind, (pa.string(), _text))
    item, convert = _form(kind.removesuffix("[]"))
    return pa.list_(item), lambda values: [None if value is None else convert(value) for value in values]


class ParquetOutput:
    """Each table that is written becomes a row group. The first decides the columns."""

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise UsageError("Parquet is binary; send it to a file, as in `> rows.parquet`")
        self._writer: parquet.ParquetWriter | None = None
        self._forms: list[_Form] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._writer and failure:
            # The file must lack its footer, or a part of the rows would pass for all of them.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if self._writer:
            self._writer.close()

    def write(self, table: Table) -> None:
        columns = list(zip(*table.rows, strict=True)) or [()] * len(table.columns)
        if self._writer is None:
            self._forms = [_form(_kind(table, *column)) for column in zip(table.columns, columns, strict=True)]
            schema = pa.schema(zip(table.distinct_columns(), (kind for kind, _ in self._forms), strict=True))
            self._writer = parquet.ParquetWriter(sys.stdout.buffer, schema, compression="zstd")
        arrays = []
        for name, values, (kind, convert) in zip(table.columns, columns, self._forms, strict=True):
            try:
                arrays.append(pa.array([None if value is None else convert(value) for value in values], kind))
            except (pa.ArrowException, ArithmeticError, TypeError):
                raise AlloclogError(
                    f"a value of the column {name} does not fit Parquet's {kind}; cast it to text"
                ) from None
        self._writer.write_batch(pa.record_batch(arrays, schema=self._writer.schema))


def _kind(table: Table, name: str, values: Sequence[object]) -> str:
    if table.columns.count(name) == 1 and name in table.types:
        return table.types[name]
    return next((_BY_VALUE.get(type(value), "text") for value in values if value is not None), "text")
