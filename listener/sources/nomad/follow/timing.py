"""How long the follower waits, and how much it asks at once."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """Durations are in seconds."""

    # An address that drops packets should cost less than Nomad's buffer lasts under load.
    connect: float = 5
    # Nomad greets a subscriber at once. Since 1.11 it refuses one by sending nothing, and leaves the socket open.
    greeting: float = 5
    # Nomad's own, fixed interval between heartbeats.
    heartbeat: float = 30
    # A heartbeat and a half. A stream that Nomad has given up on may be silent and still open.
    silence: float = 45
    # A server without a leader holds a request for five seconds before it says so.
    request: float = 15
    # A page of a large cluster is slow to begin on a busy leader.
    page: float = 60
    # A probe is a few reads of one row each. It sets how far coverage lags on a quiet cluster.
    probe: float = 10
    # Replay comes from memory, so only a server that is behind takes this long to reach the cursor.
    replay: float = 10
    # Longer than a committed write takes to be applied and published. What looks like a rollback must outlast it.
    settle: float = 1
    # The old token may be revoked right after a rotation, which silences its stream.
    token: float = 1
    # Below the idle timeout of common load balancers.
    blocking_query: float = 45
    # The least time between two checks that the namespaces are unchanged. Coverage of a busy cluster lags by as much.
    namespaces: float = 1
    # Repairs what Nomad does without an event, such as collecting allocations.
    reconcile: float = 3600
    # Nomad publishes a retired key for at least this long, unless an operator removes it.
    key_overlap: float = 3600
    # The longest pause between attempts. Nomad's buffer can be six seconds long.
    backoff: float = 3
    # About 3 MB of allocation stubs.
    page_size: int = 1000
    # Enough to hide latency, and far below Nomad's limit of 100 connections from one address.
    fetches: int = 4
