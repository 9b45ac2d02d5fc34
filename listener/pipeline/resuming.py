"""Where a listener goes on from, when it knows of two places."""

from listener.model.checkpoint import Checkpoint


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
