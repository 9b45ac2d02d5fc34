"""A post-mortem as labelled lines and small tables, for text and Markdown alike. Nothing here is escaped yet."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby

from msgspec.structs import replace

from listener.analysis.incidents import IncidentReport
from listener.analysis.postmortem.report import Attempt, Moment, Postmortem, Tail
from listener.analysis.postmortem.verdict import counted, decisive_run, outcome
from listener.wording import incidents, why_facts
from listener.wording.phrases import describe, duration, log_lines, one_line, short_id, shortened
from listener.wording.sheets import Section, Sheet

_LOG_LINES = 8


def sheet(report: Postmortem | IncidentReport, everything: bool) -> Sheet:
    if isinstance(report, IncidentReport):
        return incidents.sheet(report, everything)
    is_good = report.cause is None and report.state in ("succeeded", "running")
    is_doubtful = report.overcome or report.cause in (None, "requested", "unknown")
    return Sheet(
        heading=report.state,
        address=why_facts.address(report),
        summary=report.summary,
        tone="good" if is_good else "doubtful" if is_doubtful else "bad",
        facts=why_facts.facts(report, everything),
        sections=sections(report, everything),
    )


def sections(report: Postmortem, everything: bool) -> list[Section]:
    found = [
        _changes(report, everything),
        _attempts(report, everything),
        _chain(report, everything),
        _timeline(report, everything),
        *_logs(report, everything),
    ]
    return [section for section in found if section.rows]


def _fold(rows: list[list[str]], head: int, tail: int, everything: bool) -> list[list[str]]:
    hidden = len(rows) - head - tail
    if everything or hidden < 2:
        return rows
    return [*rows[:head], [f"... {hidden} more; --all shows them"], *rows[len(rows) - tail :]]


class _Clock:
    """Times of the report's own day go without their date."""

    def __init__(self, report: Postmortem) -> None:
        at = report.at or next((moment.at for moment in reversed(report.timeline) if moment.at), None)
        self.day = at.astimezone(UTC).date() if at else None

    def __call__(self, at: datetime | None) -> str:
        if at is None:
            return "-"
        at = at.astimezone(UTC)
        return f"{at:%H:%M:%S}" if at.date() == self.day else f"{at:%Y-%m-%d %H:%M:%S}"


def _changes(report: Postmortem, everything: bool) -> Section:
    differences = (report.changes.differences if report.changes else None) or []
    rows = [[describe(difference, whole=everything)] for difference in differences]
    return Section("Changes", _fold(rows, 6, 0, everything) if len(rows) > 1 else [])


def _attempts(report: Postmortem, everything: bool) -> Section:
    if len(report.attempts) == 1 and not report.attempts[0].unseen_before and not everything:
        return Section("Attempts", [])
    clock, rows = _Clock(report), []
    for task, runs in groupby(report.attempts, key=lambda run: run.task):
        own = []
        for run in runs:
            if run.unseen_before:
                first = run.attempt - run.unseen_before + 1
                numbers = f"#{first}" if run.unseen_before == 1 else f"#{first}-{run.attempt}"
                own.append([task, numbers, "", "", "never seen"])
            took = duration(run.started_at, run.finished_at) or ""
            name = task if run.role == "main" else f"{task} ({run.role})"
            own.append([name, f"#{run.attempt + 1}", clock(run.started_at or run.finished_at), took, _ending(run)])
        rows += _fold(own, 1, 3, everything)
    return Section("Attempts", rows)


def _ending(run: Attempt) -> str:
    if run.state == "unknown":
        return "its end was never seen"
    words = run.state + (f" ({run.cause})" if run.cause not in (None, "exit_code") else "")
    if run.exit_code is not None and run.cause:
        words += f", exit {run.exit_code}: {run.exit_meaning}"
    return words if run.started_at or run.exit_code is not None else f"{words}, never started"


