"""Small histories. Times are seconds from midnight UTC of a Monday that is past."""

from datetime import UTC, datetime, timedelta

from tests.support import payloads as p

MONDAY = datetime(2025, 3, 3, tzinfo=UTC)
HOUR = 3600


def moment(second):
    return MONDAY + timedelta(seconds=second)


def at(second):
    """As `payloads` counts."""
    return int(MONDAY.timestamp()) - p.START + second


def ran(name, second, code=0, *, job=None, node="one", waited=0, reason=None, version=5, **more):
    """A pod that was created then, and ran for ten seconds."""
    start = at(second + waited)
    ended = p.container(p.terminated(start, start + 10, code, reason or ("Error" if code else "Completed")))
    more["metadata"] = {"creationTimestamp": p.rfc(at(second))} | more.get("metadata", {})
    pod = p.pod(
        version, start + 10, "Failed" if code else "Succeeded", ended, name=name, owner=job and ("Job", job), **more
    )
    pod["object"]["spec"]["nodeName"] = node
    return pod
