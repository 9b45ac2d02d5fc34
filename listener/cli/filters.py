"""What the commands that list and report make of the names and times that were typed."""

from collections.abc import Sequence
from datetime import UTC, datetime

from listener.analysis import names
from listener.analysis.snapshot import snapshot
from listener.cli.terminal import say
from listener.store.transactions import Connection
from listener.wording.phrases import utc
from listener.wording.typed_times import parse_moment


def moment(text: str | None, now: datetime) -> datetime | None:
    """Answers are in UTC, so it says when it has read a time in another zone."""
    if not text:
        return None
    at = parse_moment(text, now)
    if at != parse_moment(text, now, local=UTC):
        say(f"{text!r} is read as local time ({at.astimezone():%Z}), which is {utc(at)}.")
    return at


async def trimmed(connection: Connection, kind: str, given: Sequence[str]) -> tuple[str, ...]:
    if all(name == name.strip() for name in given):
        return tuple(given)
    async with snapshot(connection) as views:
        return tuple([await names.trimmed(views, kind, name) for name in given])


async def say_unknown(connection: Connection, columns: names.Columns, *, is_empty: bool) -> None:
    """If there are rows, only one of several names can be wrong."""
    doubtful = {kind: given for kind, given in columns.items() if is_empty or len(given) > 1 or kind == "cluster"}
    async with snapshot(connection) as views:
        found = await names.unknown(views, doubtful)
    place = f" in {', '.join(columns['cluster'])}" if columns.get("cluster") else ""
    for each in found:
        hint = f" Did you mean {' or '.join(map(repr, each.near))}?" if each.near else ""
        say(f"No {each.kind} named {each.name!r} is recorded{place}.{hint}")
