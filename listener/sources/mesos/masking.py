"""Where Mesos's objects hold secrets. Commands, labels and secrets recur at many depths, so a field's name decides."""

from typing import Any

from listener.streams.decoding import Document, mapping, mappings
from listener.streams.masks import Masker, apply

_OPAQUE = frozenset(
    {"secret", "credential", "config", "data", "node_stage_secrets", "node_publish_secrets", "mount_flags"}
)
# Options of `docker run`.
_COMMANDS = ("entrypoint", "health-cmd")
_VARIABLES = ("env", "e")


def mask(_kind: str, document: Document, masker: Masker) -> None:
    _walk(document, masker)


def _walk(value: Any, masker: Masker) -> None:
    if isinstance(value, list):
        for item in value:
            _walk(item, masker)
    for field, item in mapping(value).items():
        if field in _OPAQUE:
            value[field] = masker.value(item)
        elif field in ("labels", "parameters", "parameter") and isinstance(item, list):
            value[field] = [_pair(pair, masker, is_label=field == "labels") for pair in item]
        elif field == "variables" and isinstance(item, list):
            value[field] = [_variable(variable, masker) for variable in item]
        elif field == "command" and isinstance(item, dict):
            apply(item, "value", masker.command)
            apply(item, "arguments", masker.command)
            _walk(item, masker)
        elif field == "attributes":
            for attribute in mappings(item):
                _under_key(mapping(attribute.get("text")), attribute.get("name"), masker.meta)
        elif field == "volume_context":
            value[field] = masker.by_key(item)
        elif isinstance(item, dict | list):
            _walk(item, masker)


def _under_key(holder: Document, key: object, rule: Any) -> None:
    apply(holder, "value", lambda value: rule({str(key): value})[str(key)])


def _pair(pair: Any, masker: Masker, *, is_label: bool) -> Any:
    if not isinstance(pair, dict) or not pair.keys() <= {"key", "value"}:
        return masker.value(pair)
    key = pair.get("key")
    option = str(key).lstrip("-")
    if is_label:
        _under_key(pair, key, masker.meta)
    elif option in _VARIABLES:
        apply(pair, "value", lambda assignment: masker.variables([assignment])[0])
    elif option in _COMMANDS:
        apply(pair, "value", masker.command)
    else:
        _under_key(pair, key, masker.by_key)
    return pair


def _variable(variable: Any, masker: Masker) -> Any:
    if not isinstance(variable, dict):
        return masker.value(variable)
    apply(variable, "value", lambda value: masker.named(variable.get("name"), value))
    apply(variable, "secret", masker.value)
    return variable
