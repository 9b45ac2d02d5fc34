"""JSON from a cluster, turned into values that PostgreSQL can store, and the limits on its size."""

import json
import math
import re
from typing import Any

import msgspec

from listener.model.errors import UsageError

# The largest record seen from a real server is a Nomad frame of 1.9 MB for a plan of 1,000 allocations.
MAX_RECORD_BYTES = 128 * 2**20
# Real objects nest about 15 levels deep.
MAX_NESTING = 100
# Recordings compress about 100 to 1, and a zstd file of one repeated byte 30,000 to 1. The ratio counts only once
# a file has expanded past the allowance.
MAX_EXPANSION = 5000
EXPANSION_ALLOWANCE_BYTES = 256 * 2**20
# What the anchors and aliases of one YAML document may add up to. kubectl writes none.
MAX_ALIAS_BYTES = 4 * 2**20


Document = dict[str, Any]
NESTED = (dict, list)

_decoder = msgspec.json.Decoder()
_encoder = msgspec.json.Encoder(order="sorted")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Skipping escaped backslashes keeps a text that merely spells out \u0000 as it is.
_ESCAPED_NUL = re.compile(rb"\\\\|\\u0000")
_REPLACEMENT = "\ufffd"
_MAX_DIGITS = 300
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"


class UnreadableError(ValueError):
    """A record is not JSON, or not what its kind should look like. The text never quotes the record."""


def _integer(text: str) -> int | str:
    return int(text) if len(text) <= _MAX_DIGITS else text


def _real(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


lenient = json.JSONDecoder(parse_int=_integer, parse_float=_real, parse_constant=str, strict=False)
"""Accepts lone surrogates, and keeps absurd numbers as text."""


def decode(record: bytes) -> Any:
    try:
        try:
            return _decoder.decode(record)
        except (msgspec.DecodeError, ValueError):
            return lenient.decode(record.decode(errors="replace"))
    except RecursionError:
        raise UnreadableError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise UnreadableError(f"not JSON: {error.msg} at character {error.pos}") from None


def encode(document: object, *, is_shallow: bool = False) -> bytes:
    """Canonical JSON. NUL and lone surrogates, which `jsonb` refuses, become U+FFFD."""
    try:
        try:
            text = _encoder.encode(document)
        except UnicodeEncodeError:
            text = _SURROGATE.sub(_REPLACEMENT, json.dumps(document, ensure_ascii=False)).encode()
            text = _encoder.encode(decode(text))
    except RecursionError:
        raise UnreadableError(TOO_DEEP) from None
    if b"\\" in text and b"\\u0000" in text:  # One byte is found ten times as fast.
        text = _ESCAPED_NUL.sub(lambda m: m[0] if len(m[0]) == 2 else _REPLACEMENT.encode(), text)
    if not is_shallow and _too_deep(document, text):
        raise UnreadableError(TOO_DEEP)
    return text


def _too_deep(document: object, text: bytes) -> bool:
    # Counting spares most documents the walk: of two neighbours in a list, only one lies on the deepest path.
    brackets = len(text) - len(text.replace(b"{", b"").replace(b"[", b""))
    if brackets <= MAX_NESTING or brackets - text.count(b"},{") <= MAX_NESTING:
        return False
    level = [document]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent if isinstance(parent, list) else ())
            if isinstance(child, NESTED)
        ]
        if not level:
            return False
    return True


def storable(text: str) -> str:
    return (text if text.isascii() else _SURROGATE.sub(_REPLACEMENT, text)).replace("\0", _REPLACEMENT)


def mapping(value: object) -> Document:
    """The value if it is an object, else an empty one: for walking a payload that nothing has checked yet."""
    return value if isinstance(value, dict) else {}


def mappings(value: object) -> list[Document]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: bytes, name: str) -> str:
    """A small file's text: UTF-8, or the UTF-16 that PowerShell writes. `name` says which file, for the error."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not valid {error.encoding.upper()}; save it as UTF-8") from None
