"""One package for each scheduler, and the list of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, cast

from msgspec import structs

from listener.model.cluster_choice import Choice
from listener.model.dialects import Dialect, Dialects
from listener.model.dossier import Rules
from listener.model.entries import Revision
from listener.model.errors import AlloclogError
from listener.streams.decoding import UnreadableError, decode
from listener.streams.feed import Follower
from listener.streams.intake import Intake, digest_of
from listener.streams.masks import Masker


@dataclass(frozen=True)
class Scheduler:
    """What a scheduler's package provides. Each part is imported when first used: most commands need few or none."""

    name: str
    """Of its package, of its tables in the config, and in the views."""
    title: str
    """In messages, and at the start of its classes' names."""

    @cached_property
    def choice(self) -> Choice[Any]:
        return cast(Choice[Any], self._part("settings", f"{self.title}Choice")())

    @cached_property
    def follower(self) -> Callable[[Any, Masker], Follower]:
        """From the scheduler's own settings."""
        return cast(Callable[[Any, Masker], Follower], self._part("follow.follower", f"{self.title}Follower"))

    @cached_property
    def intake(self) -> type[Intake]:
        return cast(type[Intake], self._part("intake", f"{self.title}Intake"))

    @cached_property
    def rules(self) -> Rules:
        return cast(Rules, self._part("rules.kinds", "RULES"))

    @cached_property
    def may_show_failure(self) -> Callable[[Revision], bool]:
        """Whether a revision may show or explain a failed run. It sees every one, so it must not decode the payload."""
        return cast(Callable[[Revision], bool], self._part("follow.logs", "may_show_failure"))

    @cached_property
    def dialect(self) -> Dialect:
        return cast(Dialect, self._part("dialect", f"{self.title}Dialect")())

    def remask(self, revision: Revision, masker: Masker) -> Revision:
        """A stored revision under today's masks, with the digest that today's intake would give its object.

        Returns the same object if nothing changes.
        """
        masker = masker.for_stored
        try:
            document = decode(revision.payload)
            if not isinstance(document, dict):
                return revision
            self._part("masking", "mask")(revision.kind, document, masker)
            payload = masker.finish(document)
            if payload == revision.payload or decode(payload) == decode(revision.payload):
                return revision
        except (UnreadableError, RecursionError):
            return revision
        return structs.replace(revision, payload=payload, digest=digest_of(payload))

    def _part(self, module: str, name: str) -> Any:
        return getattr(import_module(f"{__name__}.{self.name}.{module}"), name)


SCHEDULERS = {
    "nomad": Scheduler("nomad", "Nomad"),
    "kubernetes": Scheduler("kubernetes", "Kubernetes"),
    "mesos": Scheduler("mesos", "Mesos"),
}


def scheduler_named(name: str) -> Scheduler:
    if name not in SCHEDULERS:
        raise AlloclogError(f"this release of alloclog does not know the scheduler {name!r}")
    return SCHEDULERS[name]


@cache
def dialects() -> Dialects:
    return Dialects({name: scheduler.dialect for name, scheduler in SCHEDULERS.items()})
