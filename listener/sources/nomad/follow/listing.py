"""Reads what exists, to begin with and to repair what the stream did not show."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence

from listener.model.entries import Entry, Listing
from listener.sources.nomad.follow.api import (
    ALL,
    ALLOCATIONS,
    JOBS,
    NODES,
    TABLES,
    Api,
    DeniedError,
    NomadError,
    Query,
    Reply,
    Table,
)
from listener.sources.nomad.follow.continuity import ObjectVersion, note_newest
from listener.sources.nomad.intake import NomadIntake, object_id
from listener.streams.decoding import mapping
from listener.streams.intake import position_of
from listener.streams.tasks import together

Fetched = set[tuple[str, ObjectVersion]]

_DETAILS: dict[str, Query] = {
    "Allocation": [("task_states", "true"), ("resources", "true")],
    "Node": [("resources", "true")],
}
# A token that may read a namespace of this name was not given its namespaces one by one.
_UNUSED_NAMESPACE = "0-no-such-namespace"
_BATCH = 50


class Lister:
    """One pass over the tables: `outline`, then `complete`."""

    def __init__(
        self,
        api: Api,
        intake: NomadIntake,
        put: Callable[[Sequence[Entry]], Awaitable[None]],
        *,
        since: int,
        fetched: Fetched,
    ) -> None:
        """Puts the objects that changed after `since`. `fetched` holds those that a failed pass has spooled."""
        self.newest: dict[str, ObjectVersion] = {}
        self._api = api
        self._intake = intake
        self._put = put
        self._since = since
        self._fetched = fetched
        self._stubs: list[ObjectVersion] = []

    async def outline(self, namespaces: Sequence[str], *, everything: bool) -> None:
        """List everything but the full allocations. They take longest, and their stubs already give their state."""
        for table in TABLES.values():
            stubs = await self._list(table, [ALL] if table is NODES else namespaces, everything or table is NODES)
            if table is ALLOCATIONS:
                self._stubs = stubs
            else:
                await self._fetch_all(table, stubs)

    async def complete(self) -> None:
        await self._fetch_all(ALLOCATIONS, self._stubs)

    async def _list(self, table: Table, namespaces: Sequence[str], everything: bool) -> list[ObjectVersion]:
        """Asks for each namespace by name, since a list of all silently leaves out what the token may not see."""
        at, position = self._api.clock.now(), None
        ids: set[str] = set()
        stubs: list[ObjectVersion] = []
        covered: list[str] = []
        for namespace in namespaces:
            try:
                async for page in self._pages(table, namespace):
                    position = page.index if position is None else position
                    await self._take(table, page.body, ids, stubs)
            except DeniedError:
                if not everything or table is NODES:
                    raise
                await NODES.page(self._api, ALL, [("per_page", 1)])  # Raises if the token as a whole is refused.
            else:
                covered.append(namespace)
        if table.stubs and position is not None:
            # Claiming all also covers the namespaces that have been deleted.
            whole = everything and len(covered) == len(namespaces) and await self._unrestricted(table)
            await self._put([Listing(table.kind, position, at, sorted(ids), None if whole else covered)])
        return stubs

    async def _unrestricted(self, table: Table) -> bool:
        try:
            await self._page(table, _UNUSED_NAMESPACE, [("per_page", 1)])
        except DeniedError:
            return False
        return True

    async def _pages(self, table: Table, namespace: str) -> AsyncIterator[Reply]:
        query = [*_DETAILS.get(table.kind, ()), ("per_page", self._api.timing.page_size)]
        first = await self._page(table, namespace, query)
        yield first
        if not first.next_token:
            return
        # Pages in order of creation can skip rows where Nomad compares indexes as text, and each is found by a scan
        # from the start. Under a prefix, pages go by id.
        by_prefix = table not in (JOBS, NODES)
        for part in ([("prefix", f"{n:02x}")] for n in range(256)) if by_prefix else [[]]:
            token, used = "" if by_prefix else first.next_token, set()
            while token not in used:
                used.add(token)
                paged = [*query, *part, ("next_token", token)]
                page = await self._page(table, namespace, paged)
                yield page
                if not page.next_token:
                    break
                token = page.next_token
            else:
                raise NomadError(f"{self._api.shown} repeats a page of {table.path}s")

    async def _page(self, table: Table, namespace: str, query: Query) -> Reply:
        """A refusal makes the pass skip the namespace, so it is believed only when it comes twice."""
        with contextlib.suppress(DeniedError):
            return await table.page(self._api, namespace, query, self._api.timing.page)
        return await table.page(self._api, namespace, query, self._api.timing.page)

    async def _take(self, table: Table, items: list[object], ids: set[str], stubs: list[ObjectVersion]) -> None:
        entries: list[Entry] = []
        for item in items:
            fields = mapping(item)
            if identity := object_id(table.kind, fields):
                if identity in ids:
                    continue
                ids.add(identity)
                note_newest(self.newest, table.kind, fields)
                if position_of(fields.get("ModifyIndex")) <= self._since:
                    continue
                if table.stubs:
                    stubs.append(ObjectVersion.of(fields))
            entries += self._intake.listed(table.kind, item)
        if entries:
            await self._put(entries)

    async def _fetch_all(self, table: Table, stubs: list[ObjectVersion]) -> None:
        wanted = [stub for stub in stubs if (table.kind, stub) not in self._fetched]
        for start in range(0, len(wanted), _BATCH):
            batch = wanted[start : start + _BATCH]
            queue = iter(batch)
            fetches = (self._fetch(table, queue) for _ in range(self._api.timing.fetches))
            parts = await together(*fetches, usual=NomadError)
            await self._put([entry for part in parts for entry in part])
            self._fetched.update((table.kind, stub) for stub in batch)

    async def _fetch(self, table: Table, queue: Iterator[ObjectVersion]) -> list[Entry]:
        entries: list[Entry] = []
        for stub in queue:
            if item := await table.fetch(self._api, stub.namespace, stub.id):
                entries += self._intake.listed(table.kind, item)
        return entries
