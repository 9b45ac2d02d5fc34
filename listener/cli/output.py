"""Rows as a table, JSON, CSV or Parquet."""

import csv
import shutil
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

from rich.cells import cell_len, set_cell_size

from listener.store.queries import Table, query, query_in_pages
from listener.store.transactions import Connection
from listener.wording.values import cell, csv_cell, to_json

if TYPE_CHECKING:
    from listener.cli.parquet import ParquetOutput

_NARROWEST = 12


def print_rows(table: Table, style: str, *, hide: Collection[str] = ()) -> None:
    """`hide` names the columns that only JSON and CSV have room for."""
    if style == "json":
        names = table.distinct_columns()
        objects = ",\n".join(to_json(dict(zip(names, row, strict=True))) for row in table.rows)
        print(f"[\n{objects}\n]" if objects else "[]")
    elif style == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows([csv_cell(value) for value in row] for row in (table.columns, *table.rows))
    elif style == "parquet":
        with _parquet() as output:
            output.write(table)
    else:
        shown = [n for n, name in enumerate(table.columns) if name not in hide]
        _print_table([[cell(row[n]) for n in shown] for row in (table.columns, *table.rows)])


async def print_query(connection: Connection, sql: str, *arguments: object, style: str) -> None:
    """Parquet is for large results, so it is written as the rows come."""
    if style == "parquet":
        with _parquet() as output:
            await query_in_pages(connection, output.write, sql, *arguments)
    else:
        print_rows(await query(connection, sql, *arguments), style)


def _parquet() -> "ParquetOutput":
    from listener.cli.parquet import ParquetOutput

    return ParquetOutput()


def _print_table(lines: list[list[str]]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty() and len(widths) > 1:
        # Only the last column is cut to fit: it is where messages go. A pipe gets everything.
        room = shutil.get_terminal_size().columns - sum(width + 2 for width in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _NARROWEST * 3))
    for line in lines:
        cells = (
            set_cell_size(text, width) if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"
            for text, width in zip(line, widths, strict=True)
        )
        print("  ".join(cells).rstrip())
