"""Kubernetes watch events, list items and saved objects as revisions."""

from listener.model.entries import Entry, Form
from listener.model.times import from_text
from listener.sources.kubernetes import masking
from listener.streams.decoding import Document, UnreadableError, encode, mapping, mappings, storable
from listener.streams.intake import Intake, LastDigests, digest_of, position_of
from listener.streams.masks import Masker

GROUPS = {
    "Pod": ("",),
    "Event": ("", "events.k8s.io"),
    "Node": ("",),
    "Job": ("batch",),
    "CronJob": ("batch",),
    "ReplicaSet": ("apps", "extensions"),
    "ResourceClaim": ("resource.k8s.io",),
    "ResourceSlice": ("resource.k8s.io",),
    "DeviceTaintRule": ("resource.k8s.io",),
    "NodeResourceTopology": ("topology.node.k8s.io",),
}
"""The kinds that are recorded. The group matters: other projects define a `Job` or a `Node` too."""

_CHANGES = ("ADDED", "MODIFIED", "DELETED")


def object_id(item: Document) -> str | None:
    """The uid. A saved object may have none, and then its kind keeps it apart from a pod or any other namesake."""
    metadata = mapping(item.get("metadata"))
    uid, name = metadata.get("uid"), metadata.get("name")
    if isinstance(uid, str) and uid:
        return storable(uid)
    if not isinstance(name, str) or not name:
        return None
    kind = "" if item.get("kind") in (None, "Pod") else f"{item['kind']}/".lower()
    return storable(f"{metadata.get('namespace') or ''}/{kind}{name}")


def _kind_by_shape(item: Document) -> str | None:
    """Items of a built-in list don't say what they are."""
    spec, status = mapping(item.get("spec")), mapping(item.get("status"))
    template = mapping(mapping(spec.get("template")).get("spec"))
    shapes = {
        "Pod": "containers" in spec or "containerStatuses" in status,
        "Event": "involvedObject" in item or "regarding" in item,
        "Node": "nodeInfo" in status or "allocatable" in status,
        "CronJob": "jobTemplate" in spec,
        "Job": template.get("restartPolicy") in ("Never", "OnFailure"),
        "Deployment": "strategy" in spec,
        "StatefulSet or DaemonSet": "updateStrategy" in spec,
        "ReplicaSet": bool(template) and "replicas" in spec,
        "ResourceSlice": "pool" in spec,
        "ResourceClaim": "devices" in spec,
        "DeviceTaintRule": "taint" in spec,
        "NodeResourceTopology": "zones" in item,
    }
    return next((kind for kind, fits in shapes.items() if fits), None)


class KubernetesIntake(Intake):
    def __init__(self, masker: Masker, *, live: bool) -> None:
        super().__init__(masker, live=live)
        self._nodes = LastDigests()

    def change(self, event: Document, kind: str | None = None) -> list[Entry]:
        """A line of a watch. Bookmarks and errors concern only the follower, and give nothing."""
        change, item = event.get("type"), event.get("object")
        if change in ("BOOKMARK", "ERROR"):
            return []
        if change not in _CHANGES or not isinstance(item, dict):
            return [self.reject("Kubernetes watch event: it has no known type, or no object", event)]
        return self._object(item, kind, Form.DELETED if change == "DELETED" else Form.FULL)

    def listed(self, kind: str, api_version: str, item: object) -> list[Entry]:
        """An item of a list, completed so that it equals the same version from a watch."""
        if not isinstance(item, dict):
            return [self.reject(f"Kubernetes {kind}: not an object", item)]
        item.setdefault("apiVersion", api_version)
        return self._object(item, kind, Form.FULL)

    def saved(self, document: Document, list_kind: str | None = None) -> list[Entry] | None:
        listed_kind = (list_kind or "").removesuffix("List")
        if "type" in document and "object" in document:
            return self.change(document, listed_kind)
        if not isinstance(document.get("metadata"), dict):
            return None
        kind = document.get("kind") or listed_kind or _kind_by_shape(document)
        return self._object(document, kind, Form.FULL) if isinstance(kind, str) else None

    def _object(self, item: Document, kind: object, form: Form) -> list[Entry]:
        kind = item.get("kind") or kind or _kind_by_shape(item)
        if not isinstance(kind, str):
            return [self.reject("Kubernetes object: it has no kind", item)]
        group = str(item["apiVersion"]).rpartition("/")[0] if item.get("apiVersion") else None
        if kind not in GROUPS or group not in (None, *GROUPS[kind]):
            self.dropped[kind] += 1
            return []
        item["kind"] = kind
        if group is None and kind in ("Pod", "Node", "Job", "CronJob", "ReplicaSet", "Event"):
            group = "events.k8s.io" if "regarding" in item else GROUPS[kind][0]
            item["apiVersion"] = f"{group}/v1".lstrip("/")
        metadata = mapping(item.get("metadata"))
        self._note_times(item, metadata)
        metadata.pop("managedFields", None)
        try:
            masking.mask(kind, item, self.masker)
            if kind == "Node" and self._only_a_heartbeat(item, form):
                return []
            return [self._revision(kind, object_id(item), position_of(metadata.get("resourceVersion")), form, item)]
        except (UnreadableError, RecursionError) as error:
            return [self.reject(f"Kubernetes {kind}: {error}", item)]

    def _note_times(self, item: Document, metadata: Document) -> None:
        # Not deletionTimestamp, which is a deadline in the future.
        status = mapping(item.get("status"))
        moments = [metadata.get("creationTimestamp"), item.get("lastTimestamp"), item.get("eventTime")]
        moments += [manager.get("time") for manager in mappings(metadata.get("managedFields"))]
        moments += [condition.get("lastTransitionTime") for condition in mappings(status.get("conditions"))]
        if not self._live:
            for container in mappings(status.get("containerStatuses")) + mappings(status.get("initContainerStatuses")):
                for state in mappings([*mapping(container.get("state")).values()]):
                    moments.append(state.get("finishedAt") or state.get("startedAt"))
                moments.append(mapping(mapping(container.get("lastState")).get("terminated")).get("finishedAt"))
        self._saw(*map(from_text, {moment for moment in moments if isinstance(moment, str)}))

    def _only_a_heartbeat(self, node: Document, form: Form) -> bool:
        for condition in mappings(mapping(node.get("status")).get("conditions")):
            condition.pop("lastHeartbeatTime", None)
        node_id = object_id(node)
        if node_id is None:
            return False
        if form is Form.DELETED:
            self._nodes.forget(node_id)
            return False
        digest = digest_of(encode({**node, "metadata": {**node["metadata"], "resourceVersion": None}}))
        return self._nodes.repeats(node_id, digest)
