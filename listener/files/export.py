"""The export format: one JSON object a line, each standing alone."""

from collections.abc import AsyncGenerator, Callable, Collection
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from listener.model.cluster_rules import rules_in
from listener.model.entries import (
    Entry,
    Excerpt,
    Form,
    Identity,
    LogTail,
    Measurement,
    MissingLog,
    Progress,
    Redaction,
    Reject,
    Revision,
    Statement,
)
from listener.model.errors import AlloclogError
from listener.model.logs import NoLog
from listener.model.times import from_datetime, to_datetime
from listener.model.usage.readings import MOST_BYTES, MOST_CORES
from listener.model.usage.summaries import is_whole
from listener.model.words import MemoryKind
from listener.store import clusters, excerpts, logs, revisions, secrets
from listener.store.schema import rights
from listener.store.transactions import Connection, transaction
from listener.store.usage import summaries
from listener.streams.decoding import Document, UnreadableError, encode

FORMAT = 1

_Small = Annotated[int, Meta(ge=0, lt=2**31)]
_Name = Annotated[str, Meta(min_length=1, max_length=1000)]
_Bytes = Annotated[int, Meta(gt=0, lt=MOST_BYTES)]
_FORMS = {form.name.lower(): form for form in Form}


class _Line(Struct, tag_field="record"):
    alloclog: int
    cluster: _Name
    scheduler: str


class _Cluster(_Line, tag="cluster"):
    epoch: _Small
    lineage: _Small
    marks: list[str]


class _Revision(_Line, tag="revision"):
    kind: _Name
    id: _Name
    epoch: _Small
    lineage: _Small
    position: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    form: Annotated[str, Meta(pattern=f"^({'|'.join(_FORMS)})$")]
    origin: Annotated[str, Meta(pattern="^(live|imported)$")]
    observed_at: datetime
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
    payload: msgspec.Raw
    rules: Annotated[int, Meta(ge=0, lt=2**15)] = 2


class _Reject(_Line, tag="reject"):
    at: datetime
    error: str
    payload: str


class _Span(_Line, tag="coverage"):
    stream: _Name
    from_at: datetime
    to_at: datetime
    gap_reason: str | None


class _Log(_Line, tag="log"):
    run_id: _Name
    stream: _Name
    allocation_id: _Name
    task: _Name
    captured_at: datetime
    text: str
    running: bool = False


class _MissingLog(_Line, tag="missing_log"):
    run_id: _Name
    allocation_id: _Name
    task: _Name
    at: datetime
    reason: NoLog
    running: bool


class _Excerpt(_Line, tag="excerpt"):
    run_id: _Name
    allocation_id: _Name
    error: str | None
    text: str | None
    is_real: bool
    signature: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")] | None


class _Measurement(_Line, tag="measurement"):
    run_id: _Name
    allocation_id: _Name
    first_at: datetime
    last_at: datetime
    taken: _Small
    memory_peak: _Bytes
    memory_last: _Bytes
    memory_kind: MemoryKind
    cpu_peak: Annotated[float, Meta(ge=0, lt=MOST_CORES)] | None
    peaks: list[_Small]
    # As text, since many readers of JSON round large numbers.
    drawn: list[Annotated[str, Meta(pattern="^[0-7][0-9a-f]{15}$")]]


class _Redaction(_Line, tag="redaction"):
    sealed: bytes


class _Rules(_Line, tag="rules"):
    topic: _Name
    stated_at: datetime
    rules: msgspec.Raw


_decode = msgspec.json.Decoder(
    _Rules | _Redaction | _Cluster | _Revision | _Reject | _Span | _Log | _MissingLog | _Excerpt | _Measurement
).decode
_READERS = (
    revisions.read_revisions,
    revisions.read_rejects,
    logs.read_logs,
    logs.read_missing,
    excerpts.read,
    summaries.read,
)
_FROM_LOGS = (logs.read_logs, excerpts.read)


async def export_lines(
    connection: Connection, wanted: Collection[str], left_out: Callable[[str], None] = lambda _: None
) -> AsyncGenerator[bytes, None]:
    """The lines, many at a time, from one snapshot of the database. `left_out` hears what the role may not read."""
    lines = msgspec.json.Encoder().encode_lines
    async with transaction(connection, read_only=True):
        await rights.require_revisions(connection)
        known = await clusters.select(connection, wanted)
        with_logs = await rights.may_read_logs(connection) and await rights.may_read(connection, "logs")
        if not with_logs:
            left_out("the captured logs, and the errors and excerpts that were taken from them")
        readers = [read for read in _READERS if with_logs or read not in _FROM_LOGS]
        redactions = []
        if await rights.may_read(connection, "redactions"):
            redactions = await secrets.read_redactions(connection)
        else:
            left_out("the list that keeps redacted strings from being recorded again")
        for cluster, scheduler in known.items():
            identity = await clusters.identity_of(connection, cluster)
            registered = await clusters.register(connection, cluster, scheduler)
            first_page: list[Entry] = [
                identity,
                *redactions,
                *registered.statements,
                *await clusters.read_spans(connection, cluster),
            ]
            yield lines([_line(cluster, scheduler, entry) for entry in first_page])
            for read in readers:
                async for page in read(connection, cluster):
                    yield lines([_line(cluster, scheduler, entry) for entry in page])


