"""Addresses of pages. They are relative, and names go in the query, so a proxy may put any path in front."""

from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from listener.analysis.incidents import Example, Incident
from listener.analysis.pages.failures import ListedFailure

_BEFORE, _AFTER = timedelta(minutes=30), timedelta(minutes=10)


def link(page: str, /, **values: object) -> str:
    given = {name: _text(value) for name, value in values.items() if value not in (None, "", [], False)}
    query = urlencode(given, doseq=True, safe=":/")
    return (page if page != "overview" else "./") + (f"?{query}" if query else "")


def _text(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return "true" if value is True else value


def failures_of(incident: Incident, **narrower: object) -> str:
    period = {"since": incident.first_at, "until": incident.last_at + timedelta.resolution}
    return link("failures", cluster=incident.cluster, signature=incident.signature, **period | narrower)


def around(first: datetime | None, last: datetime | None = None) -> dict[str, datetime]:
    """The period in which to show a job or a node, for what happened at that time."""
    return {"since": _second(first - _BEFORE), "until": _second((last or first) + _AFTER)} if first else {}


def leading_to(at: datetime | None) -> dict[str, datetime]:
    """The period in which to show a job, whose earlier runs are what a failure is compared with."""
    return {"until": around(at)["until"]} if at else {}


def _second(at: datetime) -> datetime:
    return at.replace(microsecond=0)


def failure_link(failure: ListedFailure | Example, cluster: str) -> str | None:
    if failure.allocation_id:
        return link("allocation", cluster=cluster, id=failure.allocation_id, failure=failure.id)
    if failure.job_instance_id:
        return link("instance", cluster=cluster, id=failure.job_instance_id, failure=failure.id)
    job = {"cluster": cluster, "namespace": failure.namespace, "job": failure.job}
    return link("why", **job, failure=failure.id) if failure.job else None
