"""Measured usage in words: the line of a post-mortem, and the report `right-sizing` for a terminal."""

from listener.analysis.postmortem.memory import size
from listener.analysis.postmortem.report import Measured, Memory
from listener.model.usage.summaries import Trend, trend
from listener.store.queries import Table
from listener.wording.phrases import duration, utc

_KINDS = {"rss": "resident", "usage": "with page cache", "working_set": "working set"}


def leads(found: Memory | None) -> bool:
    """Whether it belongs among the first lines."""
    return bool(found and found.is_suspect and found.measured)


def memory(found: Memory | None, everything: bool) -> str | None:
    if found is None or not (found.measured or found.is_suspect or everything):
        return None
    missing = f"not measured: {found.missing}" if found.missing else "not measured"
    own = _own(found, found.measured) if found.measured else [missing]
    return "; ".join(filter(None, (*own, _earlier(found.earlier_peaks))))


def _own(found: Memory, measured: Measured) -> list[str | None]:
    of_limit = f" of {size(found.limit)}" if found.limit else ""
    if measured.memory_last is None:
        return [f"peaked at {size(measured.memory_peak)}{of_limit}, with page cache, by the kernel's count"]
    before = duration(measured.last_at, found.ended_at)
    when = f"{before} before the {'kill' if found.is_suspect else 'end'}" if before else f"at {utc(measured.last_at)}"
    last, peak = size(measured.memory_last), size(measured.memory_peak)
    course = [point for point in measured.memory_course or () if point]
    shapes: dict[str | None, str] = {
        Trend.GROWING: f"it kept growing, from {size(course[0])} in {duration(measured.first_at, measured.last_at)}",
        Trend.SPIKE: f"a spike, from a usual {size(sorted(course)[(len(course) - 1) // 2])}",
        Trend.STEADY: "steady",
    }
    highest = f"the highest of {measured.samples} samples" + ("" if peak == last else f" was {peak}")
    return [
        f"{last}{of_limit} ({_KINDS[measured.memory_kind]}), {when}",
        highest if measured.samples > 1 else "the only sample",
        shapes.get(measured.memory_trend),
    ]


def _earlier(peaks: list[int]) -> str | None:
    if not peaks:
        return None
    runs = f"the last {len(peaks)} measured runs" if len(peaks) > 1 else "the last measured run"
    low, high = size(min(peaks)), size(max(peaks))
    rising = ", rising" if trend(peaks) is Trend.GROWING else ""
    return f"{runs} peaked at {low if low == high else f'{low} to {high}'}{rising}"


def readable_sizes(table: Table) -> Table:
    """Bytes in the unit that suits each, and their hours as GiB-hours."""
    rows = table.dicts()
    for row in rows:
        if row["unit"] == "bytes":
            row |= {name: size(row[name]) for name in ("requested", "peak", "suggested", "limit_amount") if row[name]}
            row["saving_hours"] = row["saving_hours"] and round(row["saving_hours"] / 2**30, 3)
    return Table(table.columns, [tuple(row.values()) for row in rows])


def sizing_notes(table: Table) -> list[str]:
    rows = table.dicts()
    notes = []
    if tight := sorted({str(row["job"]) for row in rows if row["warning"] in ("oom_killed", "near_limit")}):
        more = f" and {len(tight) - 5} more" if len(tight) > 5 else ""
        notes.append(f"At or close to a limit: {', '.join(tight[:5])}{more}; see the column `warning`.")
    if rows and not any(row["runs_measured"] for row in rows):
        notes.append("Nothing was measured in that period; `alloclog check` says what measuring needs.")
    return notes
