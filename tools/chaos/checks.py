"""Compares one cluster's views with its record. No I/O."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median

from tools.chaos.history import blindness, covers
from tools.chaos.payloads import difference
from tools.chaos.plan import Episode
from tools.chaos.record import ALIVE, Key, Record
from tools.chaos.views import Gap, Views

RECOVERY_SECONDS = 60
# By then an undisturbed listener has a change on its disk, even on a busy machine.
_SPOOLED_SECONDS = 5
# A list can show Nomad's other kinds at indexes that had no event.
_FULLY_WITNESSED = ("Allocation", "Pod", "Event")


@dataclass
class Findings:
    figures: dict[str, object] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)


class Comparison:
    def __init__(
        self,
        record: Record,
        views: Views,
        episodes: Sequence[Episode],
        period: tuple[float, float] = (0, math.inf),
        *,
        redundant: bool = False,
    ) -> None:
        """`redundant` says that some listener was undisturbed at all times."""
        self._record = record
        self._views = views
        self._episodes = episodes
        self._period = period
        self._redundant = redundant
        self._stored = {key for key, form in views.revisions if form in ("full", "deleted")}
        self._findings = Findings()
        self._figures = self._findings.figures
        self._violation = self._findings.violations.append

    def findings(self) -> Findings:
        self._check_losses()
        self._check_doubles()
        self._check_payloads()
        self._check_repairs()
        self._check_states()
        self._check_gaps()
        if self._views.rejects:
            self._violation(f"rejected: {self._views.rejects} records")
        if self._views.epochs > 1:
            self._violation("false reset: the cluster was taken for wiped or restored")
        return self._findings

    def _check_losses(self) -> None:
        began, ended = self._period
        due = [key for key, change in self._record.changes.items() if began <= change.seen_at <= ended]
        stored = self._stored
        inside = {key for key in due if self._in_a_gap(key)}
        lost = [key for key in due if key not in stored and key not in inside]
        for key in lost:
            self._violation(f"lost: {_shown(key)}, seen at {clock(self._record.changes[key].seen_at)}, is in no gap")
        # However wide a gap is, it is no excuse for losing what had been read, and so spooled.
        dropped = [key for key in inside - stored if not self._was_unread(key)]
        for key in sorted(dropped):
            self._violation(f"dropped: {_shown(key)} was written while nothing kept a listener from reading it")
        doubts = [latest - earliest for earliest, latest in map(self._record.written, due)]
        self._figures |= {
            "revisions in the record": len(due),
            "  stored": _share(len(stored.intersection(due)), len(due)),
            "  inside a gap": _share(len(inside), len(due)),
            "  inside a gap and not stored": _share(len(inside - stored), len(due)),
            "  lost outside gaps": len(lost),
            "  lost after being read": len(dropped),
            "  median doubt about the time": f"{median(doubts or [0]):.2f} s",
            "holes in the record itself": len(self._record.holes),
        }

    def _in_a_gap(self, key: Key) -> bool:
        stream, (earliest, latest) = self._record.changes[key].stream, self._record.written(key)
        return any(gap.stream == stream and gap.start <= latest and earliest <= gap.end for gap in self._views.gaps)

    def _was_unread(self, key: Key) -> bool:
        earliest, latest = self._record.written(key)
        return any(
            fault.blinds(self._record.cluster)
            and fault.start - _SPOOLED_SECONDS <= latest
            and earliest <= each.recovered
            for each in self._episodes
            for fault in each.faults
        )

    def _check_doubles(self) -> None:
        """A stub and the full object are two forms of a revision. Two rows of one form are a double."""
        doubled = invented = 0
        for (key, form), rows in Counter(self._views.revisions).items():
            change = self._record.changes.get(key)
            if rows > max(len(change.payloads) if change else 0, 1):
                doubled += 1
                self._violation(f"doubled: {_shown(key)} is stored {rows} times as {form}")
            unwitnessed = any(after <= key.position <= before for after, before in self._record.holes)
            if not change and form != "absent" and key.kind in _FULLY_WITNESSED and not unwitnessed:
                invented += 1
                self._violation(f"invented: {_shown(key)} is stored as {form}, but never was")
        self._figures |= {"revisions doubled": doubled, "revisions invented": invented}

    def _check_payloads(self) -> None:
        compared = altered = 0
        for key, stored in self._views.payloads.items():
            if (change := self._record.changes.get(key)) and change.payloads:
                compared += 1
                for payload in stored:
                    if all(paths := [difference(written, payload) for written in change.payloads]):
                        altered += 1
                        self._violation(f"altered: {_shown(key)} differs from what was written at {paths[0]}")
        self._figures |= {"payloads compared": compared, "  altered": altered}

    def _check_repairs(self) -> None:
        """A gap excuses what came and went inside it. What still exists must be repaired by the list that follows."""
        due = [key for key in self._record.remaining.values() if key in self._record.changes]
        due = [key for key in due if self._period[0] <= self._record.changes[key].seen_at <= self._period[1]]
        missing = sorted(key for key in due if key not in self._stored)
        for key in missing:
            self._violation(f"unrepaired: {_shown(key)} is the object's present state, and is not stored")
        self._figures |= {"objects that still exist": len(due), "  unrepaired": len(missing)}

    def _check_states(self) -> None:
        compared = wrong = 0
        seen = {key.id for key, _ in self._views.revisions}
        incomplete = {key.id for key in self._record.changes.keys() - self._stored}
        tally = Counter(dict.fromkeys(("right", "marked inferred", "came and went unseen", "wrong", "left running"), 0))
        for allocation, truth in self._record.states.items():
            outcome = self._views.allocations.get(allocation)
            if outcome is None:
                verdict = "wrong" if allocation in seen else "came and went unseen"
            elif outcome.state in ALIVE and truth not in ALIVE:
                verdict = "left running"
            elif outcome.inferred and truth not in ALIVE and (truth == "vanished" or allocation in incomplete):
                verdict = "marked inferred"
            else:
                verdict = "right" if outcome.state == truth and not outcome.inferred else "wrong"
            tally[verdict] += 1
            if verdict in ("wrong", "left running"):
                self._violation(f"{verdict}: {allocation} is {truth}, but the views have {outcome}")
            if outcome and verdict == "right" and (ending := self._record.causes.get(allocation)):
                compared += 1
                if outcome.cause != ending.cause or ending.exit_code not in (None, outcome.exit_code):
                    wrong += 1
                    self._violation(f"wrong cause: {allocation} has {ending}, but the views have {outcome}")
            if outcome and outcome.runs > 1:
                self._violation(f"doubled: {allocation} ran once, but has {outcome.runs} runs")
        self._figures["allocations"] = len(self._record.states)
        self._figures |= {f"  {verdict}": count for verdict, count in tally.items()}
        self._figures |= {"causes compared": compared, "  wrong cause": wrong}

    def _check_gaps(self) -> None:
        closings = [self._check_gap(gap) for gap in self._views.gaps]
        streams = {change.stream for change in self._record.changes.values()}
        blinding = [each for each in self._episodes if blindness(each, self._record.cluster)]
        covered = [each for each in blinding if all(self._covered(stream, each) for stream in streams)]
        self._figures |= {
            "episodes that cut a listener off": len(blinding),
            "  covered, so must leave no gap": len(covered),
            "gaps": len(closings),
            "  false": closings.count(None),
            "  latest closing after recovery": f"{max([0, *filter(None, closings)]):.1f} s",
        }

    def _check_gap(self, gap: Gap) -> float | None:
        """How long after its cause had ended it closed. None if it has no cause."""
        shown = f"{gap.stream} from {clock(gap.start)} to {clock(gap.end)} ({gap.reason})"
        overlapping = [
            episode
            for episode in self._episodes
            if any(f.blinds(self._record.cluster) and f.start <= gap.end and gap.start <= f.end for f in episode.faults)
        ]
        causes = [episode for episode in overlapping if not self._covered(gap.stream, episode)]
        if not causes:
            why = "though what was missed could still be had" if overlapping else "overlaps no fault"
            self._violation(f"false gap: {shown} {why}")
            return None
        closing = gap.end - causes[-1].healed
        if closing > RECOVERY_SECONDS:
            self._violation(f"late gap: {shown} closed {closing:.0f} s after recovery")
        return closing

    def _covered(self, stream: str, episode: Episode) -> bool:
        return self._redundant or covers(self._record, stream, episode, self._episodes)


def clock(moment: float) -> str:
    return "now" if moment == math.inf else datetime.fromtimestamp(moment, UTC).strftime("%H:%M:%S.%f")[:-3]


def _shown(key: Key) -> str:
    return f"{key.kind} {key.id} at {key.position}"


def _share(part: int, whole: int) -> str:
    return f"{part} ({part / (whole or 1):.1%})"
