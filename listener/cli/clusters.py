"""Which clusters `run` and `check` follow."""

import os
from collections import Counter
from typing import Any

from msgspec.structs import replace

from listener.cli.options import Source
from listener.model.errors import UsageError
from listener.service.recorder import Cluster
from listener.settings import Config
from listener.sources import SCHEDULERS
from listener.streams.masks import Masker

_MAX_NAME = 200


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > _MAX_NAME:
        raise UsageError(f"a cluster's name must be 1 to {_MAX_NAME} printable characters")
    return name


def choose(flags: Source, config: Config) -> list[tuple[str, Any]]:
    """The scheduler and settings of each."""
    chosen = _named(flags, config)
    if flags.cluster is not None and len(chosen) == 1:
        chosen = [(scheduler, replace(settings, name=checked_name(flags.cluster))) for scheduler, settings in chosen]
    chosen = [(scheduler, _with_name(scheduler, settings)) for scheduler, settings in chosen]
    names = Counter(settings.name for _, settings in chosen)
    if doubled := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"two clusters are named {doubled[0]!r}; give each its own `name` in the config")
    if flags.cluster is not None:
        if flags.cluster not in names:
            raise UsageError(f"--cluster must be one of the config's clusters: {', '.join(names)}")
        chosen = [(scheduler, settings) for scheduler, settings in chosen if settings.name == flags.cluster]
    if namespaces := tuple(name.strip() for text in flags.namespace for name in text.split(",") if name.strip()):
        chosen = [(scheduler, replace(settings, namespaces=namespaces)) for scheduler, settings in chosen]
    return chosen


def followers_of(chosen: list[tuple[str, Any]], masker: Masker) -> list[Cluster]:
    return [Cluster(s.name, SCHEDULERS[name], SCHEDULERS[name].follower(s, masker)) for name, s in chosen]


def _named(flags: Source, config: Config) -> list[tuple[str, Any]]:
    """By the flags, or else by the config, or else by the environment."""
    choices = {name: scheduler.choice for name, scheduler in SCHEDULERS.items()}
    flagged, configured = [], []
    for name, choice in choices.items():
        tables = choice.configured(getattr(config, name), os.environ)
        configured += [(name, settings) for settings in tables]
        flagged += [(name, settings) for settings in choice.flagged(vars(flags), tables, os.environ)]
    if len(flagged) > 1:
        *others, last = (flag for choice in choices.values() for flag in choice.flags)
        raise UsageError(f"give one of {', '.join(others)} and {last}; for several clusters, use --config")
    ambient = [(name, settings) for name, choice in choices.items() if (settings := choice.ambient(os.environ))]
    if named := flagged or configured or ambient[:1]:
        return named
    ways = ", ".join(choice.usage for choice in choices.values())
    raise UsageError(f"nothing to follow: pass {ways} or --config FILE")


def _with_name(scheduler: str, settings: Any) -> Any:
    return replace(settings, name=checked_name(settings.name or SCHEDULERS[scheduler].choice.default_name(settings)))
