"""Turns queries that were built with SQLAlchemy Core into the SQL and arguments that asyncpg takes."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ClauseElement, Column, ColumnClause, ColumnElement, Select, any_, literal, text, true
from sqlalchemy.dialects.postgresql.base import PGDialect

Condition = ColumnElement[bool]
Rows = Select[*tuple[Any, ...]]

# Not asyncpg's own dialect, which casts each argument by its Python type. PostgreSQL infers the column's type instead.
DIALECT = PGDialect(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]


def compiled(statement: ClauseElement) -> tuple[Any, ...]:
    """The SQL followed by its arguments, as in `connection.fetch(*compiled(statement))`."""
    done: Any = statement.compile(dialect=DIALECT, compile_kwargs={"render_postcompile": True})
    values = done.params
    return (done.string, *(values[name] for name in done.positiontup))


def column(name: str) -> ColumnClause[Any]:
    """A column of whichever view or function the query reads."""
    return ColumnClause(name)


def among(name: str, values: Sequence[object]) -> Condition:
    """The column has one of the values. Without any, every row matches."""
    if len(values) == 1:  # Only an equality lets an index give the rows in order.
        return column(name) == values[0]
    return column(name) == any_(literal(list(values))) if values else true()


def unindexed(time: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same time, in whose order the planner can't hope to walk an index until it meets enough rows."""
    return time + text("interval '0'")


def type_of(declared: Column[Any]) -> str:
    """A table column's type in SQL, without its collation."""
    return declared.type.compile(DIALECT).partition(" COLLATE")[0]
