"""Where things go in a chart. Positions are percentages, so charts stretch and their text doesn't."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from typing import NamedTuple

from listener.analysis.pages.allocations import ListedAllocation
from listener.analysis.pages.gantt import Run, spanning
from listener.analysis.pages.job import Job, Point
from listener.analysis.pages.node import NodeHistory
from listener.analysis.pages.paging import DAY, Bucket, Period
from listener.analysis.postmortem.report import Allocation, Attempt, Gap
from listener.model.causes import Cause
from listener.wording.phrases import short_id

THINNEST = 0.5
_WIDEST_LABEL = 16
_TICKS = 7


class Span(NamedTuple):
    x: float
    width: float


class Axis:
    def __init__(self, period: Period) -> None:
        self.period = period

    def x(self, at: datetime) -> float:
        share = (at - self.period.since) / (self.period.until - self.period.since)
        return round(100 * min(max(share, 0), 1), 3)

    def span(self, start: datetime | None, end: datetime | None) -> Span | None:
        """None outside the period. A moment is still wide enough to see."""
        start, end = start or self.period.since, end or self.period.until
        if min(start, end) > self.period.until or max(start, end) < self.period.since:
            return None
        x = min(self.x(start), 100 - THINNEST)
        return Span(x, round(max(self.x(end) - x, THINNEST), 3))

    def shades(self, gaps: Iterable[Gap]) -> list[tuple[Span, list[Gap]]]:
        """Gaps that touch on the chart are one shade, so that any number of them can be drawn."""
        merged: list[tuple[Span, list[Gap]]] = []
        for gap in sorted(gaps, key=lambda gap: gap.from_at):
            if span := self.span(gap.from_at, gap.to_at):
                if merged and span.x <= (last := merged[-1][0]).x + last.width:
                    merged[-1][1].append(gap)
                    merged[-1] = Span(last.x, round(max(last.width, span.x + span.width - last.x), 3)), merged[-1][1]
                else:
                    merged.append((span, [gap]))
        return merged

    def ticks(self) -> list[tuple[float, str]]:
        step = self.period.step(_TICKS)
        return [(self.x(at), _tick(at, step)) for at in self.period.starts(step) if 3 < self.x(at) < 97]


def _tick(at: datetime, step: timedelta) -> str:
    at = at.astimezone(UTC)
    if step >= 28 * DAY:
        return f"{at:%Y-%m-%d}"
    if step < timedelta(minutes=1):
        return f"{at:%H:%M:%S}"
    return f"{at:%H:%M}" if at.hour or at.minute else f"{at:%b} {at.day}"


class Piece(NamedTuple):
    key: str
    value: float
    y: float
    height: float


class Column(NamedTuple):
    since: datetime
    until: datetime
    x: float
    width: float
    pieces: list[Piece]


class Stacks(NamedTuple):
    axis: Axis
    columns: list[Column]
    levels: list[tuple[float, float]]
    """The height and the value of each grid line."""


def stacks(buckets: Sequence[Bucket], seconds: int, order: Sequence[str]) -> Stacks:
    step = timedelta(seconds=seconds)
    axis = Axis(Period(buckets[0].at, buckets[-1].at + step))
    highest = max(sum(bucket.causes.values()) for bucket in buckets) or 1
    level = _round_level(highest / 6)
    lines = math.ceil(highest / level)
    width, columns = 100 / len(buckets), []
    for bucket in buckets:
        at, values, y, pieces = bucket.at, bucket.causes, 100.0, []
        for key in filter(values.get, order):
            y -= (height := 100 * values[key] / (lines * level))
            pieces.append(Piece(key, values[key], round(y, 3), round(height, 3)))
        if pieces:
            columns.append(Column(at, at + step, round(axis.x(at) + width / 10, 3), round(width * 0.8, 3), pieces))
    return Stacks(axis, columns, [(round(100 - 100 * n / lines, 3), n * level) for n in range(lines + 1)])


def _round_level(least: float) -> float:
    rough = max(least, 1)
    return float(next(size for n in (1, 2, 5, 10) if (size := n * 10 ** math.floor(math.log10(rough))) >= rough))


class Dot(NamedTuple):
    x: float
    y: float
    value: float
    point: Point


class Scatter(NamedTuple):
    axis: Axis
    dots: list[Dot]
    levels: list[tuple[float, float]]


def durations(points: Sequence[Point]) -> Scatter | None:
    values = [(each, (each.finished_at - each.started_at).total_seconds()) for each in points if each.finished_at]
    return _scatter(values, (1, 60, 3600, 86_400))


def peaks(points: Sequence[Point]) -> Scatter | None:
    return _scatter([(each, each.memory_peak) for each in points if each.memory_peak], (1, 2**10, 2**20, 2**30))


def _scatter(values: Sequence[tuple[Point, float]], units: Sequence[int]) -> Scatter | None:
    """The grid lines are round in the largest of the units that fits. One value shows no course."""
    if len(values) < 2:
        return None
    highest = max(*(value for _, value in values), 1)
    unit = max(each for each in units if each <= max(highest / 2, 1))
    level = unit * _round_level(highest / unit / 4)
    lines = math.ceil(highest / level)
    period = spanning([point.started_at for point, _ in values])
    margin = (period.until - period.since) / 25
    axis = Axis(Period(period.since - margin, period.until + margin))
    dots = [
        Dot(axis.x(point.started_at), round(100 - 100 * max(value, 0) / (lines * level), 3), value, point)
        for point, value in values
    ]
    return Scatter(axis, dots, [(round(100 - 100 * n / lines, 3), n * level) for n in range(lines + 1)])


class Condition(NamedTuple):
    valid_from: datetime
    valid_to: datetime
    troubles: list[str]


def conditions(node: NodeHistory) -> list[Condition]:
    """Newest first. A node is not free of trouble while it is gone, or while one of its devices is tainted."""
    period = node.allocations.period
    end = min(period.until, node.allocations.recorded_until)
    edges = {at for span in node.states for at in (span.valid_from, span.valid_to) if at}
    edges |= {at for taint in node.device_taints for at in (taint.valid_from, taint.valid_to) if at}
    found: list[Condition] = []
    for since, until in pairwise(sorted(at for at in {period.since, end, *edges} if period.since <= at <= end)):
        states = [span for span in node.states if (span.valid_from or since) <= since < (span.valid_to or until)]
        taints = [span for span in node.device_taints if (span.valid_from or since) <= since < (span.valid_to or until)]
        ends = [node.removed_at, *(span.valid_to for span in node.states)]
        if states:
            troubles = [*states[0].troubles, *["devices tainted"] * bool(taints)]
        elif any(at and at <= since for at in ends):
            troubles = ["removed"]
        else:
            continue
        is_same = found and (found[-1].valid_to, found[-1].troubles) == (since, troubles)
        found.append(Condition(found.pop().valid_from if is_same else since, until, troubles))
    return found[::-1]


def labels(items: Sequence[ListedAllocation]) -> dict[str, str]:
    """For one job's allocations: the part of its name that is not the job's, or its id where those repeat.

    A long name keeps its end, because the names of one job begin alike.
    """

    def label(each: ListedAllocation) -> str:
        name = each.name or ""
        rest = name.removeprefix(each.job or "")
        own = rest[1:] or name if rest[:1] in ("-", ".", "/") else name
        return own if len(own) <= _WIDEST_LABEL else f"…{own[1 - _WIDEST_LABEL :]}"

    counts = Counter(map(label, items))
    return {each.id: own if (own := label(each)) and counts[own] == 1 else short_id(each.id) for each in items}


def shares(values: Iterable[tuple[str, float]], whole: float) -> Iterator[tuple[str, float, Span]]:
    """Side by side in one bar."""
    x = 0.0
    for key, value in values:
        width = 100 * value / whole if whole else 0
        yield key, value, Span(round(x, 3), round(width, 3))
        x += width


def paint(state: str, cause: str | None) -> str:
    """The name of the colour and pattern: the fault's, or else the state's."""
    return cause if cause and Cause(cause).is_fault else state


class Bar(NamedTuple):
    span: Span
    paint: str
    run: Run | Attempt | None
    track: int = 0


def bars(axis: Axis, own: ListedAllocation | Allocation, runs: Sequence[Run | Attempt]) -> Iterator[Bar]:
    """Each task's runs on a track. An end or a fault that no run shows gets a bar of its own."""
    yield from run_bars(axis, runs)
    look = paint(own.state, own.cause)
    if not runs:
        span = axis.span(own.started_at or own.queued_at or own.finished_at, own.finished_at)
    elif own.cause and own.finished_at and look not in {paint(run.state, run.cause) for run in runs}:
        span = axis.span(own.finished_at, own.finished_at)
    else:
        return
    if span:
        yield Bar(span, look, None)


