"""Incidents: the list of a period, and all that is known of one."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from listener.analysis.snapshot import Snapshot
from listener.model.error_lines.common_faults import clues

LULL = timedelta(hours=1)
"""An incident ends when this much time passes without one of its failures."""
MEMORY = timedelta(days=30)
"""An incident is new if its signature was not seen for this long before it."""
ID_LENGTH = 12
_OWN = "failure_signatures WHERE cluster = $1 AND signature = $2 AND at BETWEEN $3 AND $4"
_NEWEST_FAILURES = 20
_MOST_SHOWN = 8


class JobShare(Struct):
    namespace: str | None
    job: str | None
    failures: int
    first_at: datetime
    suspect: str | None = None
    """A change of its own, if it failed while the other jobs did not."""


class Span(Struct):
    """A row of the function `incident_spans`: what is quick to find of an incident."""

    cluster: str
    signature: str
    first_at: datetime
    last_at: datetime
    failures: int
    is_new: bool


class Incident(Struct):
    """A row of the function `incidents`."""

    cluster: str
    id: str
    signature: str
    cause: str
    blame: str
    error: str | None
    first_at: datetime
    last_at: datetime
    failures: int
    allocations: int
    jobs: list[str]
    nodes: list[str]
    """The one with most failures first."""
    is_new: bool
    suspect_kind: str | None
    suspect: str | None
    by_job: list[JobShare]
    """The 100 with most failures."""
    suspect_nodes: list[str]
    job_count: int
    logs_withheld: bool = False
    """The database role may not read logs, so a missing error may be one that it can't see."""

    @property
    def is_open(self) -> bool:
        """Whether a failure that came now would still belong to it."""
        return datetime.now(UTC) - self.last_at <= LULL

    @property
    def key(self) -> tuple[str, str, datetime, datetime]:
        """What finds its failures."""
        return self.cluster, self.signature, self.first_at, self.last_at

    def suspect_for(self, namespace: str | None, job: str | None) -> tuple[str | None, str | None]:
        """The kind of suspect and its sentence, as far as they concern one of its jobs."""
        apart = {(share.namespace, share.job): share.suspect for share in self.by_job if share.suspect}
        if own := apart.get((namespace, job)):
            return "change", own
        return (None, None) if apart and self.suspect_kind == "change" else (self.suspect_kind, self.suspect)


class Recurrence(Struct):
    """The incidents of the same signature in the 30 days before one."""

    incidents: int
    last_at: datetime | None


class NodeShare(Struct):
    node: str
    failures: int


class Example(Struct):
    """A row of the view `failures`."""

    id: str
    at: datetime
    namespace: str | None
    job: str | None
    job_instance_id: str | None
    allocation_id: str | None
    task: str | None
    node: str | None
    exit_code: int | None
    message: str | None
    excerpt: str | None
    labels: dict[str, Any]
    resolved_at: datetime | None


class Wording(Struct):
    job: str | None
    error: str


class Related(Struct):
    """Another incident that began at the same time, by its first failure. One fault can show as several errors."""

    id: str
    first_at: datetime
    job: str | None
    error: str
    clue: str
    """What both errors name."""


class IncidentReport(Struct):
    """The shape of `why INCIDENT --format json`: fields may be added, never changed or removed."""

    incident: Incident
    is_open: bool
    earlier: Recurrence
    by_node: list[NodeShare]
    example: Example
    """Of its newest failures: one that has an excerpt, else one that is not resolved, else the newest."""
    has_gap: bool
    """The recording has a gap during it, so it may have had more failures."""
    wordings: list[Wording]
    """The first errors of its jobs that differ from its own in more than numbers."""
    related: list[Related]
    rolled_back_at: datetime | None
    """When its only job, whose change is the suspect, went back to an earlier version, if no failure followed."""


