"""Gives each failure its error and its signature, by which failures are grouped into incidents.

A failure has two sources, which arrive in any order: what the scheduler says, and its run's log. Each is signed on its
own, and the store lets the log's signature stand unless the scheduler's word is final.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from listener.model.causes import Cause
from listener.model.cluster_rules import ErrorPattern
from listener.model.entries import Excerpt
from listener.model.error_lines import find_in_message, template
from listener.model.rows import Allocation, Fault, Row, Run, SignedFailure

# For these the scheduler only saw the effect, and the program's own words tell more.
TOLD_BY_THE_LOG = (Cause.EXIT_CODE, Cause.SIGNAL, Cause.UNHEALTHY, Cause.UNKNOWN)


Patterns = tuple[ErrorPattern, ...]


def signed_failures(rows: Sequence[Row], patterns: Patterns) -> Iterator[SignedFailure]:
    """One for each failure in a diagnosis."""
    allocation = None
    for row in rows:
        if type(row) is Fault and row.allocation_id is None:
            yield _sign(row, None, None, patterns)
        elif type(row) is Fault or (type(row) is Run and row.is_failure):
            allocation = allocation or next((each for each in rows if isinstance(each, Allocation)), None)
            if allocation:
                yield _sign(row, allocation, row if isinstance(row, Run) else _run_behind(row, rows), patterns)


def signed_excerpt(excerpt: Excerpt, patterns: Patterns) -> Excerpt:
    """One whose text retention has removed keeps its signature, so that its incident stays whole."""
    if excerpt.error is None:
        return excerpt
    signature = _matched(excerpt.error, patterns) or (_digest(template(excerpt.error)) if excerpt.is_real else None)
    return Excerpt(excerpt.run_id, excerpt.allocation_id, excerpt.error, excerpt.text, excerpt.is_real, signature)


def _run_behind(fault: Fault, rows: Sequence[Row]) -> Run | None:
    """A task that was given up as unhealthy has no failed run, but the log of its last run may say why."""
    if fault.cause.row.acts != "from inside":
        return None
    runs = [row for row in rows if isinstance(row, Run) and (row.task == fault.task or fault.task is None)]
    return max(runs, key=lambda run: (run.role == "main", run.attempt, run.id), default=None)


def _sign(row: Run | Fault, allocation: Allocation | None, run: Run | None, patterns: Patterns) -> SignedFailure:
    cause = row.cause or Cause.UNKNOWN
    owner = allocation or row
    assert not isinstance(owner, Run)
    node = allocation.node if allocation and cause is not Cause.UNSCHEDULABLE else None
    names = (node, owner.job, row.task, allocation.name if allocation else None)
    error, signature, is_final = _from_message(cause, row.message, tuple(filter(None, names)), patterns)
    # Without a real error, only failures of the same task that have the same cause are known to be alike.
    signature = signature or _digest(
        owner.namespace, owner.job, allocation.step if allocation else None, row.task, cause
    )
    return SignedFailure(
        id=row.id,
        at=row.finished_at if isinstance(row, Run) else row.at,
        allocation_id=row.allocation_id,
        run_id=run.id if run else None,
        namespace=owner.namespace,
        job=owner.job,
        node=node,
        cause=cause,
        error=error,
        is_final=is_final,
        own_signature=signature,
        signature=signature,
    )


@lru_cache(maxsize=1024)
def _from_message(
    cause: Cause, message: str | None, names: tuple[str, ...], patterns: Patterns
) -> tuple[str | None, str | None, bool]:
    """The error, its signature unless that is the job's own, and whether no log can say it better."""
    found = find_in_message(message)
    if message and not found.is_real and cause not in TOLD_BY_THE_LOG:
        found = find_in_message(" ".join(message.split()))  # The scheduler's own words count whole, unlike a log's.
    error = found.error or (None if cause in TOLD_BY_THE_LOG else cause.row.description)
    if error and (signature := _matched(error, patterns)):
        return error, signature, True
    if cause in (Cause.EXIT_CODE, Cause.SIGNAL):
        # A program that leaves a termination message has chosen those words, and may have logged them too.
        return error, _digest(template(error)) if error and found.is_real else None, found.is_real
    # Two jobs that each pass a limit of their own, or fail a probe, have no fault in common.
    is_shared = cause.row.blame == "platform" or (cause.row.blame == "setup" and found.error)
    return error, _digest(template(error, names)) if error and is_shared else None, cause not in TOLD_BY_THE_LOG


def _matched(error: str, patterns: Iterable[ErrorPattern]) -> str | None:
    for rule in patterns:
        if match := re.search(rule.pattern, error):
            return _digest("pattern", rule.name or rule.pattern, *match.groups())
    return None


def _digest(*parts: object) -> str:
    """As the view `failures` works it out for a failure that an upgrade has yet to sign."""
    text = "\n".join(str(part) for part in parts if part is not None)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