def run_bars(axis: Axis, runs: Sequence[Run | Attempt]) -> Iterator[Bar]:
    for track, (_, of_task) in enumerate(groupby(runs, key=lambda run: run.task)):
        for run in of_task:
            if (start := run.started_at or run.finished_at) and (span := axis.span(start, run.finished_at)):
                yield Bar(span, paint(run.state, run.cause), run, track)


def version_changes(job: Job, axis: Axis) -> list[tuple[float, str]]:
    """Each version at its first allocation on the page, unless its own time is known to lie within the chart."""
    first_use = {each.job_version_id: each.queued_at for each in job.allocations.items}
    marks: list[tuple[float, str]] = []
    # An allocation that was updated in place no longer names the version that it began with.
    for first in job.versions[:1]:
        queued = [each.queued_at for each in job.allocations.items if each.queued_at]
        if first.valid_from and queued and first.valid_from > max(min(queued), axis.period.since):
            marks.append((axis.x(first.valid_from), first.version))
    for before, version in pairwise(job.versions):
        own = version.valid_from
        at = own if own and own >= axis.period.since else first_use[version.id]
        # Each launch of a periodic job has a version row of its own, under the same number.
        if at and version.version != before.version:
            marks.append((axis.x(at), version.version))
    return sorted(marks)


def causes_css() -> str:
    """A class for each fault. The pages allow no inline style."""
    looks = ((cause, cause.row.look) for cause in Cause)
    return "".join(f".{name} {{ --colour: {look.colour}; --paint: url(#{name}); }}\n" for name, look in looks if look)
