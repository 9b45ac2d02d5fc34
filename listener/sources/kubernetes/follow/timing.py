"""The follower's time constants, in seconds, and the sizes that trade against them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    # The end of a watch is what proves a quiet stream and renews its cursor, so a watch must be well shorter than
    # the server's history (about 75 s) and than a load balancer's idle limit (often 60 s).
    watch: tuple[int, int] = (20, 30)
    # How long after its timeout a watch may end, before its socket counts as dead.
    slack: float = 5
    # The wait for a connection and a small answer.
    answer: float = 15
    # The wait for a page of a list. The server itself gives up after 60 s.
    page: float = 65
    # The longest pause before a forbidden or absent kind is tried again. The first pauses are short, because a
    # restarting server gives both answers falsely.
    unavailable: float = 30
    # The longest Retry-After that is obeyed; the server asks for 1 to 32 s.
    retry_after: float = 60
    # Credential plugins call a cloud's API, and one that waits for a person never ends.
    plugin: float = 30
    # The least time between two runs of a plugin: ten failing streams must not become ten runs.
    plugin_rest: float = 5
    # The time for one step of the proof that nothing was missed. On a slower server, a list serves better.
    proof_step: float = 20
    # That proof costs one small request for each write to the cluster that it spans.
    proof_revisions: int = 2000
    # About 2 MB of pods.
    page_size: int = 200