def _line(cluster: str, scheduler: str, entry: Entry) -> _Line:
    home = (FORMAT, cluster, scheduler)
    match entry:
        case Revision(kind, own_id, position, form, digest, observed_at, payload, epoch, lineage, live, rules):
            origin = "live" if live else "imported"
            place = (*home, kind, own_id, epoch, lineage, position, form.name.lower())
            return _Revision(*place, origin, to_datetime(observed_at), digest.hex(), msgspec.Raw(payload), rules)
        case Reject(at, error, text):
            return _Reject(*home, to_datetime(at), error, text)
        case Progress(stream, _, since, until, gap_reason):
            return _Span(*home, stream, to_datetime(since), to_datetime(until), gap_reason)
        case LogTail(run_id, stream, allocation_id, task, captured_at, text, running):
            return _Log(*home, run_id, stream, allocation_id, task, to_datetime(captured_at), text, running)
        case MissingLog(run_id, allocation_id, task, at, reason, running):
            return _MissingLog(*home, run_id, allocation_id, task, to_datetime(at), reason, running)
        case Excerpt(run_id, allocation_id, error_line, lines, is_real, signature):
            return _Excerpt(*home, run_id, allocation_id, error_line, lines, is_real, signature)
        case Measurement(run_id, allocation_id, first_at, last_at, taken, peak, last, counts, cpu_peak, peaks, drawn):
            run = (*home, run_id, allocation_id, to_datetime(first_at), to_datetime(last_at))
            return _Measurement(*run, taken, peak, last, counts, cpu_peak, peaks, [f"{each:016x}" for each in drawn])
        case Redaction(sealed):
            return _Redaction(*home, sealed)
        case Statement(topic, at, stated):
            return _Rules(*home, topic, to_datetime(at), msgspec.Raw(stated))
        case Identity(marks, epoch, lineage):
            return _Cluster(*home, epoch, lineage, marks)
    raise TypeError(f"{type(entry).__name__} is never stored")


def is_exported(document: Document) -> bool:
    return "alloclog" in document and "record" in document


def read_line(document: Document) -> tuple[str, str, Entry]:
    """The cluster, the scheduler and the entry of an exported line."""
    version: Any = document["alloclog"]
    if version != FORMAT:
        raise AlloclogError(f"the export has format {str(version)[:20]!r}, and this alloclog reads format {FORMAT}")
    try:
        line = _decode(encode(document))
    except msgspec.ValidationError as error:
        raise UnreadableError(str(error)) from None
    entry: Entry
    match line:
        case _Revision():
            place = (line.kind, line.id, line.position, _FORMS[line.form], bytes.fromhex(line.digest))
            observed_at, live = from_datetime(line.observed_at), line.origin == "live"
            entry = Revision(*place, observed_at, bytes(line.payload), line.epoch, line.lineage, live, line.rules)
        case _Reject():
            entry = Reject(from_datetime(line.at), line.error, line.payload)
        case _Redaction():
            entry = Redaction(line.sealed)
        case _Rules():
            entry = Statement(line.topic, from_datetime(line.stated_at), bytes(line.rules))
            try:
                rules_in((entry,))
            except msgspec.DecodeError as error:
                raise UnreadableError(str(error)) from None
        case _Span():
            entry = Progress(line.stream, "", from_datetime(line.from_at), from_datetime(line.to_at), line.gap_reason)
        case _Log():
            run = (line.run_id, line.stream, line.allocation_id, line.task)
            entry = LogTail(*run, from_datetime(line.captured_at), line.text, line.running)
        case _MissingLog():
            at = from_datetime(line.at)
            entry = MissingLog(line.run_id, line.allocation_id, line.task, at, line.reason, line.running)
        case _Measurement():
            span = (line.run_id, line.allocation_id, from_datetime(line.first_at), from_datetime(line.last_at))
            memory, drawn = (line.memory_peak, line.memory_last, line.memory_kind), [int(n, 16) for n in line.drawn]
            entry = Measurement(*span, line.taken, *memory, line.cpu_peak, line.peaks, drawn)
            if not is_whole(entry):
                raise UnreadableError("the parts of the measurement don't fit together")
        case _Excerpt():
            entry = Excerpt(line.run_id, line.allocation_id, line.error, line.text, line.is_real, line.signature)
        case _:
            entry = Identity(line.marks, line.epoch, line.lineage)
    return line.cluster, line.scheduler, entry
