"""The keys of a ConfigMap, with their masked values."""

from typing import Any

import msgspec

from listener.model.dossier import Extraction
from listener.model.entries import Form
from listener.model.rows import ConfigState
from listener.model.times import from_text, latest
from listener.sources.kubernetes.rules.payloads import Metadata, Payload
from listener.streams.values import texts


class _Writer(Payload):
    time: str | None = None


class _Metadata(Metadata):
    managed_fields: list[_Writer] | None = None


class _ConfigMap(Payload):
    metadata: _Metadata
    data: dict[str, Any] | None = None
    binary_data: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_ConfigMap).decode
_decode_absence = msgspec.json.Decoder(_Metadata).decode


def extract(out: Extraction) -> None:
    revision = out.revision
    item = _ConfigMap(_decode_absence(revision.payload)) if revision.form is Form.ABSENT else _decode(revision.payload)
    metadata = item.metadata
    out.expect(metadata.namespace, metadata.name)
    state = ConfigState(
        id=revision.id,
        order=out.order,
        rank=out.last,
        kind=revision.kind,
        namespace=metadata.namespace,
        name=metadata.name,
        observed_at=revision.observed_at,
    )
    if revision.form < Form.DELETED:
        state.created_at = from_text(metadata.creation_timestamp)
        state.written_at = latest(*(from_text(writer.time) for writer in metadata.managed_fields or []))
        state.data = texts(item.data) | texts(item.binary_data)
    out.rows.append(state)
