"""What can be asked. Each question is answered once, and shown as a page or as JSON."""

import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, get_type_hints

from msgspec import Struct

from listener.analysis import history
from listener.analysis.allocations import Filter
from listener.analysis.pages import allocation, allocations, failures, incidents, job, node, overview, paging, revisions
from listener.analysis.pages import search as searching
from listener.analysis.pages import usage as used
from listener.analysis.pages.paging import Cursor, NotFoundError, number
from listener.analysis.snapshot import Snapshot, snapshot
from listener.analysis.usage import UsageQuery
from listener.model.errors import UsageError
from listener.sources import dialects
from listener.store.queries import Table, limit_time
from listener.store.transactions import Connection
from listener.web import parameters
from listener.wording.typed_times import parse_moment

_COLUMNS = ("cluster", "namespace", "job", "node", "state", "cause", "signature")
_YEARS = range(1970, 2200)


@dataclass
class Asker:
    connection: Connection

    @contextlib.asynccontextmanager
    async def views(self) -> AsyncIterator[Snapshot]:
        async with snapshot(self.connection) as views:
            await limit_time(self.connection)
            yield views

    async def clusters(self) -> list[str]:
        async with self.views() as views:
            return [row["cluster"] for row in await views.rows("SELECT cluster FROM last_changes ORDER BY 1")]

    def times(self, asked: parameters.During) -> tuple[datetime | None, datetime | None]:
        since, until = (parse_moment(text, local=UTC) if text else None for text in (asked.since, asked.until))
        if any(at and at.year not in _YEARS for at in (since, until)):
            raise UsageError(f"a time must lie between the years {_YEARS[0]} and {_YEARS[-1]}")
        if since and until and since >= until:
            raise UsageError("the period is empty: `since` must be before `until`")
        return since, until


def require_cluster(asked: parameters.Nothing, known: list[str]) -> None:
    """A misspelt name must not pass for a cluster in which nothing happened."""
    if (name := getattr(asked, "cluster", None)) and name not in known:
        raise NotFoundError(f"there is no cluster named {name!r}; recorded: {', '.join(known) or 'none'}")


def _filter(asked: parameters.Nothing, *times: datetime | None, **fixed: str) -> Filter:
    values = {name: getattr(asked, name, None) for name in _COLUMNS} | fixed
    pairs = (label.partition("=") for label in getattr(asked, "label", ()))
    labels = {name: value if equals else None for name, equals, value in pairs}
    return Filter({name: [str(value)] for name, value in values.items() if value}, labels, *times)


class Clusters(Struct):
    items: list[overview.Stream]


async def _overview(asker: Asker, asked: parameters.Overview) -> overview.Overview:
    async with asker.views() as views:
        period = await paging.choose(views, asked.cluster, *asker.times(asked))
        return await overview.overview(views, _filter(asked), period)


async def _clusters(asker: Asker, asked: parameters.Nothing) -> Clusters:
    async with asker.views() as views:
        return Clusters(await overview.streams(views))


async def _failures(asker: Asker, asked: parameters.Failures) -> failures.FailurePage:
    async with asker.views() as views:
        period = await paging.choose(views, asked.cluster, *asker.times(asked))
        return await failures.page(views, _filter(asked), period, Cursor.decode(asked.cursor), asked.limit)


async def _incidents(asker: Asker, asked: parameters.Filtered) -> incidents.IncidentPage:
    async with asker.views() as views:
        period = await paging.choose(views, asked.cluster, *asker.times(asked))
        return await incidents.page(views, _filter(asked), period, number(asked.cursor or "0"), asked.limit)


async def _incident(asker: Asker, asked: parameters.One) -> incidents.Course:
    async with asker.views() as views:
        return await incidents.course(views, asked.cluster, asked.id)


async def _allocations(asker: Asker, asked: parameters.Allocations) -> allocations.AllocationPage:
    wanted, cursor = _filter(asked, *asker.times(asked)), Cursor.decode(asked.cursor)
    async with asker.views() as views:
        return await allocations.page(views, wanted, cursor, asked.limit, thorough=asked.thorough)


async def _search(asker: Asker, asked: parameters.Search) -> searching.Found:
    text = asked.q
    # The commands and the webhook name a job as CLUSTER/NAMESPACE/JOB.
    if (whole := re.fullmatch("([^/]+)/[^/]+/(.+)", text)) and whole[1] in await asker.clusters():
        text = whole[2]
    async with asker.views() as views:
        return await searching.search(views, text)


