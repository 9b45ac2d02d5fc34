"""Which cluster answers, and whether it still has the history that the cursor came from."""

from dataclasses import dataclass

from listener.model.times import Micros
from listener.sources.nomad.follow import api as tables
from listener.sources.nomad.follow.api import Api, DeniedError, NomadError
from listener.sources.nomad.follow.continuity import Cursor, ObjectVersion
from listener.sources.nomad.follow.namespaces import Namespaces
from listener.streams.decoding import mapping, mappings

# Nodes are listed by their random ids, so the first few are a sample that changes only as fast as the cluster does.
_SAMPLED_NODES = 32
_RANDOM_IDS = ("Allocation", "Evaluation", "Deployment")


@dataclass(frozen=True)
class ClusterState:
    """The cluster's indexes and identity as its leader gives them, which a lagging server can't distort."""

    indexes: dict[str, int]
    nodes: list[str]
    keys: tuple[str, ...]
    namespaces: Namespaces
    """Empty unless all namespaces are followed."""
    asked_at: Micros

    @property
    def head(self) -> int:
        return max(self.indexes.values())

    @property
    def marks(self) -> list[str]:
        """Keys identify a cluster that has no nodes, or has replaced them all."""
        return [*self.nodes, *(f"key:{key}" for key in self.keys)]

    def rekeyed(self, cursor: Cursor) -> bool:
        """A restore brings back the cluster's own keys; a wipe makes new ones, but so does enough time."""
        return bool(cursor.keys) and set(cursor.keys).isdisjoint(self.keys)


async def read_state(api: Api, namespace: str) -> ClusterState:
    nodes = await tables.NODES.page(api, namespace, [("per_page", _SAMPLED_NODES)])
    keys = await _keys(api)
    # Before the namespaces, which are then known to be current at least up to these indexes.
    indexes = await tables.indexes(api, namespace)
    namespaces, asked_at = Namespaces(), api.clock.now()
    if namespace == tables.ALL:
        namespaces = Namespaces.of(await tables.namespaces(api))
    ids = [str(node.get("ID")) for node in mappings(nodes.body)[:_SAMPLED_NODES]]
    return ClusterState(indexes, ids, keys, namespaces, asked_at)


async def _keys(api: Api) -> tuple[str, ...]:
    try:
        reply = await api.get("/.well-known/jwks.json", needs="nothing")
    except NomadError as error:
        # Nomad before 1.7 has no such page, and a proxy may pass only /v1.
        if error.status and error.status < 500 and error.status != 429:
            return ()
        raise
    return tuple(sorted(str(key.get("kid")) for key in mappings(mapping(reply.body).get("keys"))))


async def rolled_back(api: Api, cursor: Cursor, now: ClusterState, *, recent: bool) -> str | None:
    """The evidence that the cluster has lost history that was recorded from it, if there is any.

    `recent` says that too little time has passed for all keys to have rotated away.
    """
    reach = max((place.reach for place in cursor.places.values()), default=0)
    if now.head < reach:
        return f"its index went back from {reach} to {now.head}"
    recognized = False
    for kind, seen in cursor.witnesses.items():
        try:
            item = await tables.TABLES[kind].fetch(api, seen.namespace, seen.id)
        except DeniedError:  # The namespace is no longer followed.
            continue
        if item is None:
            # Deleting it would have been a write to its table.
            older = now.indexes[kind] < seen.modified
        else:
            found = ObjectVersion.of(item)
            older = found.modified < seen.modified or seen.created != found.created <= seen.modified
            recognized = recognized or kind in _RANDOM_IDS
        if older:
            return f"{kind.lower()} {seen.id} is older than it was at index {seen.modified}"
    if recent and now.keys and now.rekeyed(cursor) and not recognized:
        return "its signing keys are all new"
    return None
