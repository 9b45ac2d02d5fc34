"""`why`, `history` and `logs`."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from listener.analysis import history as revisions
from listener.analysis import incidents, postmortem, tails, targets
from listener.analysis.allocations import labels_of
from listener.analysis.history import Entry
from listener.analysis.incidents import Incident
from listener.analysis.snapshot import Snapshot, snapshot
from listener.analysis.targets import Target, Wanted
from listener.cli.database import existing
from listener.cli.options import ConfigFile, Format
from listener.cli.output import print_rows
from listener.cli.terminal import say
from listener.model.errors import AlloclogError, UsageError
from listener.sources import dialects
from listener.store.queries import Table
from listener.store.schema.rights import require_revisions
from listener.wording import incidents as incident_words
from listener.wording import why_facts, why_markdown, why_text
from listener.wording.escaping import escaped
from listener.wording.phrases import describe, log_lines, short_id, utc
from listener.wording.values import to_json

_TAILS_SHOWN = 20


async def why(
    target: str | None = None,
    /,
    *,
    label: tuple[str, ...] = (),
    cluster: str | None = None,
    namespace: str | None = None,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    style: Annotated[Literal["text", "markdown", "json"], Parameter(name="--format")] = "text",
    config: ConfigFile = None,
) -> int:
    """
    Parameters
    ----------
    target
        A job (its newest failure), a job instance, or an allocation by name, id or id prefix. NAMESPACE/ or
        CLUSTER/NAMESPACE/ may come first. Or the id of an incident.
    label
        In place of a target: the newest failure with this KEY=VALUE, or KEY for any value. All must match.
    cluster
        Look only in this cluster.
    namespace
        Look only in this namespace.
    everything
        Show crash loops, messages and logs in full, and add routine events.
    style
        Text for a terminal, Markdown for a ticket, or one JSON object.
    """
    if (target is None) == (not label):
        raise UsageError("name a job, an allocation or an incident, or else give --label")
    report: postmortem.Postmortem | incidents.IncidentReport
    async with existing(config) as connection, snapshot(connection) as views:
        if target is None:
            found: Target | Incident | None = await targets.by_labels(views, labels_of(label), cluster, namespace)
        else:
            found = await _find_for_why(views, Wanted(target, cluster, namespace))
        if found is None:
            return 1
        if isinstance(found, Incident):
            report = await incidents.explain(views, found)
        else:
            report = await postmortem.examine(views, found, dialects())
    if style == "json":
        print(msgspec.json.format(to_json(msgspec.to_builtins(report))))
    elif style == "markdown":
        print(why_markdown.render(report, everything=everything))
    else:
        terminal = sys.stdout.isatty()
        colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        width = shutil.get_terminal_size().columns if terminal else None
        print(why_text.render(report, everything=everything, colour=colour, width=width))
    return 0


async def _find_for_why(views: Snapshot, wanted: Wanted) -> Target | Incident | None:
    """An incident's whole id outranks any name, and its start counts only if nothing else fits."""
    found = await incidents.named(views, wanted.name, wanted.cluster) if targets.is_storable(wanted) else []
    if not found or (len(wanted.name.strip()) < incidents.ID_LENGTH and await targets.exists(views, wanted)):
        return await _find(views, wanted, "why")
    if len(found) > 1:
        say(f"alloclog: '{wanted.name}' fits {len(found)} incidents; choose one:")
        for each in found:
            typed = shlex.join(["alloclog", "why", each.id, "--cluster", each.cluster])
            say(f"  {typed}  # {incident_words.reach(each)}")
    return found[0] if len(found) == 1 else None


async def history(
    target: str,
    /,
    *,
    cluster: str | None = None,
    namespace: str | None = None,
    style: Format = "table",
    config: ConfigFile = None,
) -> int:
    """
    Parameters
    ----------
    target
        As for `why`, or a node's name or id, or any id in the view `revisions`.
    cluster
        Look only in this cluster.
    namespace
        Look only in this namespace.
    style
        How to print the revisions. JSON includes their payloads.
    """
    async with existing(config) as connection:
        async with snapshot(connection) as views:
            await require_revisions(connection)
            if (found := await _find(views, Wanted(target, cluster, namespace), "history")) is None:
                return 1
            ids = await revisions.object_ids(views, found)
        entries = await revisions.read(connection, found, ids[-revisions.MOST_OBJECTS :], dialects())
    print_history(entries, style)
    if len(ids) > revisions.MOST_OBJECTS:
        say(f"These are the newest {revisions.MOST_OBJECTS} that had this name; an id names an older one.")
    elif not entries:
        say(f"The {found.kind} {found.name} is known only from what refers to it; try one of its allocations.")
    return 0