async def spans(views: Snapshot, since: datetime, until: datetime, filters: Mapping[str, Sequence[str]]) -> list[Span]:
    """The incidents that touch the period, newest first. One of an incident's failures must pass the filters."""
    names = ("namespace", "cluster", "job", "node", "cause")
    sql = """
        SELECT * FROM incident_spans($1, $2, $4, $5, $3, $6, $7, $8) ORDER BY last_at DESC, signature, cluster"""
    signature = next(iter(filters.get("signature", ())), None)
    values = (list(filters.get(name, ())) or None for name in names)
    return [Span(*row) for row in await views.connection.fetch(sql, since, until, signature, *values)]


async def ranked(views: Snapshot, found: Sequence[Span], until: datetime, part: slice = slice(None)) -> list[Incident]:
    """Those that are not over by `until` come first, led by those with a suspect and the largest; then the others.

    The search for a suspect takes time, so it is made only for the part that is wanted, and for the open ones.
    """
    opened = sum(until - each.last_at <= LULL for each in found)
    places = range(len(found))[part]
    needed = sorted({*places, *(range(opened) if places and places[0] < opened else ())})
    whole = await _details(views, [found[place] for place in needed])
    if needed and needed[0] < opened:
        whole[:opened] = sorted(whole[:opened], key=lambda each: (not each.suspect, -each.failures))
    return [incident for place, incident in zip(needed, whole, strict=True) if place in places]


async def _details(views: Snapshot, found: Sequence[Span]) -> list[Incident]:
    whole: dict[tuple[str, str, datetime, datetime], Incident] = {}
    for cluster in {each.cluster for each in found}:
        own = [each for each in found if each.cluster == cluster]
        sql = "SELECT *, NOT has_table_privilege('logs', 'SELECT') AS logs_withheld FROM incident_details($1, $2)"
        rows = await views.rows(sql, cluster, own)
        whole |= {incident.key: incident for incident in msgspec.convert(rows, list[Incident])}
    return [whole[each.cluster, each.signature, each.first_at, each.last_at] for each in found]


async def listed(
    views: Snapshot, since: datetime, until: datetime, filters: Mapping[str, Sequence[str]]
) -> list[Incident]:
    """All of those that touch the period and pass the filters, each of them whole, the most pressing first."""
    return await ranked(views, await spans(views, since, until, filters), until)


async def holding(
    views: Snapshot, cluster: str, signature: str, at: datetime, within: timedelta = timedelta.resolution
) -> Incident | None:
    """The incident of a failure."""
    found = await listed(views, at - within, at + within, {"cluster": [cluster], "signature": [signature]})
    return found[0] if found else None


async def named(views: Snapshot, text: str, cluster: str | None) -> list[Incident]:
    """The incidents that now hold the failures of those whose id is, or was, this or began so."""
    if not re.fullmatch(f"[0-9a-f]{{4,{ID_LENGTH}}}", text := text.strip().lower()):
        return []
    sql = "SELECT cluster, signature, at FROM incident_origins($1) WHERE cluster = coalesce($2, cluster) LIMIT 21"
    found = {}
    for origin in await views.rows(sql, text, cluster):
        # If later evidence showed that the first failure was none, the second came within the hour.
        if incident := await holding(views, **origin) or await holding(views, **origin, within=LULL):
            found[incident.cluster, incident.id] = incident
    return [incident for incident in found.values() if incident.id.startswith(text)] or list(found.values())


async def recurrence(views: Snapshot, incident: Incident) -> Recurrence:
    if incident.is_new:
        return Recurrence(0, None)
    sql = """
        SELECT count(*) AS incidents, max(last_at) AS last_at FROM incident_spans($3, $4, NULL, ARRAY[$1], $2)"""
    period = incident.first_at - MEMORY, incident.first_at
    return (await views.records(Recurrence, sql, incident.cluster, incident.signature, *period))[0]


