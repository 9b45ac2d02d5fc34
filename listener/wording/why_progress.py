"""The lines of a post-mortem on work that goes on: what it does now, and where its time went."""

from datetime import UTC, datetime, timedelta

from listener.analysis.postmortem.report import Postmortem
from listener.wording.phrases import duration, one_line, short_id, shortened, utc

_USUALLY = {"starting": "starts after", "not_ready": "is ready after", "running": "takes"}


def now(report: Postmortem) -> str | None:
    if (present := report.present) is None:
        return None
    parts = [f"{present.state.replace('_', ' ')} for {_spoken(present.seconds)}"]
    parts[0] += " since its last restart" * present.is_restart
    if present.usual_seconds is not None:
        parts.append(f"it usually {_USUALLY[present.state]} {_spoken(present.usual_seconds)}")
    if present.allowed_seconds is not None:
        parts.append(f"it had {_spoken(present.allowed_seconds) if present.allowed_seconds else 'no time'} of grace")
    if present.held_by and not (report.concern and present.held_by in report.concern.text):
        parts.append(one_line(present.held_by))
    if report.overdue and (own := report.overdue[0]).allocation_id == report.allocation_id:
        parts.append(f"overdue since {utc(own.due_at)}")
    return "; ".join(parts)


def time_spent(report: Postmortem, everything: bool) -> str | None:
    if not (everything or report.present):
        return None
    return ", ".join(f"{phase.name} {_spoken(phase.seconds)}{' so far' * phase.goes_on}" for phase in report.phases)


def others_overdue(report: Postmortem) -> str | None:
    """What the verdict does not tell of already."""
    others = [
        each
        for each in report.overdue
        if not (each.allocation_id and each.allocation_id == report.allocation_id)
        and not (report.concern and report.concern.text.endswith(each.detail))
    ]
    if not others:
        return None
    first = others[0]
    who = short_id(first.allocation_id) if first.allocation_id else "the job"
    more = f"; and {len(others) - 1} more" if len(others) > 1 else ""
    return f"{who}: {shortened(one_line(first.detail), 360)}{more}"


def _spoken(seconds: float) -> str | None:
    start = datetime.min.replace(tzinfo=UTC)
    return duration(start, start + timedelta(seconds=seconds))
