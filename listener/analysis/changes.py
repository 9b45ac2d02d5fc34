"""Changes of allocations, as they are stored."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from listener.analysis.allocations import Filter
from listener.store import changes
from listener.store.transactions import Connection

PAGE = 1000
# An allocation that was forgotten is shown again at its next change, which is better than growing without end.
_REMEMBERED = 200_000


class Change(NamedTuple):
    at: datetime | None
    cluster: str
    id: str
    namespace: str | None
    job: str | None
    name: str | None
    node: str | None
    state: str
    cause: str | None
    exit_code: int | None
    restarts: int | None
    message: str | None


class Tail:
    """Keeps its place, so that it can go on over another connection."""

    def __init__(self, wanted: Filter, start: datetime, marks: dict[str, changes.Mark]) -> None:
        self._columns = wanted.columns
        # A state that was passed through between two looks must match too, so these two are tested here.
        self._stored = replace(wanted, columns={**wanted.columns, "state": (), "cause": ()})
        self._start = start.replace(microsecond=0)
        self._marks = marks
        self._shown: OrderedDict[tuple[str, str], tuple[int, int]] = OrderedDict()
        self.behind = False
        """The last look may have left changes for the next."""

    async def look(self, connection: Connection) -> list[Change]:
        pages = {}
        for cluster, end in (await changes.latest(connection))[1].items():
            mark = self._marks.get(cluster)
            if mark != end and self._allows("cluster", cluster):
                pages[cluster] = await changes.after(connection, cluster, mark, PAGE, self._stored.conditions())
        # Only now that nothing can fail any more is the place moved on.
        reached = {cluster: mark for cluster, (_, mark) in pages.items() if mark}
        self._marks |= reached
        self.behind = any(mark.allocation_id is not None for mark in reached.values())
        found = (change for rows, _ in pages.values() for row in rows for change in self._news(row))
        return [each for each in found if self._allows("state", each.state) and self._allows("cause", each.cause)]

    def _allows(self, column: str, value: str | None) -> bool:
        return not self._columns.get(column) or value in self._columns[column]

    def _news(self, row: dict[str, Any]) -> Iterator[Change]:
        """The states that it passed through unseen, then how it stands, unless that was shown already."""
        steps = list(zip(row["times"] or (), row["states"] or (), strict=True))
        key, standing = (row["cluster"], row["id"]), tuple(row[name] for name in Change._fields[1:])
        shown, fingerprint = self._shown.pop(key, (None, None))
        self._shown[key] = (len(steps), hash(standing))
        if len(self._shown) > _REMEMBERED:
            self._shown.popitem(last=False)
        unseen = steps[shown:] if shown is not None else [step for step in steps if step[0] and step[0] >= self._start]
        now = Change(row["stored_at"], *standing)
        for at, state in unseen[:-1]:
            yield now._replace(at=at, state=state, cause=None, exit_code=None, restarts=None, message=None)
        if unseen or fingerprint != hash(standing):
            # A change within a state, such as a restart, has no time but that of its storing.
            ended = steps and row["state"] not in ("pending", "running")
            yield now._replace(at=steps[-1][0]) if unseen or ended else now
