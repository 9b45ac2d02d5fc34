"""Frameworks, whose names are their tasks' namespaces."""

import msgspec

from listener.model.dossier import Extraction, Slot
from listener.model.entries import Form
from listener.sources.mesos.rules import fields
from listener.sources.mesos.rules.agents import ALL, UNENDED
from listener.streams.decoding import mapping

NAME = Slot("name", str)
REMOVED = Slot("removed", tuple[int, int])
"""When its removal was seen, and when it happened."""


def extract(out: Extraction) -> None:
    revision = out.revision
    framework = mapping(msgspec.json.decode(revision.payload))
    out.expect(revision.id, None)
    if name := fields.text(mapping(framework.get("framework_info")).get("name")):
        out.note(NAME, name, out.last, reach=ALL)
    if revision.form is Form.DELETED and (at := fields.time_of(framework, "unregistered_time") or revision.observed_at):
        out.note(REMOVED, (revision.observed_at, at), out.first, reach=UNENDED)
