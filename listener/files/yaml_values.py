"""JSON values from a YAML parser's events.

PyYAML's own composer recurses in C until it crashes, holds a whole document, and builds types that JSON lacks.
"""

import math
import re
from typing import Any

import yaml

from listener.files.records import DamageError
from listener.streams.decoding import TOO_DEEP, Document, UnreadableError, decode, encode, mappings
from listener.streams.limits import MAX_ALIAS_BYTES, MAX_NESTING

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
# YAML 1.2's words, since yq leaves the texts `yes` and `off` unquoted.
_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
# A hash such as 5e78123 is no number, and a file mode such as 0644 is octal.
_TYPED = re.compile(
    r"(?P<integer>[-+]?(?:0|[1-9][0-9]{0,299}))|(?P<octal>0o?[0-7]{1,22})"
    r"|(?P<real>[-+]?[0-9]+(?:\.[0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+][0-9]+))"
    r"|(?P<time>(?P<day>\d{4}-\d\d-\d\d)[Tt ](?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?) ?(?P<zone>Z|[-+]\d\d:\d\d)?)"
)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str", "tag:yaml.org,2002:binary")


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and not event.tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    if not (typed := _TYPED.fullmatch(text)):
        return text
    if typed["time"]:
        zone = "Z" if typed["zone"] in (None, "+00:00") else typed["zone"]
        return f"{typed['day']}T{typed['clock']}{zone}"
    if typed["real"]:
        return number if math.isfinite(number := float(text)) else text
    return int(text, 8 if typed["octal"] else 10)


class YamlValues:
    def __init__(self, stream: Any) -> None:
        self.next: Any = _Parser(stream).get_event
        self._anchors: dict[str, bytes] = {}
        self._copied = 0

    def value(self, event: Any, depth: int = 0) -> Any:
        """The value that this event begins."""
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = _scalar(event)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise DamageError("not YAML: an alias has no anchor before it")
            # A copy, since masking changes documents in place.
            return decode(self._counted(self._anchors[event.anchor]))
        elif depth >= MAX_NESTING:
            raise DamageError(TOO_DEEP)
        elif kind is yaml.SequenceStartEvent:
            value = []
            while type(item := self.next()) is not yaml.SequenceEndEvent:
                value.append(self.value(item, depth + 1))
        else:
            value = {}
            while (name := self.name(depth)) is not None:
                put(value, name, self.value(self.next(), depth + 1))
        if event.anchor:
            try:
                self._anchors[event.anchor] = self._counted(encode(value))
            except UnreadableError as error:
                raise DamageError(str(error)) from None
        return value

    def name(self, depth: int = 0) -> str | None:
        """The mapping's next key, as it is spelled, or None at its end."""
        event = self.next()
        if type(event) is yaml.MappingEndEvent:
            return None
        if type(event) is yaml.ScalarEvent and not event.anchor:
            return str(event.value)
        key = self.value(event, depth + 1)
        if isinstance(key, dict | list):
            raise DamageError("not plain YAML: a key is a list or an object, as in a template")
        return key if isinstance(key, str) else encode(key).decode()

    def _counted(self, copy: bytes) -> bytes:
        self._copied += len(copy)
        if self._copied > MAX_ALIAS_BYTES:
            raise DamageError(f"its YAML aliases expand past the limit of {MAX_ALIAS_BYTES >> 20} MiB")
        return copy


def put(members: Document, name: str, value: Any) -> None:
    if name == "<<" and isinstance(value, dict | list):
        for merged in mappings(value if isinstance(value, list) else [value]):
            members.update(merged | members)
    else:
        members[name] = value
