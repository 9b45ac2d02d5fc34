"""Where Kubernetes objects hold secrets."""

from typing import Any

from listener.streams.decoding import Document, mapping, mappings
from listener.streams.masks import Masker, apply

# Annotations in which deployment tools keep a copy of the whole object, secrets included.
_COPIES = frozenset(
    {"kubectl.kubernetes.io/last-applied-configuration", "kapp.k14s.io/original", "objectset.rio.cattle.io/applied"}
)
_POD_PATHS = {
    "Pod": (),
    "Job": ("template",),
    "ReplicaSet": ("template",),
    "CronJob": ("jobTemplate", "template"),
}


def mask(kind: str, document: Document, masker: Masker) -> None:
    _metadata(document, masker)
    if kind in _POD_PATHS:
        for field in _POD_PATHS[kind]:
            document = mapping(mapping(document.get("spec")).get(field))
            _metadata(document, masker)
        _pod(mapping(document.get("spec")), masker)
    elif kind == "ResourceClaim":
        _claim(document, masker)


def _metadata(document: Document, masker: Masker) -> None:
    metadata = mapping(document.get("metadata"))
    apply(metadata, "labels", masker.by_key)
    apply(metadata, "annotations", masker.meta)
    annotations = mapping(metadata.get("annotations"))
    for name, value in annotations.items():
        # Other tools (Argo, Kubeflow, Tekton) embed container specs as JSON too.
        if name in _COPIES or (isinstance(value, str) and any(f'"{f}"' in value for f in ("env", "args", "command"))):
            annotations[name] = masker.named(name, value)


def _pod(spec: Document, masker: Masker) -> None:
    for group in ("initContainers", "containers", "ephemeralContainers"):
        for container in mappings(spec.get(group)):
            apply(container, "command", masker.command)
            apply(container, "args", masker.arguments)
            apply(container, "env", lambda pairs: _pairs(pairs, masker))
            probes = [container.get(probe) for probe in ("livenessProbe", "readinessProbe", "startupProbe")]
            for action in mappings([*probes, *mapping(container.get("lifecycle")).values()]):
                apply(mapping(action.get("exec")), "command", masker.command)
                request = mapping(action.get("httpGet"))
                apply(request, "httpHeaders", lambda pairs: _pairs(pairs, masker))
                apply(request, "path", lambda path: _query(path, masker))
    for volume in mappings(spec.get("volumes")):
        apply(mapping(volume.get("csi")), "volumeAttributes", masker.by_key)
        apply(mapping(volume.get("flexVolume")), "options", masker.by_key)


def _pairs(pairs: Any, masker: Masker) -> Any:
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) for pair in pairs):
        return masker.value(pairs)
    for pair in pairs:
        if "value" in pair:
            pair["value"] = masker.named(pair.get("name"), pair["value"])
    return pairs


def _query(path: Any, masker: Masker) -> Any:
    if not isinstance(path, str):
        return path
    start, mark, query = path.partition("?")
    return start + mark + masker.value(query)


def _claim(claim: Document, masker: Masker) -> None:
    status = mapping(claim.get("status"))
    for holder in (mapping(claim.get("spec")), mapping(status.get("allocation"))):
        for config in mappings(mapping(holder.get("devices")).get("config")):
            apply(mapping(config.get("opaque")), "parameters", masker.by_key)
    for device in mappings(status.get("devices")):
        apply(device, "data", masker.by_key)
