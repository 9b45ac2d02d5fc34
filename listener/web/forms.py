"""What people type into the pages' forms. It is turned into an address that means the same to the API."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from listener.web.links import link
from listener.wording.typed_times import form_end, is_day

MARK = "typed"
"""The hidden field by which a form's values are told from those of a link."""
_KEY = r"[\w./-]+"


def address(page: str, fields: Iterable[tuple[str, str]]) -> str:
    fields = [(name, text) for name, text in fields if name != MARK and text.strip()]
    values: dict[str, object] = dict(fields)
    values["label"] = [label for name, text in fields if name == "label" for label in labels(text) or [text.strip()]]
    if until := values.get("until"):
        values["until"] = form_end(str(values.get("since", "")), str(until), datetime.now(UTC)) or until
    return link(page, **values)


def shown_until(text: str | None) -> str | None:
    """A link's bare date leaves that day out, and must do so again when the form is sent."""
    return f"{text} 00:00" if text and is_day(text) else text


def labels(text: str) -> list[str]:
    """The labels in `team = analytics, tier=1`. None if it doesn't begin with one."""
    if not re.match(rf"\s*{_KEY}\s*=", text):
        return []
    pairs = (part.partition("=") for part in re.split(rf"(?<![=,\s])[,\s]+(?={_KEY}\s*=)", text.strip()))
    return [f"{key.strip()}={value.strip()}" for key, _, value in pairs]
