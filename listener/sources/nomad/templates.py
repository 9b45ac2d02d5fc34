"""Finds what a template reads. That must be noted before the template is masked."""

import re
from functools import lru_cache

from listener.streams.decoding import Document, mappings

_KINDS = {
    **dict.fromkeys(("nomadVar", "nomadVarExists"), "Nomad variable"),
    **dict.fromkeys(("nomadVarList", "nomadVarListSafe"), "Nomad variables under"),
    **dict.fromkeys(("secret", "secrets", "pkiCert"), "Vault secret"),
    **dict.fromkeys(("key", "keyExists", "keyOrDefault"), "Consul key"),
    **dict.fromkeys(("ls", "safeLs", "tree", "safeTree"), "Consul keys under"),
}
# A text that is no path is matched only to be skipped. Of a path that is put together, the pattern is kept.
_CALL = re.compile(
    rf"""(?<![\w.$])({"|".join(_KINDS)})\s++(?:\(\s*+printf?\s++)?["`]([\w./%@${{}}-]{{1,200}}+)["`?]"""
    r'|"(?:[^"\\]|\\.)*+"?|`[^`]*+`?',
    re.DOTALL,
)
_MOST = 50
_SHORT = 4096


def note_references(job: Document) -> None:
    """Adds the field `References` to each template that reads something."""
    for group in mappings(job.get("TaskGroups")):
        for task in mappings(group.get("Tasks")):
            for template in mappings(task.get("Templates")):
                if found := _references(template):
                    template["References"] = found


def _references(template: Document) -> list[Document]:
    text, left, right = (template.get(field) for field in ("EmbeddedTmpl", "LeftDelim", "RightDelim"))
    if not isinstance(text, str):
        return []
    find = _remembered if len(text) <= _SHORT else _read_by
    return [{"Kind": kind, "Path": path} for kind, path in find(text, str(left or "{{"), str(right or "}}"))]


def _read_by(text: str, left: str, right: str) -> list[tuple[str, str]]:
    actions = (part.partition(right) for part in text.split(left)[1:])
    found = {
        (_KINDS[call[1]], call[2])
        for action, is_closed, _ in actions
        if is_closed and not action.lstrip("- ").startswith("/*")
        for call in _CALL.finditer(action)
        if call[1]
    }
    return sorted(found)[:_MOST]


# Each dispatch or launch of a job repeats its templates.
_remembered = lru_cache(maxsize=128)(_read_by)