async def explain(views: Snapshot, incident: Incident) -> IncidentReport:
    sql = """
        SELECT node, sum(failures)::bigint AS failures FROM signature_counts($1, $2, $3, $4)
        WHERE node IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, node COLLATE "C"
    """
    gaps = "SELECT count(*) FROM gaps WHERE cluster = $1 AND from_at <= $3 AND (to_at IS NULL OR to_at >= $2)"
    example, wordings = await _example(views, incident), await _wordings(views, incident)
    return IncidentReport(
        incident=incident,
        is_open=incident.is_open,
        earlier=await recurrence(views, incident),
        by_node=await views.records(NodeShare, sql, *incident.key),
        example=example,
        has_gap=bool(await views.value(gaps, incident.cluster, incident.first_at, incident.last_at)),
        wordings=wordings,
        related=await related(views, incident, wordings),
        rolled_back_at=await _rolled_back_at(views, incident, example),
    )


async def related(views: Snapshot, incident: Incident, wordings: Sequence[Wording] = ()) -> list[Related]:
    """Many incidents begin by chance within minutes of each other, so their errors must have something in common."""
    if incident.cause == "unschedulable":  # Its message names constraints, which many jobs have in common.
        return []
    own = clues(incident.error or "").union(*(clues(each.error) for each in wordings))
    sql = "SELECT * FROM incidents_alongside($1, $2, $3) WHERE error IS NOT NULL"
    rows = await views.rows(sql, incident.cluster, incident.signature, incident.first_at) if own else []
    found = [Related(**row, clue=min(common)) for row in rows if (common := own & clues(row["error"]))]
    return found[:_MOST_SHOWN]


async def _wordings(views: Snapshot, incident: Incident) -> list[Wording]:
    if incident.job_count < 2 or incident.error is None:
        return []
    source = "failure_signatures WHERE cluster = $1 AND signature = $2 AND at = ANY($3) AND error IS NOT NULL"
    firsts = [share.first_at for share in incident.by_job[:_MOST_SHOWN]]
    found: dict[str, Wording] = {}
    for each in await views.all(Wording, f"{source} ORDER BY at, id LIMIT 100", *incident.key[:2], firsts):
        found.setdefault(_without_ids(each.error), each)
    found.pop(_without_ids(incident.error), None)
    return [*found.values()][:_MOST_SHOWN]


def _without_ids(error: str) -> str:
    return re.sub(r"\S*\d\S*", "", error)


async def _rolled_back_at(views: Snapshot, incident: Incident, example: Example) -> datetime | None:
    if incident.suspect_kind != "change" or incident.job_count > 1:
        return None
    sql = "SELECT job_version_id FROM allocations WHERE cluster = $1 AND id = $2"
    version = await views.value(sql, incident.cluster, example.allocation_id)
    sql = """
        SELECT min(started_at) FROM rollouts WHERE cluster = $1 AND job = $2 AND previous_version_id = $3
            AND is_rollback AND state = 'succeeded' AND finished_at >= $4"""
    at: datetime | None = await views.value(sql, incident.cluster, example.job, version, incident.last_at)
    return at


async def failure(views: Snapshot, cluster: str, failure_id: str, at: datetime) -> Example | None:
    return await views.first(Example, "failures WHERE cluster = $1 AND id = $2 AND at = $3", cluster, failure_id, at)


async def _example(views: Snapshot, incident: Incident) -> Example:
    # A job with a suspect of its own is no example of what the others share.
    apart = {share.job for share in incident.by_job if share.suspect and incident.suspect_kind == "shared"}
    sql = f"SELECT id, at FROM {_OWN} AND coalesce(job, '') <> ALL($5) ORDER BY at DESC, id LIMIT {_NEWEST_FAILURES}"
    found = []
    for row in await views.rows(sql, *incident.key, [*apart] if apart < {*incident.jobs} else []):
        if example := await failure(views, incident.cluster, row["id"], row["at"]):
            if example.excerpt:
                return example
            found.append(example)
    return min(found, key=lambda example: example.resolved_at is not None)
