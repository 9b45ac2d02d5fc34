"""Addresses of pages. They are relative, and names go in the query, so a proxy may put any path in front."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from listener.analysis.pages.failures import ListedFailure


def link(page: str, /, **values: object) -> str:
    given = {name: _text(value) for name, value in values.items() if value not in (None, "", [], False)}
    query = urlencode(given, doseq=True, safe=":/")
    return (page if page != "overview" else "./") + (f"?{query}" if query else "")


def _text(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return "true" if value is True else value


def failure_link(failure: ListedFailure) -> str | None:
    if failure.allocation_id:
        return link("allocation", cluster=failure.cluster, id=failure.allocation_id)
    if failure.job_instance_id:
        return link("instance", cluster=failure.cluster, id=failure.job_instance_id)
    return link("why", cluster=failure.cluster, namespace=failure.namespace, job=failure.job) if failure.job else None
