"""Where Nomad's objects hold secrets."""

from collections.abc import Callable
from typing import Any

from listener.streams.decoding import NESTED, Document, mapping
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
    groups = job.pop("TaskGroups") if job.get("TaskGroups") else None
    _walk(job, masker)
    if groups:  # Each dispatch or launch of a job repeats them, and so does each change of its status.
        job |= masker.repeated({"TaskGroups": groups}, _walk)


def _walk(value: Any, masker: Masker) -> None:
    """Meta, checks and whole tasks recur at many depths (groups, services, sidecars), so go by the field's name."""
    if isinstance(value, list):
        for item in value:
            _walk(item, masker)
    elif isinstance(value, dict):
        for field, item in value.items():
            if not item:
                continue
            if field == "EmbeddedTmpl":
                value[field] = masker.named(value.get("DestPath"), item)
            elif field in _RULES:
                value[field] = _RULES[field](masker, item)
            elif isinstance(item, NESTED):
                _walk(item, masker)


def _config(masker: Masker, config: Any) -> Any:
    return _opaque(config, masker) if isinstance(config, NESTED) else masker.value(config)


def _tags(masker: Masker, tags: Any) -> Any:
    if isinstance(tags, list):
        return [_tag(tag, masker) for tag in tags]
    _walk(tags, masker)
    return tags


_RULES: dict[str, Callable[[Masker, Any], Any]] = {
    **dict.fromkeys(("Meta", "CanaryMeta"), Masker.meta),
    **dict.fromkeys(("Env", "Header", "GetterHeaders", "GetterOptions", "Add", "Set"), Masker.variables),
    **dict.fromkeys(("MountFlags", "Body"), Masker.value),
    **dict.fromkeys(("Config", "Policy"), _config),
    **dict.fromkeys(("Tags", "CanaryTags"), _tags),
    "Args": Masker.arguments,
    "Command": Masker.command,
}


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
        elif isinstance(value, NESTED) and not looks_secret(name):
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