async def _job(asker: Asker, asked: parameters.Job) -> job.Job:
    wanted, cursor = _filter(asked, *asker.times(asked), job=asked.name), Cursor.decode(asked.cursor)
    async with asker.views() as views:
        found = await job.job(views, asked.cluster, asked.namespace, asked.name, wanted, cursor, asked.limit)
    if not found.outcomes and (elsewhere := {each.namespace for each in found.allocations.items if each.namespace}):
        raise UsageError(f"give `namespace`; a job of this name is in {', '.join(sorted(elsewhere))}")
    return found


async def _node(asker: Asker, asked: parameters.Node) -> node.NodeHistory:
    wanted, cursor = _filter(asked, *asker.times(asked), node=asked.name), Cursor.decode(asked.cursor)
    async with asker.views() as views:
        return await node.node(views, asked.cluster, asked.name, wanted, cursor, asked.limit, dialects())


async def _allocation(asker: Asker, asked: parameters.One) -> allocation.Explained:
    async with asker.views() as views:
        target = await allocation.identify(views, "allocation", asked.cluster, asked.id)
        return await allocation.explain(views, target, dialects())


async def _instance(asker: Asker, asked: parameters.One) -> allocation.Explained:
    async with asker.views() as views:
        target = await allocation.identify(views, "instance", asked.cluster, asked.id)
        return await allocation.explain(views, target, dialects())


async def _why(asker: Asker, asked: parameters.Why) -> allocation.Explained:
    async with asker.views() as views:
        target = await allocation.identify_job(views, asked.cluster, asked.namespace, asked.job)
        return await allocation.explain(views, target, dialects())


async def _revisions(asker: Asker, asked: parameters.Revisions) -> revisions.Revisions:
    if (asked.before is None) != (asked.after is None):
        raise UsageError("give both `before` and `after`, or neither")
    async with asker.views() as views:
        target = await allocation.identify(views, "allocation", asked.cluster, asked.id)
        await revisions.require_payloads(views)
    entries = await history.read(asker.connection, target, [asked.id], dialects())
    page = revisions.page(target, entries, asked.cursor, asked.limit)
    if asked.before and asked.after:
        page.comparison = revisions.between(entries, asked.before, asked.after, dialects())
    return page


async def _usage(asker: Asker, asked: parameters.Usage) -> used.Usage:
    period, query = await _usage_query(asker, asked)
    return await used.page(asker.connection, query, period, asked.by, number(asked.cursor or "0"), asked.limit)


async def whole_usage(asker: Asker, asked: parameters.Usage) -> Table:
    """As `alloclog report usage` gives it."""
    _, query = await _usage_query(asker, asked)
    return await query.report(asker.connection)


async def _usage_query(asker: Asker, asked: parameters.Usage) -> tuple[paging.Period, UsageQuery]:
    async with asker.views() as views:
        period = await paging.choose(views, asked.cluster, *asker.times(asked))
    clusters, namespaces = ([name] if name else [] for name in (asked.cluster, asked.namespace))
    return period, UsageQuery(period.since, period.until, by=[asked.by], clusters=clusters, namespaces=namespaces)


class Question(NamedTuple):
    name: str
    summary: str
    answer: Callable[[Asker, Any], Awaitable[Struct]]
    template: str | None

    @property
    def takes(self) -> type[parameters.Nothing]:
        return get_type_hints(self.answer)["asked"]  # type: ignore[no-any-return]

    @property
    def gives(self) -> type[Struct]:
        return get_type_hints(self.answer)["return"]  # type: ignore[no-any-return]


QUESTIONS = (
    Question("overview", "Failures over time by cause, and the worst jobs and nodes", _overview, "overview"),
    Question("clusters", "The health of each cluster's streams", _clusters, None),
    Question("incidents", "The incidents that touch a period, each of them whole", _incidents, "incidents"),
    Question("incident", "An incident's course, jobs, nodes and suspect, by any id it has had", _incident, "incident"),
    Question("failures", "A period's failures, newest first", _failures, "failures"),
    Question("allocations", "Allocations by filter, newest first", _allocations, "allocations"),
    Question("search", "Jobs, nodes, instances and allocations by name or id", _search, "search"),
    Question("job", "A job's allocations with their runs, its versions and its gaps", _job, "job"),
    Question("node", "What ran on a node, and its conditions, device taints and zones", _node, "node"),
    Question("allocation", "An allocation's post-mortem, logs, resources and devices", _allocation, "postmortem"),
    Question("instance", "The post-mortem of a job instance", _instance, "postmortem"),
    Question("why", "The post-mortem of a job's newest failure", _why, "postmortem"),
    Question("revisions", "An allocation's revisions, and the difference between any two", _revisions, "revisions"),
    Question("usage", "The hours for which CPU, memory and GPUs were held", _usage, "usage"),
)