async def logs(
    target: str,
    /,
    *,
    cluster: str | None = None,
    namespace: str | None = None,
    limit: int | None = None,
    style: Annotated[Literal["text", "table", "json", "csv", "parquet"], Parameter(name="--format")] = "text",
    config: ConfigFile = None,
) -> int:
    """
    Parameters
    ----------
    target
        A job, a job instance or an allocation, as for `why`.
    cluster
        Look only in this cluster.
    namespace
        Look only in this namespace.
    limit
        Print only this many of the newest tails; 0 for all. Default: 20 as text, all in JSON and CSV.
    style
        How to print them; table is the same as text.
    """
    if limit is not None and not 0 <= limit < 2**62:
        raise UsageError("--limit must be a number of tails, or 0 for all")
    most = limit if limit is not None else _TAILS_SHOWN if style in ("text", "table") else 0
    async with existing(config) as connection, snapshot(connection) as views:
        if (found := await _find(views, Wanted(target, cluster, namespace), "logs")) is None:
            return 1
        table = await tails.tails(views, found, most + 1 if most else None)
        missing = None if table.rows else (await postmortem.examine(views, found, dialects())).logs
    shown = table._replace(rows=table.rows[-most:])
    if style in ("text", "table"):
        _print_tails(shown)
    else:
        print_rows(shown, style)
    if missing:
        say(f"No logs: {why_facts.why_no_logs(missing)}.")
    elif limit is None and len(table.rows) > len(shown.rows):
        say(f"These are the newest {most} tails; --limit 0 prints all.")
    return 0


def _print_tails(table: Table) -> None:
    every = list(table.dicts())
    wrote = {tail["run_id"] for tail in every if tail["text"].strip()}
    for tail in every:
        empty = not tail["text"].strip()
        if empty and tail["run_id"] in wrote:
            continue
        run = tail["task"] if tail["attempt"] is None else f"{tail['task']} #{tail['attempt'] + 1}"
        code = "" if tail["exit_code"] is None else f", exit {tail['exit_code']}"
        where = f"{short_id(tail['allocation_id'])} {run}{code}, {tail['stream']}{', empty' if empty else ''}"
        print(escaped(f"==> {where}, captured {utc(tail['captured_at'])} <=="))
        for line in log_lines(tail["text"]):
            print(escaped(line.expandtabs(4)))


async def _find(views: Snapshot, wanted: Wanted, command: str) -> Target | None:
    """None once the user has been told how to choose."""
    try:
        return await targets.find(views, wanted, anything=command == "history")
    except targets.UnknownTargetError as error:
        if command != "history" and await targets.is_node(views, wanted):
            name = shlex.quote(wanted.name)
            ways = f"`alloclog ls --node {name}` lists its work, and `alloclog history {name}` its changes"
            raise AlloclogError(f"'{wanted.name}' is a node; {ways}") from None
        hint = f"did you mean {', '.join(error.near)}?" if error.near else "`alloclog ls` lists recent work"
        raise AlloclogError(f"{error}; {hint}") from None
    except targets.AmbiguousTargetError as error:
        say(f"alloclog: {error}; choose one:")
        choices = [(shlex.join(["alloclog", command, *target.arguments]), target) for target in error.candidates]
        for line in why_text.aligned([[typed, f"# {target.kind} {target.name}"] for typed, target in choices]):
            say(f"  {line}")
        return None


_FORMS = {"deleted": "deleted", "absent": "found gone"}


def print_history(entries: list[Entry], style: str) -> None:
    if style == "json":
        rows = [list(msgspec.to_builtins(entry).values()) for entry in entries]
        print_rows(Table(list(Entry.__struct_fields__), rows), style)
    elif style in ("csv", "parquet"):
        rows = [[e.cluster, e.kind, e.id, e.version, e.form, e.observed_at, "\n".join(_told(e, True))] for e in entries]
        print_rows(Table(["cluster", "kind", "id", "version", "form", "observed_at", "changes"], rows), style)
    else:
        print_rows(Table(["observed_at", "object", "version", "change"], list(_table_rows(entries))), style)


def _table_rows(entries: list[Entry]) -> Iterator[list[object]]:
    """A row for each difference."""
    for entry in entries:
        name = _name(entry) if entry.first else None
        for n, change in enumerate(_told(entry, False)):
            yield [None, None, None, change] if n else [entry.observed_at, name, entry.version, change]


def _name(entry: Entry) -> str:
    payload = entry.payload or {}
    name = dialects().of(None, payload).name(payload)
    return f"{entry.kind} {short_id(entry.id)}" + (f" ({name})" if name and "/" not in entry.id else "")


def _told(entry: Entry, whole: bool) -> list[str]:
    lines = ["first seen"] * entry.first + ([_FORMS[entry.form]] if entry.form in _FORMS else [])
    lines += [describe(each, whole=whole).replace("Events added:", "Events:", 1) for each in entry.differences]
    return lines or ["only bookkeeping"]