def _chain(report: Postmortem, everything: bool) -> Section:
    clock, rows = _Clock(report), []
    for link in report.chain:
        code = f", exit {link.exit_code}" if link.exit_code else ""
        mark = "  <- this one" if link.id == report.allocation_id else ""
        reason = link.previous_reason or ("replaces" if link.previous_id else "first")
        rows.append([short_id(link.id), reason, clock(link.queued_at), link.node or "-", outcome(link) + code + mark])
    alone = [link.id for link in report.chain] == [report.allocation_id]
    return Section("Chain", [] if alone else _fold(rows, 1, 3, everything))


def _timeline(report: Postmortem, everything: bool) -> Section:
    clock = _Clock(report)
    moments = report.timeline if everything else list(_without_repeats(report.timeline))
    rows = [[clock(moment.at), _source(moment), _happening(moment, everything)] for moment in moments]
    if not everything:
        rows = _around_failure(report, moments, rows)
    return Section(f"Timeline ({clock.day}, UTC)" if clock.day else "Timeline", rows)


def _without_repeats(timeline: list[Moment]) -> Iterator[Moment]:
    """Of like events in a row, the last stands for all."""
    notable = (moment for moment in timeline if not moment.routine)
    for _, group in groupby(notable, key=lambda m: (m.source, m.name, m.type, _gist(m.message))):
        alike = list(group)
        yield replace(alike[-1], count=sum(moment.count for moment in alike))


def _gist(message: str | None) -> str:
    """Messages that differ only in their numbers or generated names, or far from their start, tell the same."""
    return re.sub(r'-[a-z0-9]{5}"|\d+', "", message or "")[:40]


def _around_failure(report: Postmortem, moments: list[Moment], rows: list[list[str]]) -> list[list[str]]:
    """The beginning, what led up to the failure, and the end."""
    at = report.failure.at if report.failure else None
    until = sum(at is None or moment.at is None or moment.at <= at for moment in moments)
    if len(rows) <= 12:
        return rows
    after = _fold(rows[until:], 2, 2, False)
    return _fold(rows[:until], 2, 9 - len(after), False) + after


def _source(moment: Moment) -> str:
    return moment.name or "task" if moment.source == "task" else "" if moment.source == "allocation" else moment.source


def _happening(moment: Moment, everything: bool) -> str:
    message = one_line(moment.message or "")
    message = message if everything else shortened(message, 120)
    return ": ".join(filter(None, (moment.type, message))) + (f" (x{moment.count})" if moment.count > 1 else "")


def _logs(report: Postmortem, everything: bool) -> Iterator[Section]:
    tails, run = report.logs.tails, decisive_run(report)
    if tails and not everything:
        tails = [tail for tail in tails if run and tail.run_id == run.id] or [
            tail for tail in tails if tail.run_id == tails[-1].run_id
        ]
    numbers = {attempt.id: f" #{attempt.attempt + 1}" for attempt in report.attempts}
    written = [tail for tail in tails if tail.text.strip()]
    # The excerpt is shown only if the last lines below lack a part of it.
    ends = {line.strip() for tail in written for line in log_lines(tail.text)[-_most_lines(tail, written) :]}
    excerpt = log_lines(report.excerpt or "")
    if not (everything and written) and not ends.issuperset(line.strip() for line in excerpt):
        yield Section("Excerpt of the log", [[line] for line in excerpt], verbatim=True)
    for tail in written:
        lines = log_lines(tail.text)
        shown = lines if everything else [shortened(line, 300) for line in lines[-_most_lines(tail, written) :]]
        part = f", last {len(shown)} of {counted(len(lines), 'line')}" if len(shown) < len(lines) else ""
        title = f"Log of {tail.task}{numbers.get(tail.run_id, '')} ({tail.stream}{part})"
        yield Section(title, [[line] for line in shown], verbatim=True)


def _most_lines(tail: Tail, written: Sequence[Tail]) -> int:
    return _LOG_LINES if tail is written[-1] else _LOG_LINES // 2
