"""Failures that a person can act on. Each is shown as one line, so its text names the cause and holds no secret."""

from collections.abc import Collection, Iterable


class AlloclogError(Exception):
    """The command could not do its work."""

    exit_status = 1


class UsageError(AlloclogError):
    """The command line or the configuration is wrong; trying again will not help."""

    exit_status = 2


def require_known(clusters: Iterable[str], known: Collection[str]) -> None:
    for name in clusters:
        if name not in known:
            raise AlloclogError(f"there is no cluster named {name!r}; recorded: {', '.join(known) or 'none'}")
