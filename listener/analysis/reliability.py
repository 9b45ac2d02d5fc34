"""The reliability report, alone or beside the period before."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from listener.analysis import usage
from listener.model.errors import UsageError
from listener.store.queries import Table, query
from listener.store.transactions import Connection

DEFAULT_GROUPS = ("job",)
_FIGURES = (
    *("instances", "succeeded", "failed", "failed_by_platform", "success_rate", "own_success_rate", "median_duration"),
    *("p95_duration", "last_success_at", "failures", "platform_failures"),
)
_COMPARED = ("instances", "success_rate", "own_success_rate", "median_duration", "failures")
ONLY_FOR_PROGRAMS = (
    *("p95_duration", "last_success_at", "platform_failures", "top_errors"),
    *("previous_instances", "previous_own_success_rate", "previous_failures"),
)
"""The columns that a terminal has no room for."""
_LEAST_DROP = 0.01
_SLOWER, _LEAST_DELAY = 1.5, timedelta(seconds=10)
_MORE, _LEAST_MORE = 2, 3

Row = dict[str, Any]


def groups(by: Sequence[str]) -> list[str]:
    """Without the cluster, by which rows are always split."""
    for group in by:
        if group not in ("cluster", "namespace", "job", "step", "node") and not group.partition("label:")[2]:
            choices = "cluster, namespace, job, step, node, label:KEY"
            raise UsageError(f"reliability can't be split by {group!r}; choose from {choices}")
    return usage.groups(by or DEFAULT_GROUPS)[1:]


def period_before(since: datetime, until: datetime) -> datetime:
    """Its start."""
    return since - min(until - since, since - datetime.min.replace(tzinfo=UTC))


async def report(
    connection: Connection,
    since: datetime,
    until: datetime,
    *,
    by: Sequence[str] = (),
    clusters: Sequence[str] = (),
    namespaces: Sequence[str] = (),
    jobs: Sequence[str] = (),
    compare: bool = False,
    errors_of: slice = slice(None),
) -> Table:
    """The worst comes first: what got worse, and then what failed most. Only the rows in `errors_of` get errors."""
    names = groups(by)
    filters = [list(each) or None for each in (namespaces, clusters, jobs)]

    async def rows(start: datetime, end: datetime) -> dict[tuple[Any, ...], Row]:
        sql = f"""
            SELECT cluster, keys, {", ".join(_FIGURES)} FROM reliability_by($1, $2, $3, $4, $5, $6)
            ORDER BY failed DESC, failures DESC, cluster, keys"""
        found = (await query(connection, sql, start, end, names, *filters)).dicts()
        return {(row["cluster"], *row["keys"]): row for row in found}

    now = await rows(since, until)
    columns = [*_FIGURES, "top_error", "top_platform_error", "top_errors"]
    if compare:
        before = await rows(period_before(since, until), since)
        for key in before:
            now.setdefault(key, dict(_NOTHING))
        for key, row in now.items():
            earlier = before.get(key)
            row |= {f"previous_{name}": (earlier or _NOTHING).get(name) for name in _COMPARED}
            row["worse"] = "; ".join(_setbacks(row, earlier)) or None if earlier else None
        now = dict(sorted(now.items(), key=lambda item: item[1]["worse"] is None))
        columns = ["worse", *(each for name in columns for each in (name, *[f"previous_{name}"] * (name in _COMPARED)))]
    shown = dict(list(now.items())[errors_of])
    if len(shown) < len(now) and "job" in names and None not in (own := [key[names.index("job") + 1] for key in shown]):
        filters[-1] = own
    sql = "SELECT * FROM top_errors($1, $2, $3, $4, $5, $6) ORDER BY failures DESC, signature"
    for error in (await query(connection, sql, since, until, names, *filters)).dicts():
        if (key := (error.pop("cluster"), *error.pop("keys"))) in shown:
            row = shown[key]
            row.setdefault("top_errors", []).append(error)
            column = "top_platform_error" if error["by_platform"] else "top_error"
            row.setdefault(column, f"{error['error'] or error['cause']} (x{error['failures']})")
    for row in shown.values():
        row.setdefault("top_errors", [])
    return Table(["cluster", *names, *columns], [(*key, *map(row.get, columns)) for key, row in now.items()])


_NOTHING: Row = dict.fromkeys(_FIGURES) | dict.fromkeys(
    ("instances", "succeeded", "failed", "failed_by_platform", "failures", "platform_failures"), 0
)


def _setbacks(now: Row, before: Row) -> Iterator[str]:
    rates = before["own_success_rate"], now["own_success_rate"]
    if fell := None not in rates and rates[0] - rates[1] >= _LEAST_DROP:
        yield f"own success {rates[0]:.0%} to {rates[1]:.0%}"
    elif before["succeeded"] > 1 and not now["instances"]:
        yield "no longer runs"
    own = [row["failures"] - row["platform_failures"] for row in (before, now)]
    # Twice the work may fail twice as often.
    growth = max(now["instances"] / before["instances"], 1) if before["instances"] else 1
    if not fell and _has_risen(own[0] * growth, own[1]):
        yield f"own failures {own[0]} to {own[1]}"
    shares = [row["failed_by_platform"] / max(row["succeeded"] + row["failed"], 1) for row in (before, now)]
    if shares[1] - shares[0] >= _LEAST_DROP or _has_risen(
        before["platform_failures"] * growth, now["platform_failures"]
    ):
        yield f"platform failures {before['platform_failures']} to {now['platform_failures']}"
    was, took = before["median_duration"], now["median_duration"]
    if was and took and took >= max(was * _SLOWER, was + _LEAST_DELAY):
        yield f"{took / was:.1f} times as slow"


def _has_risen(before: float, now: int) -> bool:
    return now >= max(before * _MORE, before + _LEAST_MORE)
