"""One package for each scheduler, and the list of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from listener.model.errors import AlloclogError
from listener.model.rules import Rules
from listener.sources.kubernetes import log_hints as kubernetes_hints
from listener.sources.kubernetes import rules as kubernetes_rules
from listener.sources.kubernetes.intake import KubernetesIntake
from listener.sources.nomad import log_hints as nomad_hints
from listener.sources.nomad import rules as nomad_rules
from listener.sources.nomad.intake import NomadIntake
from listener.streams.feed import Follower
from listener.streams.intake import Intake
from listener.streams.log_hints import LogHints
from listener.streams.masks import Masker


class Scheduler(NamedTuple):
    name: str
    rules: Rules
    intake: type[Intake]
    follower: Callable[[Any, Masker], Follower]
    """From the scheduler's own settings."""
    logs: LogHints


# Followers bring aiohttp, which commands that follow nothing need not wait for.
def _follow_nomad(settings: Any, masker: Masker) -> Follower:
    from listener.sources.nomad.follower import NomadFollower

    return NomadFollower(settings, masker)


def _follow_kubernetes(settings: Any, masker: Masker) -> Follower:
    from listener.sources.kubernetes.follower import KubernetesFollower

    return KubernetesFollower(settings, masker)


SCHEDULERS = {
    "nomad": Scheduler("nomad", nomad_rules.RULES, NomadIntake, _follow_nomad, nomad_hints.LOG_HINTS),
    "kubernetes": Scheduler(
        "kubernetes", kubernetes_rules.RULES, KubernetesIntake, _follow_kubernetes, kubernetes_hints.LOG_HINTS
    ),
}


def scheduler_named(name: str) -> Scheduler:
    if name not in SCHEDULERS:
        raise AlloclogError(f"this release of alloclog does not know the scheduler {name!r}")
    return SCHEDULERS[name]
