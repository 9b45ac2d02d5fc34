"""What differs between two JSON documents, with masked values compared only where that means something."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

MASK = re.compile(r"\[masked:([0-9a-f]{4}):[0-9a-f]{8}\]")

# Fields that identify an item of a list, so that one insertion does not shift all that follows.
_IDENTIFIERS = ("name", "Name", "Label", "DestPath", "type")
_DEEPEST = 40


class Difference(Struct):
    path: str
    change: Literal["added", "removed", "changed", "incomparable"]
    """`incomparable`: masked under different keys or on one side only, so it may or may not have changed."""
    before: Any
    after: Any
    masked: bool = False
    """It differs only in what is masked."""


def compare(before: Any, after: Any, *, unfold: bool = False) -> list[Difference]:
    """An object that comes or goes whole is one difference, unless it is a plain map or `unfold` is set."""
    return list(_compare(before, after, "", 0, unfold))


def _compare(before: Any, after: Any, path: str, depth: int, unfold: bool) -> Iterator[Difference]:
    if before == after or (_is_empty(before) and _is_empty(after)):
        return
    if depth < _DEEPEST and (parts := _pair_parts(before, after, unfold)):
        old, new = parts
        for key in old | new:
            inner = f"{path}[{key}]" if isinstance(before or after, list) else f"{path}.{key}" if path else key
            yield from _compare(old.get(key), new.get(key), inner, depth + 1, unfold)
    elif _is_empty(before) or _is_empty(after):
        yield Difference(path, "added" if _is_empty(before) else "removed", before, after)
    elif isinstance(before, str) and isinstance(after, str) and MASK.sub("\0", before) == MASK.sub("\0", after):
        comparable = MASK.findall(before) == MASK.findall(after)
        yield Difference(path, "changed" if comparable else "incomparable", before, after, masked=True)
    elif _may_hide(before, after) or _may_hide(after, before):
        yield Difference(path, "incomparable", before, after, masked=True)
    else:
        yield Difference(path, "changed", before, after)


def _may_hide(masked: Any, clear: Any) -> bool:
    """Whether one value may be the other with more of it masked, as after an edit of `mask.keep`."""
    if not isinstance(masked, str) or isinstance(clear, bool | dict | list) or not MASK.search(masked):
        return False
    # A mask that both have stands for itself.
    rest = str(clear)
    shared = {mask[0] for mask in MASK.finditer(rest)}
    marked = MASK.sub(lambda mask: mask[0] if mask[0] in shared else "\0", masked)
    first, *others = marked.split("\0")
    if not others or not rest.startswith(first):
        return False
    done = len(first)
    for part in others[:-1]:
        if (found := rest.find(part, done + 1)) < 0:
            return False
        done = found + len(part)
    return rest.endswith(others[-1]) and len(rest) - len(others[-1]) > done


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def _pair_parts(before: Any, after: Any, unfold: bool) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Both values' parts by key."""
    if isinstance(before, dict) and isinstance(after, dict):
        return before, after
    if isinstance(before, list) and isinstance(after, list):
        for field in _IDENTIFIERS:
            if (old := _keyed(before, field)) is not None and (new := _keyed(after, field)) is not None:
                return old, new
        if len(before) == len(after) or all(isinstance(item, dict) for item in before + after):
            return {str(n): item for n, item in enumerate(before)}, {str(n): item for n, item in enumerate(after)}
    whole = after if _is_empty(before) else before if _is_empty(after) else None
    if isinstance(whole, dict) and (unfold or (len(whole) <= 8 and all(isinstance(v, str) for v in whole.values()))):
        return before or {}, after or {}
    if unfold and isinstance(whole, list) and all(isinstance(item, dict) for item in whole):
        return _pair_parts(before or [], after or [], unfold)
    return None


def _keyed(items: list[Any], field: str) -> dict[str, Any] | None:
    keyed = {str(item[field]): item for item in items if isinstance(item, dict) and item.get(field)}
    return keyed if len(keyed) == len(items) else None
