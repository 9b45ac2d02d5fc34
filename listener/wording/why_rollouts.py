"""The line of a post-mortem that tells what a rollout did."""

from datetime import UTC, datetime

from listener.analysis.postmortem.report import Postmortem, Rollout
from listener.analysis.postmortem.rollouts import headline, what_serves
from listener.wording.phrases import one_line, shortened, utc


def rollout(report: Postmortem) -> str | None:
    found = report.rollout
    if found is None:
        return None
    attempt, following, newest = found.attempt, found.following, found.newest
    day = attempt.started_at
    began = f" began {utc(day)}," if day else ""
    parts = [f"version {attempt.version}{began} {_outcome(attempt, day, with_reason=following is None)}"]
    if following and following.is_rollback:
        restored = f" to version {following.restored_version}" if following.restored_version else ""
        as_version = f"as version {following.version}, which {_outcome(following, day)}"
        parts.append(f"rolled back{restored}{_at(following.started_at, day)}, {as_version}")
    elif following:
        parts.append(
            f"version {following.version} followed{_at(following.started_at, day)}, and {_outcome(following, day)}"
        )
    if newest.id not in (attempt.id, following and following.id):
        parts.append(f"the newest, version {newest.version}, {_outcome(newest, day)}")
    if found.serving and headline(report) is None:
        parts.append(what_serves(found))
    return "; ".join(parts)


def _outcome(attempt: Rollout, day: datetime | None, *, with_reason: bool = True) -> str:
    """That a rollout was cancelled for the next goes without saying where that one is told of."""
    words = {"running": "is under way", "cancelled": "was cancelled", None: "has no recorded outcome"}
    said = attempt.reason if with_reason or attempt.state != "cancelled" else None
    reason = f" ({shortened(one_line(said), 200)})" if said else ""
    return f"{words.get(attempt.state, attempt.state)}{_at(attempt.finished_at, day)}{reason}"


def _at(at: datetime | None, day: datetime | None) -> str:
    if at is None:
        return ""
    is_same_day = day and at.astimezone(UTC).date() == day.astimezone(UTC).date()
    return f" at {at.astimezone(UTC):%H:%M:%S}" if is_same_day else f" at {utc(at)}"
