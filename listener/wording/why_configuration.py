"""The words of a post-mortem on the settings that live outside its spec."""

from datetime import datetime
from itertools import groupby

from listener.analysis.postmortem.configuration import listed, unrecorded
from listener.analysis.postmortem.report import ConfigChange, Postmortem, Reference
from listener.model.differences import MASK
from listener.wording.phrases import duration, one_line, utc, value_of

_SHOWN = 6


def refers_to(report: Postmortem, everything: bool) -> str | None:
    references = report.configuration.references if report.configuration else []
    shown = references if everything else references[:_SHOWN]
    hidden = [f"{len(references) - len(shown)} more, which --all shows"] if len(shown) < len(references) else []
    return "; ".join([*map(_reference, shown), *hidden]) or None


def _reference(reference: Reference) -> str:
    return f"{reference.kind} {reference.name}" + (f" ({listed(reference.keys)})" if reference.keys else "")


def edits(report: Postmortem, everything: bool) -> str | None:
    found = report.configuration
    if found is None or not found.changes:
        return None
    # The keys of one write are told together.
    groups = [list(group) for _, group in groupby(sorted(found.changes, key=_write, reverse=True), key=_write)]
    shown = groups if everything else groups[:2]
    hidden = [f"{len(groups) - len(shown)} more, which --all shows"] if len(shown) < len(groups) else []
    return "; ".join([*(_edit(group, found.first_failure_at, everything) for group in shown), *hidden])


def _write(change: ConfigChange) -> tuple[object, ...]:
    later = (change.changed_again_at or change.changed_at, change.is_restored)
    return change.change != "incomparable", change.changed_at, change.kind, change.name, change.change, later


def _edit(changes: list[ConfigChange], failed_at: datetime | None, everything: bool) -> str:
    first, keys = changes[0], [change.key for change in changes]
    words = f"{first.kind} {first.name}: {', '.join(keys) if everything else listed(keys)}"
    if first.change == "incomparable":
        return f"{words} can't be compared (masked differently)"
    words += f" {first.change}"
    if len(changes) == 1 and first.before and first.after and not MASK.search(first.before + first.after):
        words += f" ({one_line(value_of(first.before, everything))} -> {one_line(value_of(first.after, everything))})"
    words += f" at {utc(first.changed_at)}, {duration(first.changed_at, failed_at)} before the first failure"
    if first.changed_again_at:
        words += f", and {'restored' if first.is_restored else 'edited again'} at {utc(first.changed_again_at)}"
    return words


def blind_spot(report: Postmortem) -> str | None:
    """What "no difference in the spec" leaves open."""
    names = unrecorded(report)
    return f"what {listed(names)} held is not recorded" if names else None
