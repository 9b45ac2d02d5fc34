"""Where Nomad's objects hold secrets."""

from typing import Any

from listener.streams.decoding import Document, mapping
from listener.streams.masks import Masker, apply, looks_secret

# Driver settings, by the names that the common drivers give them.
_COMMANDS = frozenset({"command", "entrypoint", "init_command"})
_ARGUMENTS = frozenset({"args", "extra_args", "jvm_options", "cmds"})
_VARIABLES = frozenset({"env", "environment", "headers", "header"})


def mask(kind: str, document: Document, masker: Masker) -> None:
    if kind == "Job":
        _job(document, masker)
    elif kind == "Node":
        apply(document, "SecretID", masker.value)
        apply(document, "Meta", masker.meta)
        apply(mapping(document.get("LastDrain")), "Meta", masker.meta)
    elif kind == "Allocation":
        apply(document, "SignedIdentities", masker.value)
    elif kind == "Evaluation":
        apply(document, "LeaderACL", masker.value)


def _job(job: Document, masker: Masker) -> None:
    for field in ("Payload", "VaultToken", "ConsulToken", "DispatchIdempotencyToken"):
        apply(job, field, masker.value)
    _walk(job, masker)


def _walk(value: Any, masker: Masker) -> None:
    """Meta, checks and whole tasks recur at many depths (groups, services, sidecars), so go by the field's name."""
    for part in value if isinstance(value, list) else [value]:
        if isinstance(part, list):
            _walk(part, masker)
        for field, item in mapping(part).items():
            if not item:
                continue
            if field in ("Meta", "CanaryMeta"):
                part[field] = masker.meta(item)
            elif field in ("Env", "Header", "GetterHeaders", "GetterOptions", "Add", "Set"):
                part[field] = masker.variables(item)
            elif field == "EmbeddedTmpl":
                part[field] = masker.named(part.get("DestPath"), item)
            elif field in ("MountFlags", "Body"):
                part[field] = masker.value(item)
            elif field == "Args":
                part[field] = masker.arguments(item)
            elif field == "Command":
                part[field] = masker.command(item)
            elif field in ("Config", "Policy"):
                part[field] = _opaque(item, masker) if isinstance(item, dict | list) else masker.value(item)
            elif field in ("Tags", "CanaryTags") and isinstance(item, list):
                part[field] = [_tag(tag, masker) for tag in item]
            elif isinstance(item, dict | list):
                _walk(item, masker)


def _opaque(config: Any, masker: Masker) -> Any:
    if isinstance(config, list):
        return [_opaque(item, masker) for item in config]
    if not isinstance(config, dict):
        return masker.by_key(config)
    masked = {}
    for name, value in config.items():
        setting = name.lower()
        if setting in _COMMANDS:
            masked[name] = masker.command(value)
        elif setting in _ARGUMENTS:
            masked[name] = masker.arguments(value)
        elif setting in _VARIABLES:
            masked[name] = masker.variables(value)
        elif isinstance(value, dict | list) and not looks_secret(name):
            masked[name] = _opaque(value, masker)
        else:
            masked |= masker.by_key({name: value})
    return masked


def _tag(tag: Any, masker: Masker) -> Any:
    """Proxies take their settings, passwords included, from `key=value` service tags."""
    if not isinstance(tag, str):
        return tag
    name, equals, value = tag.partition("=")
    return name + equals + masker.named(name, value) if equals and looks_secret(name) else tag
