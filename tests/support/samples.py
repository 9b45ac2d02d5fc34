"""Made-up samples, and their summaries."""

from functools import reduce

from listener.model.times import SECOND
from listener.model.usage import summaries
from listener.model.usage.readings import Reading, RunSpan
from listener.model.words import MemoryKind
from tests.support.payloads import START

MIB = 2**20


def micros(second):
    return round((START + second) * SECOND)


def reading(second, mebibytes=100, cpu=0.5, holder="p"):
    at = micros(second)
    return Reading("ns", holder, "main", at, round(mebibytes * MIB), MemoryKind.WORKING_SET, cpu, at, at)


def singles(samples, pod="p"):
    """A summary for each sample, which is a second, MiB and cores."""
    run = RunSpan(0, None, f"{pod}-uid", f"{pod}-uid/main/c0")
    return [summaries.of_reading(run, reading(*sample), count) for count, sample in enumerate(samples, 1)]


def summary(samples, pod="p"):
    return reduce(summaries.merged, singles(samples, pod))
