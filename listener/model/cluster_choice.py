"""How flags, the environment and the config name a scheduler's clusters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

Settings = TypeVar("Settings")
"""One of the scheduler's tables in the config: a struct with at least `name` and `namespaces`."""


class Choice(ABC, Generic[Settings]):
    flags: ClassVar[tuple[str, ...]]
    """Each of which names a cluster."""
    usage: ClassVar[str]
    """What to pass, for someone who passed nothing."""

    def configured(self, tables: list[Settings], environ: Mapping[str, str]) -> list[Settings]:
        """The config's tables, with what the environment overrides."""
        return tables

    @abstractmethod
    def flagged(self, flags: Mapping[str, Any], tables: list[Settings], environ: Mapping[str, str]) -> list[Settings]:
        """A cluster for each that the flags name. A lone table gives it what they leave open."""

    def ambient(self, environ: Mapping[str, str]) -> Settings | None:
        """The cluster to follow when neither flags nor the config name any."""
        return None

    @abstractmethod
    def default_name(self, settings: Settings) -> str:
        """For settings whose `name` is empty."""
