"""What work really used, beside what it held."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from sqlalchemy import func, select

from listener.analysis.usage import MEASURES, group_key, groups
from listener.store.queries import Table, query
from listener.store.statements import among, column, compiled
from listener.store.transactions import Connection

_MEASURED = ("cpu", "memory")


async def beside(
    connection: Connection,
    held: Table,
    since: datetime,
    until: datetime,
    *,
    by: Sequence[str],
    clusters: Sequence[str],
    namespaces: Sequence[str],
    jobs: Sequence[str],
) -> Table:
    """The report `usage`, with the hours that were used, and the share of the held hours that was measured."""
    names = groups(by)
    keys = [group_key(name, column("labels")).label(f"key_{n}") for n, name in enumerate(names)]
    splits = [*{"labels" if name.startswith("label:") else name for name in names}]
    splits += [name for name, values in (("namespace", namespaces), ("job", jobs)) if values]
    sums = (
        func.sum(column(f"{name}_{part}")).label(f"{name}_{part}") for name in _MEASURED for part in ("used", "held")
    )
    rows = select(*keys, *sums).select_from(func.used_hours(since, until, splits, list(clusters) or None))
    rows = rows.where(among("namespace", namespaces), among("job", jobs)).group_by(*(column(key.name) for key in keys))
    found = {tuple(row.values())[: len(names)]: row for row in (await query(connection, *compiled(rows))).dicts()}

    def figures(row: Sequence[object], name: str) -> tuple[Decimal | None, Decimal | None]:
        shown, size = MEASURES[name]
        own = found.get(tuple(row[: len(names)]), {})
        used, whole = own.get(f"{name}_used"), float(str(row[held.columns.index(shown)]))
        share = _rounded(min((own.get(f"{name}_held") or 0) / size / whole, 1), 4) if whole else None
        return None if used is None else _rounded(used / size, 6), share

    added = [title for name in _MEASURED for title in (f"{MEASURES[name][0]}_used", f"{name}_measured")]
    return Table(
        [*held.columns, *added],
        [(*row, *(figure for name in _MEASURED for figure in figures(row, name))) for row in held.rows],
    )


def _rounded(value: float, places: int) -> Decimal:
    return Decimal(f"{value:.{places}f}").normalize()
