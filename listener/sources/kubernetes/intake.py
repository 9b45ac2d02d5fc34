"""Kubernetes watch events, list items and saved objects as revisions."""

import hashlib
import re
from typing import Any

from listener.model.entries import Entry, Form
from listener.model.times import from_text
from listener.sources.kubernetes import config_maps, masking
from listener.streams.decoding import Document, UnreadableError, encode, mapping, mappings, storable
from listener.streams.intake import Intake, LastDigests, digest_of, position_of
from listener.streams.masks import Masker

GROUPS = {
    "Pod": ("",),
    "Event": ("", "events.k8s.io"),
    "Node": ("",),
    "ConfigMap": ("",),
    "Job": ("batch",),
    "CronJob": ("batch",),
    "ReplicaSet": ("apps", "extensions"),
    "Deployment": ("apps", "extensions"),
    "StatefulSet": ("apps",),
    "DaemonSet": ("apps", "extensions"),
    "ControllerRevision": ("apps",),
    "ResourceClaim": ("resource.k8s.io",),
    "ResourceSlice": ("resource.k8s.io",),
    "DeviceTaintRule": ("resource.k8s.io",),
    "NodeResourceTopology": ("topology.node.k8s.io",),
}
"""The kinds that are recorded. The group matters: other projects define a `Job` or a `Node` too."""

_CHANGES = ("ADDED", "MODIFIED", "DELETED")

# The Python client's to_dict() writes the API's fields in snake_case. The keys of these maps are the user's own.
_FREE_MAPS = frozenset(
    {
        *("labels", "annotations", "match_labels", "node_selector", "requests", "limits", "overhead", "capacity"),
        *(
            "allocatable",
            "allocated_resources",
            "volume_attributes",
            "options",
            "attributes",
            "parameters",
            "fields_v1",
            "binary_data",
        ),
    }
)
_ACRONYMS = {
    "id": "ID",
    "ip": "IP",
    "uid": "UID",
    "uuid": "UUID",
    "pid": "PID",
    "ipc": "IPC",
    "cidr": "CIDR",
    "fqdn": "FQDN",
}
_PLURALS = {"_i_ps": "IPs", "_ips": "IPs", "_cid_rs": "CIDRs", "_cidrs": "CIDRs"}
_PYTHON_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d(?:\.\d+)?)\+00:00")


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


def _as_the_api_has_it(item: Any) -> Any:
    """Undo the Python client's to_dict(). Any other object is returned as it is."""
    metadata = mapping(mapping(item).get("metadata"))
    is_snake_case = "api_version" in mapping(item) or "creation_timestamp" in metadata or "resource_version" in metadata
    return _camel_case(item) if is_snake_case else item


def _camel_case(value: Any, name: str = "") -> Any:
    is_settings = name == "data" and all(isinstance(part, str) for part in mapping(value).values())
    if isinstance(value, dict) and name not in _FREE_MAPS and not is_settings:
        return {_field_name(key): _camel_case(part, key) for key, part in value.items() if part is not None}
    if isinstance(value, list):
        return [_camel_case(part) for part in value]
    if (
        isinstance(value, str)
        and name.endswith(("_at", "_time", "_timestamp", "time_added"))
        and (time := _PYTHON_TIME.fullmatch(value))
    ):
        return f"{time[1]}T{time[2]}Z"
    return value


def _field_name(name: str) -> str:
    plural = next((ending for ending in _PLURALS if name.endswith(ending)), "")
    # The client writes `_exec` and `_from`, since Python reserves those words.
    first, *others = name.removesuffix(plural).lstrip("_").split("_")
    return first + "".join(_ACRONYMS.get(word, word.capitalize()) for word in others) + _PLURALS.get(plural, "")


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
        "StatefulSet": "serviceName" in spec or ("updateStrategy" in spec and "replicas" in spec),
        "DaemonSet": "updateStrategy" in spec,
        "ControllerRevision": "revision" in item and "data" in item,
        "ReplicaSet": bool(template) and "replicas" in spec,
        "ResourceSlice": "pool" in spec,
        "ResourceClaim": "devices" in spec,
        "DeviceTaintRule": "taint" in spec,
        "NodeResourceTopology": "zones" in item,
    }
    return next((kind for kind, fits in shapes.items() if fits), None)


def _is_another_controllers(revision: Document) -> bool:
    """Other controllers keep what they like in a ControllerRevision, such as a virtual machine's boot script."""
    owners = mappings(mapping(revision.get("metadata")).get("ownerReferences"))
    return bool(owners) and not any(owner.get("kind") in ("StatefulSet", "DaemonSet") for owner in owners)


class KubernetesIntake(Intake):
    def __init__(self, masker: Masker, *, live: bool) -> None:
        super().__init__(masker, live=live)
        self._contents = LastDigests()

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
            return self.change(document | {"object": _as_the_api_has_it(document["object"])}, listed_kind)
        if not isinstance(document.get("metadata"), dict):
            return None
        document = _as_the_api_has_it(document)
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
        if kind == "ControllerRevision" and _is_another_controllers(item):
            return []
        item["kind"] = kind
        if group is None and GROUPS[kind][0] in ("", "apps", "batch"):
            group = "events.k8s.io" if "regarding" in item else GROUPS[kind][0]
            item["apiVersion"] = f"{group}/v1".lstrip("/")
        metadata = mapping(item.get("metadata"))
        self._note_times(item, metadata)
        if kind == "ConfigMap" and metadata:
            if config_maps.is_heartbeat(item):
                return []
            item = config_maps.reduced(item)
        metadata.pop("managedFields", None)
        try:
            masking.mask(kind, item, self.masker)
            if kind in ("Node", "ConfigMap") and self._only_a_heartbeat(item, form):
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

    def _only_a_heartbeat(self, item: Document, form: Form) -> bool:
        for condition in mappings(mapping(item.get("status")).get("conditions")):
            condition.pop("lastHeartbeatTime", None)
        own_id = object_id(item)
        if own_id is None:
            return False
        if form is Form.DELETED:
            self._contents.forget(own_id)
            return False
        content = encode({**item, "metadata": {**item["metadata"], "resourceVersion": None, "managedFields": None}})
        # A ConfigMap's changes lie in its fingerprints, which `digest_of` leaves out.
        digest = hashlib.sha256(content).digest()[:8] if item["kind"] == "ConfigMap" else digest_of(content)
        return self._contents.repeats(own_id, digest)
