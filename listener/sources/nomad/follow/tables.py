"""Nomad's tables, as its API shows them."""

from dataclasses import dataclass
from urllib.parse import quote

from listener.sources.nomad.follow.api import Api, NomadError, Query, Reply
from listener.streams.decoding import Document, mapping, mappings
from listener.streams.intake import position_of
from listener.streams.tasks import together

ALL = "*"
"""Every namespace."""


@dataclass(frozen=True)
class Table:
    kind: str
    path: str
    capability: str | None = "read-job"
    """What listing it takes in a namespace. None for nodes, which are in none."""
    stubs: bool = False
    """Whether a list leaves out fields."""

    async def page(self, api: Api, namespace: str, query: Query, patience: float | None = None) -> Reply:
        needs = permission(self.capability, namespace)
        reply = await api.get(f"{self.path}s", [("namespace", namespace), *query], needs=needs, patience=patience)
        if not isinstance(reply.body, list):
            raise NomadError(f"{api.shown} does not answer like Nomad: {self.path}s is not a list")
        return reply

    async def fetch(self, api: Api, namespace: str, own_id: str) -> Document | None:
        path = f"{self.path}/{quote(own_id, safe='', errors='replace')}"
        needs = permission(self.capability and "read-job", namespace)
        # Nomad routes by the path's last part and redirects `//`, so it takes a job named `nightly/summary` for the
        # summary of `nightly`. Such a job stays a stub until an event or an allocation shows it.
        missing = (404, 301, 307, 400, 405) if self is JOBS else (404,)
        try:
            item = mapping((await api.get(path, [("namespace", namespace)], needs=needs)).body)
        except NomadError as error:
            if error.status in missing:
                return None
            raise
        return item if item.get("ID") == own_id else None


JOBS = Table("Job", "/v1/job", "list-jobs", stubs=True)
NODES = Table("Node", "/v1/node", None, stubs=True)
EVALUATIONS = Table("Evaluation", "/v1/evaluation")
DEPLOYMENTS = Table("Deployment", "/v1/deployment")
ALLOCATIONS = Table("Allocation", "/v1/allocation", stubs=True)
TABLES = {table.kind: table for table in (JOBS, NODES, EVALUATIONS, DEPLOYMENTS, ALLOCATIONS)}
"""In the order of listing: what explains an allocation comes before it."""


def permission(capability: str | None, namespace: str) -> str:
    if capability is None:
        return 'node { policy = "read" }'
    return f"the {capability} capability in " + ("every namespace" if namespace == ALL else f"namespace {namespace!r}")


async def newest_evaluation(api: Api, namespace: str) -> int:
    """The index at which the last evaluation was created. All work begins with one, and each has an event."""
    reply = await EVALUATIONS.page(api, namespace, [("per_page", 1), ("reverse", "true")])
    return max((position_of(item.get("CreateIndex")) for item in mappings(reply.body)), default=0)


async def indexes(api: Api, namespace: str) -> dict[str, int]:
    """The last write to each table. An answer also shows that the server has a leader and accepts the token."""
    pages = (table.page(api, namespace, [("per_page", 1)]) for table in TABLES.values())
    replies = await together(*pages, usual=NomadError)
    return {kind: reply.index for kind, reply in zip(TABLES, replies, strict=True)}


async def namespaces(api: Api, changed_after: int | None = None) -> Reply:
    """Those that the token can see. With an index, waits a while for a change."""
    wait = api.timing.blocking_query
    query: Query = [("index", changed_after), ("wait", f"{wait}s")] if changed_after else []
    patience = wait + api.timing.request if changed_after else None
    return await api.get("/v1/namespaces", query, needs=permission("read-job", ALL), patience=patience)


def names(reply: Reply) -> list[str]:
    return [str(namespace.get("Name")) for namespace in mappings(reply.body)]
