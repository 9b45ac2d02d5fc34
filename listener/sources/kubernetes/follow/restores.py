"""Notices a restore whose counter has already passed the cursor, by comparing the server's history with the one seen.

A restored cluster either lacks the last change that a stream saw, or has changes before the cursor that the stream
never saw. A watch from the cursor would show neither.
"""

from dataclasses import dataclass, field

from listener.sources.kubernetes.follow.api import Api, Stream, exactly, fetch, fetch_past, named
from listener.sources.kubernetes.follow.continuity import TRANSIENT, Cursor, DiscontinuityError, LastChange
from listener.sources.kubernetes.follow.errors import ClusterError, ExpiredError
from listener.streams.decoding import UnreadableError, decode, mapping
from listener.streams.framing import LineSplitter
from listener.streams.intake import position_of

# A replay comes at once. Only a stream with no change after its cursor waits this long for the end of it.
_REPLAY_SECONDS = 1


@dataclass
class _Replay:
    """What the server replays of the stretch from a stream's last change to its cursor."""

    reaches_last_change: bool = False
    changes: dict[str, LastChange] = field(default_factory=dict)
    """The newest of each object, by uid."""


async def check_history(api: Api, stream: Stream, path: str, cursor: Cursor) -> bool:
    """Raises DiscontinuityError if the cluster was restored. Returns False if that remains in doubt."""
    last, until = cursor.last_change, position_of(cursor.version)
    if not until:
        return True
    replay = await _replay(api, path, last.version, until)
    for change in replay.changes.values():
        if change.version > max(last.version, cursor.listed):
            raise _restored(f"it has a change at resource version {change.version} that it did not have before")
    # The list showed nothing newer than the last change, so whatever was written after that must have been deleted.
    survivor = next(
        (each for each in replay.changes.values() if each.version > last.version and not each.deleted), None
    )
    if survivor and await _look_up(api, stream, path, survivor, until) == (survivor, True):
        raise _restored(f"it has a change at resource version {survivor.version} that it did not have before")
    if not last.name or replay.changes.get(last.uid) == last:
        return True

    found, exact = await _look_up(api, stream, path, last, last.version)
    if found == (None if last.deleted else last):
        return True
    if exact or (found and (last.deleted or found.version < last.version)):
        raise _restored(f"it no longer has the change to {last.name} at resource version {last.version}")
    # The object has changed again or is gone, and its past is compacted. That is ordinary if the replay began later.
    return not replay.reaches_last_change


def _restored(evidence: str) -> DiscontinuityError:
    return DiscontinuityError(f"the cluster was restored: {evidence}")


async def _look_up(api: Api, stream: Stream, path: str, change: LastChange, at: int) -> tuple[LastChange | None, bool]:
    """An object as it was at a version and True, or as it is now and False if the server no longer has that version."""
    path = stream.within(path, change.namespace)
    query = named(change.name)
    try:
        page, exact = await fetch_past(api, path, {**query, **exactly(at)}), True
    except ClusterError as error:
        if error.status in TRANSIENT:
            raise
        page, exact = await fetch(api, path, query, whole=False), False
    found = next((each for each in map(LastChange.of, page.items) if each.uid == change.uid), None)
    return found, exact and page.version == str(at)


async def _replay(api: Api, path: str, since: int, until: int) -> _Replay:
    """From `since` on or, if the server's history is shorter, from its start."""
    try:
        return _Replay(True, await _changes(api, path, max(since - 1, 1), until))
    except ExpiredError as expired:
        oldest = expired.oldest
    try:
        return _Replay(False, await _changes(api, path, oldest, until) if 0 < oldest < until else {})
    except ExpiredError:  # A busy stream's history has moved on meanwhile.
        return _Replay()


async def _changes(api: Api, path: str, after: int, until: int) -> dict[str, LastChange]:
    changes: dict[str, LastChange] = {}
    splitter = LineSplitter()
    async with api.open(path, {"watch": 1, "resourceVersion": after, "timeoutSeconds": _REPLAY_SECONDS}) as reply:
        while chunk := await reply.chunk(api.timing.answer):
            for line in splitter.feed(chunk):
                try:
                    event = mapping(decode(line)) if isinstance(line, bytes) else {}
                except UnreadableError:
                    continue
                item = mapping(event.get("object"))
                if event.get("type") == "ERROR":
                    raise reply.error(position_of(item.get("code")), item)
                change = LastChange.of(item, deleted=event.get("type") == "DELETED")
                if change.name and change.version <= until:
                    changes[change.uid] = change
                if change.version >= until:
                    return changes
    return changes
