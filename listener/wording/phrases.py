"""Times, ids and differences as people read them."""

import json
import re
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from listener.model.differences import MASK, Difference

# Nomad's events have no key but their time in nanoseconds.
_EVENT_KEY = re.compile(r"(?<=\bEvents)\.\d[^.]*(?:\.\d+Z)?$")
# Colours say nothing, and spelled out they bury the words. Other control sequences stay, to be shown.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_WIDEST_VALUE = 120


def utc(at: datetime | None) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if at else "at an unknown time"


def duration(start: datetime | None, end: datetime | None) -> str | None:
    if start is None or end is None:
        return None
    seconds = max((end - start).total_seconds(), 0)
    if seconds < 1:
        # Kubernetes's times are whole seconds, so equal ones don't mean that no time passed.
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 s"
    for size, unit, part, small in ((86_400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")):
        if seconds >= size:
            rest = int(seconds % size // part)
            return f"{int(seconds // size)} {unit}" + (f" {rest} {small}" if rest else "")
    return f"{seconds:.0f} s"


def short_id(text: str) -> str:
    """A saved object without an id goes by its namespace and name, which can't be cut."""
    return text if "/" in text else text[:8]


def one_line(text: str) -> str:
    return re.sub(r"[ \t\r\n]+", " ", text).strip()


def log_lines(text: str) -> list[str]:
    return _COLOUR.sub("", text).replace("\r\n", "\n").rstrip("\n").split("\n") if text.strip() else []


def shortened(text: str, most: int) -> str:
    """Cut in the middle: a chain of wrapped errors ends with its cause."""
    if len(text) <= most:
        return text
    head = most * 2 // 5
    return f"{text[:head]} ... {text[head + 5 - most :]}"


def contrasted(before: str, after: str, most: int) -> tuple[str, str]:
    """Long values lose what they have in common at either end, so that what differs stays in sight."""
    if max(len(before), len(after)) <= most:
        return before, after
    context = most // 6
    head = _alike(before, after)
    tail = max(_alike(before[head:][::-1], after[head:][::-1]) - context, 0)
    head = max(head - context, 0)
    first, second = (
        "... " * bool(head) + shortened(text[head : len(text) - tail], most) + " ..." * bool(tail)
        for text in (before, after)
    )
    return first, second


def _alike(one: str, other: str) -> int:
    """For how many characters from their start."""
    return sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))


def field_of(difference: Difference) -> str:
    return _EVENT_KEY.sub("", difference.path)


def describe(difference: Difference, *, whole: bool = False) -> str:
    path = field_of(difference)
    if difference.change == "incomparable":
        is_alike = MASK.sub("", str(difference.before)) == MASK.sub("", str(difference.after))
        return f"{path} can't be compared (masked {'with different keys' if is_alike else 'on one side only'})"
    if difference.masked:
        return f"{path} differs (masked)"
    before, after = (value_of(value, whole) for value in (difference.before, difference.after))
    if difference.change == "changed":
        if not whole:
            before, after = contrasted(
                value_of(difference.before, True), value_of(difference.after, True), _WIDEST_VALUE
            )
        return f"{path} {before} -> {after}"
    return f"{path} added: {after}" if difference.change == "added" else f"{path} removed (was {before})"


def value_of(value: Any, whole: bool) -> str:
    text = value if isinstance(value, str) else json.dumps(_without_blanks(value), ensure_ascii=False)
    text = MASK.sub("[masked]", text)
    return text if whole else shortened(text, _WIDEST_VALUE)


def _without_blanks(value: Any, depth: int = 0) -> Any:
    """Go's structs spell out every field that is not set. Events lose their keys here too."""
    if isinstance(value, dict) and depth < 20:
        if value and all(re.fullmatch(r"\d{19}", name) for name in value):
            return list(value.values())
        return {name: _without_blanks(item, depth + 1) for name, item in value.items() if item}
    return [_without_blanks(item, depth + 1) for item in value] if isinstance(value, list) and depth < 20 else value
