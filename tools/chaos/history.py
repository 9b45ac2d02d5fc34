"""Decides, from the record and the faults alone, whether a server still had what a listener missed."""

from bisect import bisect_left
from collections.abc import Sequence

from tools.chaos.plan import Episode
from tools.chaos.record import NOMAD, Record

NOMAD_FRAMES = 100
"""Nomad's history, at its default size."""
# The least that the apiserver's watch cache holds.
_CACHE_SECONDS = 75
# What was written this shortly before a fault may not have reached the spool.
_IN_FLIGHT_SECONDS = 1
# A listener that takes longer to reconnect has itself to blame if the history has moved on.
_RECONNECT_SECONDS = 15
# A quiet stream's cursor is renewed as a watch ends, with the version at which that watch began.
_CURSOR_AGE_SECONDS = 60


def blindness(episode: Episode, cluster: str) -> tuple[float, float] | None:
    """From the first fault that kept the listener from the cluster, until it must have been back."""
    faults = [fault for fault in episode.faults if fault.blinds(cluster)]
    if not faults:
        return None
    back = min(episode.recovered, max(fault.end for fault in faults) + _RECONNECT_SECONDS)
    return min(fault.start for fault in faults) - _IN_FLIGHT_SECONDS, back


def covers(record: Record, stream: str, episode: Episode, episodes: Sequence[Episode]) -> bool:
    if (blind := blindness(episode, record.cluster)) is None:
        return True
    start, end = blind
    if record.cluster == NOMAD:
        # The frame at the cursor must still be there too.
        return bisect_left(record.frames, end) - bisect_left(record.frames, start) + 1 < NOMAD_FRAMES
    missed = [
        change.seen_at for change in record.changes.values() if change.stream == stream and change.seen_at >= start
    ]
    compactions = [moment for each in episodes for moment in each.compactions if moment <= end]
    if stream == "events":  # They bypass the cache, and are watched in etcd.
        return not any(moment >= start for moment in compactions)
    if not episode.restarts:
        return end - start < _CACHE_SECONDS
    # A new cache begins at the present. Only etcd's history can show that nothing came before.
    return not any(moment <= max(episode.restarts) for moment in missed) and not any(
        moment >= start - _CURSOR_AGE_SECONDS for moment in compactions
    )
