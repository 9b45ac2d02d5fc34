"""What can be asked. Each question is answered once, and shown as a page or as JSON."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar, get_type_hints

from msgspec import Struct

from listener.analysis import health, history, names
from listener.analysis.allocations import Filter, labels_of
from listener.analysis.pages import (
    allocation,
    allocations,
    failures,
    incidents,
    job,
    node,
    overview,
    paging,
    recording,
    revisions,
    standings,
)
from listener.analysis.pages import search as searching
from listener.analysis.pages import usage as used
from listener.analysis.pages.paging import Cursor, NotFoundError, number
from listener.analysis.snapshot import Snapshot, snapshot
from listener.analysis.usage import UsageQuery
from listener.model.causes import Cause
from listener.model.errors import UsageError
from listener.sources import dialects
from listener.store.queries import Table, limit_time
from listener.store.schema.rights import require_revisions
from listener.store.transactions import Connection, transaction
from listener.web import parameters
from listener.wording.typed_times import parse_moment

T = TypeVar("T")

_COLUMNS = ("cluster", "namespace", "job", "node", "state", "cause", "signature", "step")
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

    async def period(self, asked: parameters.During) -> paging.Period:
        async with self.views() as views:
            return await paging.choose(views, getattr(asked, "cluster", None), *self.times(asked))

    async def ask(self, answer: Callable[["Asker", Any], Awaitable[T]], asked: parameters.Nothing) -> T:
        """Whatever the question, its names are trimmed, and its answer says what may be missing from it."""
        for kind in ("namespace", "job", "node"):
            if (name := getattr(asked, kind, None)) and name != name.strip():
                async with self.views() as views:
                    setattr(asked, kind, await names.trimmed(views, kind, name))
        found = await answer(self, asked)
        if isinstance(found, recording.Qualified):
            period = getattr(found, "period", None)
            since, until = self.times(asked) if isinstance(asked, parameters.During) else (None, None)
            if period is None and since:
                period = paging.onwards(since, until)
            async with self.views() as views:
                found.caveats = await recording.caveats(views, _filter(asked).columns, period, is_empty=found.is_empty)
        return found


def require_cluster(asked: parameters.Nothing, known: list[str]) -> None:
    """A misspelt name must not pass for a cluster in which nothing happened."""
    if (name := getattr(asked, "cluster", None)) and name not in known:
        raise NotFoundError(f"there is no cluster named {name!r}; recorded: {', '.join(known) or 'none'}")


def _filter(asked: parameters.Nothing, *times: datetime | None, **fixed: str) -> Filter:
    values = {name: getattr(asked, name, None) for name in _COLUMNS} | fixed
    columns = {name: [str(value)] for name, value in values.items() if value}
    if blame := getattr(asked, "blame", None):
        if values["cause"] and Cause(values["cause"]).row.blame != blame:
            raise UsageError(f"the blame of {values['cause']} is not {blame}; leave one of the two out")
        columns.setdefault("cause", [cause.value for cause in Cause if cause.row.blame == blame])
    kind = allocations.ExactFilter if getattr(asked, "exact", False) else Filter
    return kind(columns, labels_of(getattr(asked, "label", ())), *times)


class Clusters(Struct):
    items: list[health.Stream]


class Healths(Struct):
    items: list[health.Health]


async def _overview(asker: Asker, asked: parameters.Overview) -> overview.Overview:
    async with asker.views() as views:
        period = await paging.choose(views, asked.cluster, *asker.times(asked))
        return await overview.overview(views, _filter(asked), period)


async def _clusters(asker: Asker, asked: parameters.Nothing) -> Clusters:
    async with asker.views() as views:
        return Clusters(await health.streams(views))


async def _health(asker: Asker, asked: parameters.Nothing) -> Healths:
    async with asker.views() as views:
        return Healths(await health.clusters(views))


async def _gaps(asker: Asker, asked: parameters.Gaps) -> recording.GapPage:
    async with asker.views() as views:
        return await recording.gap_page(
            views, asked.cluster, *asker.times(asked), number(asked.cursor or "0"), asked.limit
        )


async def _rejects(asker: Asker, asked: parameters.Rejects) -> recording.RejectPage:
    async with asker.views() as views:
        return await recording.reject_page(views, asked.cluster, number(asked.cursor or "0"), asked.limit)


async def _reliability(asker: Asker, asked: parameters.Reliability) -> standings.Reliability:
    period, start = await asker.period(asked), number(asked.cursor or "0")
    return await standings.reliability_page(
        asker.connection, _filter(asked), period, start, asked.limit, compare=asked.compare
    )


async def _right_sizing(asker: Asker, asked: parameters.Sizing) -> standings.RightSizing:
    period, start = await asker.period(asked), number(asked.cursor or "0")
    return await standings.sizing_page(asker.connection, _filter(asked), period, start, asked.limit)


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
        return await allocations.counted_page(views, wanted, cursor, asked.limit, thorough=asked.thorough)


async def _search(asker: Asker, asked: parameters.Search) -> searching.Found:
    clusters = await asker.clusters()
    async with asker.views() as views:
        return await searching.search(views, asked.q, clusters)


async def _job(asker: Asker, asked: parameters.Job) -> job.Job:
    wanted, cursor = _filter(asked, *asker.times(asked), job=asked.name), Cursor.decode(asked.cursor)
    async with asker.views() as views:
        return await job.job(views, (asked.cluster, asked.namespace, asked.name), wanted, cursor, asked.limit)


async def _node(asker: Asker, asked: parameters.Node) -> node.NodeHistory:
    wanted, cursor = _filter(asked, *asker.times(asked), node=asked.name), Cursor.decode(asked.cursor)
    async with asker.views() as views:
        return await node.node(views, asked.cluster, asked.name, wanted, cursor, asked.limit, dialects())


async def _allocation(asker: Asker, asked: parameters.Work) -> allocation.Explained:
    async with asker.views() as views:
        target = await allocation.identify(views, "allocation", asked.cluster, asked.id)
        return await allocation.explain(views, target, dialects(), asked.failure)


async def _instance(asker: Asker, asked: parameters.Work) -> allocation.Explained:
    async with asker.views() as views:
        target = await allocation.identify(views, "instance", asked.cluster, asked.id)
        return await allocation.explain(views, target, dialects(), asked.failure)


async def _why(asker: Asker, asked: parameters.Why) -> allocation.Explained:
    async with asker.views() as views:
        target = await allocation.identify_job(views, asked.cluster, asked.namespace, asked.job)
        return await allocation.explain(views, target, dialects(), asked.failure)


async def _revisions(asker: Asker, asked: parameters.Revisions) -> revisions.Revisions:
    start = number(asked.cursor) if asked.cursor else None
    if (asked.before is None) != (asked.after is None):
        raise UsageError("give both `before` and `after`, or neither")
    async with asker.views() as views:
        target = await allocation.identify(views, "allocation", asked.cluster, asked.id)
        await require_revisions(views.connection)
    async with transaction(asker.connection, read_only=True, keep=True):
        excerpts = await history.Excerpts.of(asker.connection, asked.cluster, asked.id)
        page = await revisions.page(target, excerpts, start, asked.limit, dialects())
        if asked.before and asked.after and max(asked.before, asked.after) <= page.total:
            page.comparison = await revisions.between(excerpts, asked.before, asked.after, dialects())
    if asked.before and asked.after and not page.comparison:
        raise NotFoundError(f"there is no revision {max(asked.before, asked.after)}; the last is {page.total}")
    return page


async def _usage(asker: Asker, asked: parameters.Usage) -> used.Usage:
    period, query = await _usage_query(asker, asked)
    return await used.page(asker.connection, query, period, asked.by, number(asked.cursor or "0"), asked.limit)


async def whole_usage(asker: Asker, asked: parameters.Usage) -> Table:
    """As `alloclog report usage` gives it."""
    _, query = await _usage_query(asker, asked)
    return await query.report(asker.connection)


async def _usage_query(asker: Asker, asked: parameters.Usage) -> tuple[paging.Period, UsageQuery]:
    period = await asker.period(asked)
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
    Question(
        "overview", "What needs attention, failures over time, and the worst jobs and nodes", _overview, "overview"
    ),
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
    Question("reliability", "How each job's instances ended, and how long they took", _reliability, "reliability"),
    Question("right-sizing", "What each task requests, uses and should request", _right_sizing, "right-sizing"),
    Question("health", "Whether each cluster is being recorded", _health, "health"),
    Question("gaps", "The holes in the recording, newest first", _gaps, "gaps"),
    Question("rejects", "The records that could not be understood, newest first", _rejects, "rejects"),
)
