"""Reads a line of a JSON or logfmt logger."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from listener.model.error_lines.patterns import pattern
from listener.model.error_lines.prefixes import LEVELS, Level

_LEVEL_KEYS = ("level", "severity", "lvl", "levelname", "log.level", "@level", "@l", "loglevel", "level_name", "s")
_MESSAGE_KEYS = ("msg", "message", "event", "@message", "@m", "@mt", "log", "text", "short_message")
_ERROR_KEYS = ("error", "err", "error.message", "error_message", "exception.message", "exception", "exc", "cause")
_TRACE_KEYS = ("exc_info", "stack_trace", "traceback", "error.stack_trace", "@x", "stacktrace", "stack")
_NESTS = ("fields", "record", "attr", "log")
_NO_ERROR = ("", "null", "nil", "<nil>", "none", "false")

_LOGFMT_START = pattern(r"[\w.@-]{1,40}=")
_LOGFMT_PAIR = pattern(r'(?<!\S)([\w.@-]++)=(?:"((?:[^"\\]++|\\.)*+)"?|(\S*+))')
_ESCAPE = pattern(r'\\(["\\nt])')
_ESCAPED = {"n": "\n", "t": "\t"}


class Record(NamedTuple):
    level: Level
    message: str
    error: str
    """It can be a whole stack trace, as can the message."""
    trace: str


def read_record(line: str) -> Record | None:
    """None for a line of plain text. A record may have neither message nor error."""
    if line[0] == "{" and line[-1] == "}":
        fields = _json_fields(line)
    elif _LOGFMT_START.match(line):
        fields = {key.lower(): _unescaped(quoted) or bare for key, quoted, bare in _LOGFMT_PAIR.findall(line)}
        if len(fields) < 2 or fields.keys().isdisjoint(("level", "lvl", "severity", "msg", "err", "error")):
            return None
    else:
        return None
    if not fields:
        return None
    level, error = _level(fields), _first(fields, _ERROR_KEYS)
    if error.lower() in _NO_ERROR:
        error = _first(fields, ("reason",)) if level >= Level.ERROR else ""
    elif not level:
        level = Level.ERROR
    return Record(level, _first(fields, _MESSAGE_KEYS), error, _first(fields, _TRACE_KEYS))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), text) if "\\" in text else text


def _json_fields(line: str) -> dict[str, object]:
    try:
        fields = {key.lower(): value for key, value in msgspec.json.decode(line).items()}
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return {}
    for nest in _NESTS:
        if isinstance(inner := fields.get(nest), dict):
            fields = inner | fields
    return fields


def _level(fields: Mapping[str, object]) -> Level:
    given = fields.get(next(filter(fields.__contains__, _LEVEL_KEYS), ""))
    if isinstance(given, dict):
        given = given.get("name")
    if isinstance(given, int) and 10 <= given <= 60:
        # The scale of pino and Bunyan
        return Level(max(1, given // 10 - 2))
    return LEVELS.get(given.lower(), Level.NONE) if isinstance(given, str) else Level.NONE


def _first(fields: Mapping[str, object], keys: tuple[str, ...]) -> str:
    for key in filter(fields.__contains__, keys):
        value = fields[key]
        if isinstance(value, dict):
            parts = (value.get("type") or value.get("name"), value.get("message") or value.get("value"))
            value = ": ".join(part for part in parts if isinstance(part, str))
        if isinstance(value, str) and (text := value.strip()):
            return text
    return ""
