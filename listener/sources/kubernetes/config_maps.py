"""What is kept of a ConfigMap: who it is, its keys and their values, and who last wrote those."""

from listener.streams.decoding import Document, mapping, mappings

VALUES = ("data", "binaryData")

_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
# The marks of a lock and of the cluster autoscaler's status. They are rewritten every few seconds.
_HEARTBEATS = ("control-plane.alpha.kubernetes.io/leader", "cluster-autoscaler.kubernetes.io/last-updated")


def is_heartbeat(config_map: Document) -> bool:
    """A lock may also be kept on a ConfigMap that holds settings. Its renewals are then dropped as repeats."""
    lock, status = (name in mapping(config_map["metadata"].get("annotations")) for name in _HEARTBEATS)
    return status or (lock and not any(config_map.get(field) for field in VALUES))


def reduced(config_map: Document) -> Document:
    """Without labels and annotations, where tools keep copies of the values and their own bookkeeping."""
    given = config_map["metadata"]
    metadata = {field: given[field] for field in _IDENTITY if field in given}
    writers = [
        {"manager": writer.get("manager"), "time": writer["time"]}
        for writer in mappings(given.get("managedFields"))
        if isinstance(writer.get("time"), str)
        and any(f"f:{field}" in mapping(writer.get("fieldsV1")) for field in VALUES)
    ]
    if writers:
        metadata["managedFields"] = [max(writers, key=lambda writer: str(writer["time"]))]
    kept = {field: config_map[field] for field in ("apiVersion", "kind", *VALUES) if config_map.get(field)}
    return kept | {"metadata": metadata}
