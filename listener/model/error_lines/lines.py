"""Turns the text of a stream into lines with their signs, and finds the root of each stack trace among them."""

from listener.model.error_lines.finding import MAX_ERROR, Line
from listener.model.error_lines.patterns import pattern
from listener.model.error_lines.prefixes import Level, split_prefix
from listener.model.error_lines.signs import is_generic, signs_of
from listener.model.error_lines.structured import Record, read_record
from listener.model.error_lines.traces import mark_traces

MAX_LINES = 2000
"""Of a longer log, only so many of the last lines are read."""
_MAX_TRACE_LINES = 300
_READ = 300
"""Signs are looked for in so many characters at either end of a message."""

_ESCAPE_SEQUENCE = pattern(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]?|\][^\x07\x1b\n]*+\x07?|[()][0-9A-Z]|[=>78M\\])?")
_SAME_DIGITS = bytes.maketrans(b"23456789", b"11111111")
_LEVEL_SIGNS = {Level.INFO: "info", Level.WARNING: "warning", Level.ERROR: "error_level", Level.FATAL: "fatal_level"}
FAULT_SIGNS = frozenset(
    {"error_level", "fatal_level", "root", "announced", "panic", "exception", "cause", "diagnostic", "failed_test"}
    | {"error", "system_error", "complaint", "located", "assertion"}
)


def uncoloured(text: str) -> str:
    """Also without NUL, which a JSON escape can give and PostgreSQL can't store."""
    return _ESCAPE_SEQUENCE.sub("", text).replace("\0", "\ufffd")


def read_lines(text: str) -> list[Line]:
    return _read(text, MAX_LINES, records=True)


def _read(text: str, limit: int, *, records: bool) -> list[Line]:
    # A carriage return ends a line too: a progress bar rewrites its own, and an error often follows on it.
    texts = [line for line in map(str.rstrip, uncoloured(text).splitlines()) if line][-limit:]
    known: dict[bytes, set[str]] = {}
    lines = [_line(line, records, known) for line in texts]
    mark_traces(lines)
    for line in lines:
        if not line.signs.isdisjoint(FAULT_SIGNS) and is_generic(line.message):
            line.signs.add("generic")
    return lines


def _line(text: str, records: bool, known: dict[bytes, set[str]]) -> Line:
    shown = text.lstrip()
    level, is_logged, message = Level.NONE, False, shown
    if not (record := read_record(shown) if records else None):
        level, is_logged, message = split_prefix(shown[: 2 * MAX_ERROR])
        if records and is_logged and message.startswith("{"):
            # Whatever ran the program has put a time before each of its lines.
            record = read_record(shown[min(len(shown), 2 * MAX_ERROR) - len(message) :])
    if record:
        level, is_logged, message = record.level, True, _said(record)
        shown = message or shown
        if not level:
            level, _, message = split_prefix(message[: 2 * MAX_ERROR])
    if len(message) > 2 * _READ:
        message = f"{message[:_READ]} {message[-_READ:]}"
    # Most lines of a service differ only in their numbers, and the signs tell only zero from other digits.
    key = message.encode(errors="replace").translate(_SAME_DIGITS)
    if key not in known:
        known[key] = signs_of(message)
    signs = known[key].copy()
    if level:
        signs.add(_LEVEL_SIGNS[level])
        signs.discard("assertion")
    if is_logged:
        signs.add("logged")
    if text[0] in " \t":
        signs.add("indented")
    return Line(text[:MAX_ERROR], shown[:MAX_ERROR], message, signs)


def _said(record: Record) -> str:
    """A record's message and error, on one line."""
    if not record.error and not record.trace and record.message.isprintable():
        return record.message
    message = _root(record.message) or _first_line(record.message)
    error = _root(record.error) or _first_line(record.error)
    if (root := _root(record.trace)) and (error in root or root.startswith("Caused by")):
        error = root
    return error if message in error else message if error in message else f"{message}: {error}"


def _root(trace: str) -> str:
    lines = _read(trace, _MAX_TRACE_LINES, records=False) if "\n" in trace else []
    return next((line.shown for line in reversed(lines) if "root" in line.signs), "")


def _first_line(text: str) -> str:
    return next(filter(None, map(str.strip, uncoloured(text).splitlines())), "")
