"""The faults of a run, which follow from its seed alone. They come in episodes of a few that may overlap."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from tools.chaos.record import KUBERNETES, NOMAD
from tools.lab.proxy import Failure

LISTENER = "listener"
DATABASE = "database"
ETCD = "etcd"
_SERVERS = (NOMAD, KUBERNETES, DATABASE)


class Action(StrEnum):
    KILL = "kill"
    CUT = "cut"
    """End the connections, and refuse new ones."""
    FREEZE = "freeze"
    """Pass nothing for a while, then deliver it all."""
    STRAND = "strand"
    """Leave the open connections silent for good. New ones work."""
    FAIL = "fail"
    """End the connections, then fail some of the requests that follow."""


@dataclass
class Fault:
    action: Action
    target: str
    seconds: float = 0
    delay: float = 0
    """After the start of the fault before it or, if that one outruns the history, after its end."""
    outruns: tuple[str, ...] = ()
    """The clusters that are made to forget their history before it ends."""
    failure: Failure | None = None
    struck: int = 0
    """How many requests met that failure."""
    start: float = 0
    end: float = 0

    @property
    def name(self) -> str:
        return f"{self.action} {self.target}" + (
            ", long" if self.outruns else f", {self.failure}" if self.failure else ""
        )

    def blinds(self, cluster: str) -> bool:
        return self.target in (LISTENER, cluster) or (self.target, cluster) == (ETCD, KUBERNETES)


@dataclass
class Episode:
    faults: list[Fault]
    victim: int = 0
    """The listener whose process and connections suffer."""
    restarts: list[float] = field(default_factory=list)
    """When the apiserver was back with an empty watch cache."""
    compactions: list[float] = field(default_factory=list)
    recovered: float = 0
    """When something that was written after the last fault had reached the views."""

    @property
    def healed(self) -> float:
        return max(fault.end for fault in self.faults)


def plan(seed: int, faults: int, listeners: int) -> Iterator[Episode]:
    chance = random.Random(seed)
    while faults > 0:
        episode = Episode(_faults(chance, alone=listeners == 1)[:faults], chance.randrange(listeners))
        faults -= len(episode.faults)
        yield episode


def _faults(chance: random.Random, *, alone: bool) -> list[Fault]:
    """A second listener is no help against a scheduler's own death, so two are spared that."""
    roll = chance.random()
    if roll < 0.03:
        return [Fault(Action.STRAND, server) for server in _SERVERS]
    kills = [LISTENER] * 4 + [DATABASE] * 2 + ([NOMAD, KUBERNETES, ETCD] if alone else [LISTENER] * 6)
    short = [(Action.KILL, target) for target in kills]
    short += [(action, server) for action in (Action.CUT, Action.FREEZE) for server in _SERVERS] * (2 if alone else 1)
    short += [(Action.FAIL, cluster) for cluster in (NOMAD, KUBERNETES)] * 3
    faults = [
        Fault(*chance.choice(short), seconds=chance.uniform(0, 3), delay=chance.uniform(0, 1.5))
        for _ in range(chance.randint(1, 5))
    ]
    if roll < (0.2 if alone else 0.35):
        target = chance.choice((LISTENER, NOMAD, KUBERNETES) if alone else (LISTENER, LISTENER, NOMAD))
        outruns = (NOMAD, KUBERNETES) if target == LISTENER and alone else (NOMAD if target == LISTENER else target,)
        action = Action.KILL if target == LISTENER else Action.CUT
        # Requests fail while the listener lists what it missed.
        relists = [Fault(Action.FAIL, cluster, seconds=3) for cluster in outruns]
        faults[:0] = [Fault(action, target, seconds=5, outruns=outruns), *relists]
    for fault in faults:
        if fault.action is Action.FAIL:
            fault.failure = chance.choice((Failure.TOO_MANY_REQUESTS, Failure.SERVER_ERROR, Failure.CUT_BODY))
    return faults
