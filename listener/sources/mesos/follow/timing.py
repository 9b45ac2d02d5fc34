"""How long the follower waits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """In seconds."""

    connect: float = 5
    # A master builds the whole snapshot of a large cluster before it sends a byte.
    answer: float = 60
    # Unless the master names another.
    heartbeat: float = 15
    # So many heartbeats are missed before a connection counts as dead.
    silent_beats: float = 3
    # No event tells of a drain, a reservation, or an idle agent that has become unreachable.
    agents: float = 60
    # After this long, a new leader by default gives up on the agents that have not returned.
    recovery: float = 600
    # The longest pause between attempts. Each that succeeds costs the master a snapshot.
    backoff: float = 5
