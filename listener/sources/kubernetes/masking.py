"""Where Kubernetes objects hold secrets."""

import re
from typing import Any

from listener.streams.decoding import Document, mapping, mappings
from listener.streams.masks import Masker, apply

DAEMON_MARK = "alloclog/daemon"
"""The annotation that is added to the pod of a step which runs until its tool stops it."""
# Annotations in which deployment tools keep a copy of the whole object, secrets included.
_COPIES = frozenset(
    {"kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original", "objectset.rio.cattle.io/applied"}
)
# Other tools (Argo, Kubeflow, Tekton) embed container specs too, as JSON or YAML.
_EMBEDDED_SPEC = re.compile(r'"(?:env|args|command)\\*+"|^[ -]*+(?:env|args|command):', re.MULTILINE)
_LONGEST_READABLE = 256
_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_INPUTS = ("command", "args", "env", "lifecycle", *_PROBES)
_POD_PATHS = {
    "Pod": (),
    "Job": ("template",),
    "ReplicaSet": ("template",),
    "Deployment": ("template",),
    "StatefulSet": ("template",),
    "DaemonSet": ("template",),
    "CronJob": ("jobTemplate", "template"),
}


def mask(kind: str, document: Document, masker: Masker) -> None:
    if kind == "Pod":
        _mark_daemon(document)
    _metadata(document, masker)
    if kind in _POD_PATHS:
        for field in _POD_PATHS[kind]:
            spec = _part(document, "spec", masker)
            apply(mapping(spec.get("selector")), "matchLabels", masker.by_key)
            for claim in _parts(spec, "volumeClaimTemplates", masker):
                _metadata(claim, masker)
            document = _part(spec, field, masker)
            _metadata(document, masker)
        _pod(_part(document, "spec", masker), masker)
    elif kind == "ControllerRevision":
        data = _part(document, "data", masker)
        if data.keys() == {"spec"} and mapping(data["spec"]).keys() == {"template"}:
            mask("StatefulSet", data, masker)
        elif data:
            document["data"] = masker.value(data)
    elif kind == "ConfigMap":
        _config_map(document, masker)
    elif kind == "ResourceClaim":
        _claim(document, masker)


def _mark_daemon(pod: Document) -> None:
    """Argo says that a step is a daemon only in a variable that holds its template, and that is about to be masked."""
    annotations, spec = mapping(mapping(pod.get("metadata")).get("annotations")), mapping(pod.get("spec"))
    if "workflows.argoproj.io/node-name" in annotations and any(
        variable.get("name") == "ARGO_TEMPLATE" and '"daemon":true' in str(variable.get("value"))
        for group in ("initContainers", "containers")
        for container in mappings(spec.get(group))
        for variable in mappings(container.get("env"))
    ):
        annotations[DAEMON_MARK] = ""


def _part(holder: Document, field: str, masker: Masker) -> Document:
    """The object in a field. No rule can find the secrets in a value of another type, so that is masked whole."""
    if isinstance(part := holder.get(field), dict):
        return part
    if part:
        holder[field] = masker.value(part)
    return {}


def _parts(holder: Document, field: str, masker: Masker) -> list[Document]:
    if not (parts := holder.get(field)):
        return []
    if isinstance(parts, list) and all(isinstance(part, dict) for part in parts):
        return parts
    holder[field] = masker.value(parts)
    return []


def _metadata(document: Document, masker: Masker) -> None:
    metadata = _part(document, "metadata", masker)
    apply(metadata, "labels", masker.by_key)
    apply(metadata, "annotations", masker.meta)
    annotations = mapping(metadata.get("annotations"))
    for name, value in annotations.items():
        if name in _COPIES or (isinstance(value, str) and _EMBEDDED_SPEC.search(value)):
            annotations[name] = masker.opaque(name, value)


def _pod(spec: Document, masker: Masker) -> None:
    for group in ("initContainers", "containers", "ephemeralContainers"):
        for container in _parts(spec, group, masker):
            container |= masker.repeated({name: container[name] for name in _INPUTS if name in container}, _inputs)
    for volume in _parts(spec, "volumes", masker):
        apply(mapping(volume.get("csi")), "volumeAttributes", masker.by_key)
        apply(mapping(volume.get("flexVolume")), "options", masker.by_key)


def _inputs(container: Document, masker: Masker) -> None:
    """Is given only the fields in `_INPUTS`, which all pods of a job have in common."""
    apply(container, "command", masker.command)
    apply(container, "args", masker.arguments)
    _pairs(container, "env", masker)
    hooks = _part(container, "lifecycle", masker)
    actions = [_part(container, name, masker) for name in _PROBES]
    actions += [_part(hooks, name, masker) for name in ("postStart", "preStop")]
    for action in filter(None, actions):
        apply(_part(action, "exec", masker), "command", masker.command)
        request = _part(action, "httpGet", masker)
        _pairs(request, "httpHeaders", masker)
        apply(request, "path", lambda path: _query(path, masker))


def _pairs(holder: Document, field: str, masker: Masker) -> None:
    for pair in _parts(holder, field, masker):
        for key in pair.keys() - {"name", "valueFrom"}:
            pair[key] = masker.named(pair.get("name"), pair[key])


def _query(path: Any, masker: Masker) -> Any:
    if not isinstance(path, str):
        return path
    start, mark, query = path.partition("?")
    return start + mark + masker.value(query)


def _config_map(config_map: Document, masker: Masker) -> None:
    """Like variables. But a value can be a whole file, which `keep` leaves readable only if it is one short line."""
    values = _part(config_map, "data", masker)
    for key, value in values.items():
        is_short = isinstance(value, str) and len(value) <= _LONGEST_READABLE and "\n" not in value.rstrip()
        values[key] = masker.named(key, value) if is_short else masker.value(value)
    apply(config_map, "binaryData", masker.value)


def _claim(claim: Document, masker: Masker) -> None:
    status = mapping(claim.get("status"))
    for holder in (mapping(claim.get("spec")), mapping(status.get("allocation"))):
        for config in mappings(mapping(holder.get("devices")).get("config")):
            apply(mapping(config.get("opaque")), "parameters", masker.by_key)
    for device in mappings(status.get("devices")):
        apply(device, "data", masker.by_key)
