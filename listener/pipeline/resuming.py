"""Where a listener goes on from, when it knows of two places."""

from listener.model import times
from listener.model.checkpoint import Checkpoint
from listener.model.entries import Progress

# An older cursor is unlikely to be in any server's history.
_RECENT = 120 * times.SECOND


def unjoined(own: Checkpoint, stored: Checkpoint) -> dict[str, Progress]:
    """Own cursors from before the database's latest span. Only they can still prove the stretch between the two."""
    if own.identity != stored.identity:
        return {}
    return {
        stream: progress
        for stream, progress in own.streams.items()
        if (other := stored.streams.get(stream)) and times.now() - _RECENT < progress.until < other.since
    }


def furthest(own: Checkpoint, other: Checkpoint) -> Checkpoint:
    """The later epoch, and in it each stream's later cursor. All before either must be stored or spooled."""
    if other.identity.epoch < own.identity.epoch:
        return own
    if other.identity.epoch > own.identity.epoch:
        reason = other.reset_reason or ("the cluster was wiped or restored" if own.streams else None)
        return Checkpoint(other.identity, dict(other.streams), reason)
    streams = dict(own.streams)
    for stream, progress in other.streams.items():
        if stream not in streams or progress.until > streams[stream].until:
            streams[stream] = progress
    return Checkpoint(other.identity if other.identity.marks else own.identity, streams, own.reset_reason)
