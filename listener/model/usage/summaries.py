"""The summary of a run's samples. Its size is bounded, and merging gives one result in any order and repetition.

The time from the first sample to the last is cut into at most 48 slices. They are counted from 1970 and double in
width as needed, so two summaries always have slices that nest. A slice keeps two numbers, each merged by taking the
greater: its highest memory, and one whole sample, drawn by lot. A sum would count a replayed sample twice, so means
are taken over the drawn samples.
"""

import struct
from collections.abc import Sequence
from enum import StrEnum
from hashlib import blake2b
from statistics import median, median_high, median_low
from typing import NamedTuple

from listener.model.entries import Measurement
from listener.model.times import SECOND, Micros
from listener.model.usage.readings import Reading, RunSpan

SLICES = 48
MOST_KIB = 2**31 - 1
_NARROWEST = 5 * SECOND
# A drawn sample is one integer: 16 bits of its lot, 16 of its cores as a half-precision float, and 31 of its KiB.
_LOT_SHIFT, _CPU_SHIFT = 47, 31
_HALF = struct.Struct(">e")
_INFINITY = 0x7C00
_NO_CPU = 0xFFFF
_FEWEST_FOR_A_TREND = 4


class Trend(StrEnum):
    """The course of a run's memory. The words are public, in the view `measured_usage`."""

    GROWING = "growing"
    SPIKE = "spike"
    STEADY = "steady"
    VARYING = "varying"


class Figures(NamedTuple):
    """What follows from a summary."""

    samples: int
    memory_mean: int
    memory_trend: Trend | None
    cpu_mean: float | None
    cpu_p90: float | None


def of_reading(run: RunSpan, reading: Reading, taken: int) -> Measurement:
    """`taken` is how many samples of the run the listener knows of, with this one."""
    at, memory, cpu = reading.at, reading.memory, reading.cpu
    kib = min(-(-memory // 1024), MOST_KIB)
    # A sample without CPU loses to every other.
    lot, cores = 0, _NO_CPU
    if cpu is not None:
        lot = int.from_bytes(blake2b(at.to_bytes(8), digest_size=2).digest()) or 1
        cores = int.from_bytes(_HALF.pack(cpu := abs(cpu)))
    drawn = lot << _LOT_SHIFT | cores << _CPU_SHIFT | kib
    return Measurement(run.run_id, run.allocation_id, at, at, taken, memory, memory, reading.kind, cpu, [kib], [drawn])


def merged(one: Measurement, other: Measurement) -> Measurement:
    first_at = min(one.first_at, other.first_at)
    newer = max(one, other, key=lambda part: (part.last_at, part.memory_last, part.memory_kind))
    level, start, count = _grid(first_at, newer.last_at)
    peaks, drawn = [0] * count, [0] * count
    for part in (one, other):
        own_level, own_start, _ = _grid(part.first_at, part.last_at)
        for number, peak in enumerate(part.peaks):
            if peak:
                place = ((own_start + number) >> (level - own_level)) - start
                peaks[place], drawn[place] = max(peaks[place], peak), max(drawn[place], part.drawn[number])
    return Measurement(
        one.run_id,
        one.allocation_id,
        first_at,
        newer.last_at,
        max(one.taken, other.taken),
        max(one.memory_peak, other.memory_peak),
        newer.memory_last,
        newer.memory_kind,
        max((part.cpu_peak for part in (one, other) if part.cpu_peak is not None), default=None),
        peaks,
        drawn,
    )


def is_whole(summary: Measurement) -> bool:
    """Whether a summary from a file is one that samples can have made."""
    return (
        summary.first_at <= summary.last_at
        and summary.memory_last <= summary.memory_peak
        and len(summary.peaks) == len(summary.drawn) == _grid(summary.first_at, summary.last_at)[2]
        and bool(summary.peaks[0] and summary.peaks[-1])
        and all(
            0 < drawn & MOST_KIB <= peak if peak else not drawn
            for peak, drawn in zip(summary.peaks, summary.drawn, strict=True)
        )
    )


def figures(summary: Measurement) -> Figures:
    memory, cpu = {}, {}
    for place, drawn in enumerate(summary.drawn):
        if drawn:
            memory[place] = float(drawn & MOST_KIB)
            if (cores := drawn >> _CPU_SHIFT & 0xFFFF) < _INFINITY:
                cpu[place] = _HALF.unpack(cores.to_bytes(2))[0]
    # Rounding in the slices must not lift a mean above its peak.
    most = summary.cpu_peak or 0
    return Figures(
        max(summary.taken, len(memory)),
        min(round(_mean(memory) * 1024), summary.memory_peak),
        trend([peak for peak in summary.peaks if peak]),
        min(_mean(cpu), most) if cpu else None,
        min(sorted(cpu.values())[len(cpu) * 9 // 10], most) if cpu else None,
    )


def trend(course: Sequence[int]) -> Trend | None:
    """Growth must go on through all three thirds of the course. That tells a leak from a warm-up and from a jump."""
    if len(course) < _FEWEST_FOR_A_TREND:
        return None
    third, peak = len(course) // 3, max(course)
    early, middle, late = median(course[:third]), course[third:-third], median(course[-third:])
    steps = median_low(middle) - early, late - median_high(middle)
    if late - early >= peak / 10 and min(steps) >= (late - early) / 10 and max(course[-third:]) >= peak * 0.9:
        return Trend.GROWING
    if peak >= median(course) * 1.5:
        return Trend.SPIKE
    return Trend.STEADY if sorted(course)[len(course) // 4] >= peak * 0.8 else Trend.VARYING


def _grid(first_at: Micros, last_at: Micros) -> tuple[int, int, int]:
    """How often the width of a slice has doubled, the number of the first slice, and how many there are."""
    first, last = first_at // _NARROWEST, last_at // _NARROWEST
    level = max((last - first).bit_length() - SLICES.bit_length(), 0)
    while (last >> level) - (first >> level) >= SLICES:
        level += 1
    return level, first >> level, (last >> level) - (first >> level) + 1


def _mean(values: dict[int, float]) -> float:
    """Over time: young work is sampled more often, so a value also stands for the empty slices nearest to it."""
    places = list(values)
    neighbours = zip([places[0] - 1, *places[:-1]], [*places[1:], places[-1] + 1], strict=True)
    weights = [after - before for before, after in neighbours]
    return sum(value * weight for value, weight in zip(values.values(), weights, strict=True)) / sum(weights)
