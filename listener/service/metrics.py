"""What a listener reports at /readyz and /metrics."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from listener.analysis.overdue import KINDS
from listener.model import times
from listener.model.causes import Cause
from listener.service.attention import Attention
from listener.service.recorder import Recorder
from listener.service.webhook import Webhook
from listener.store.outbox import Health
from listener.web.server import probes

_BLAMES = sorted({cause.row.blame for cause in Cause if cause.is_fault})
# Every series is there from the start, so that an alert sees its rise from 0.
_INCIDENT_KINDS = list(itertools.product(_BLAMES, ("true", "false"), ("change", "node", "shared", "none")))


def troubles(recorder: Recorder) -> Iterator[str]:
    """What keeps a cluster's changes from reaching the database."""
    if recorder.given_up:
        yield recorder.given_up
        return
    if not recorder.feed.streams:
        yield "not connected yet"
    problems = (recorder.database.disk_problem(), recorder.spool.problem, recorder.database_problem)
    yield from dict.fromkeys(filter(None, (*problems, recorder.writer_fault)))
    for stream, state in recorder.feed.streams.items():
        if state.problem and not state.optional:
            yield f"{stream}: {state.problem}"


class _Metrics(Collector):
    def __init__(
        self, recorders: Sequence[Recorder], webhooks: Mapping[str, Webhook], attention: Mapping[str, Attention]
    ) -> None:
        self._attention = attention
        self._recorders = recorders
        self._webhooks = webhooks

    def collect(self) -> list[Metric]:
        metrics: list[Metric] = []

        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            metrics.append(metric := GaugeMetricFamily(f"alloclog_{name}", meaning, labels=["cluster", *labels]))
            return metric

        def counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
            metrics.append(metric := CounterMetricFamily(f"alloclog_{name}", meaning, labels=["cluster", *labels]))
            return metric

        lag = gauge("lag_seconds", "Age of the oldest record that is spooled and not yet stored.")
        spooled = gauge("spool_records", "Records in the spool.")
        size = gauge("spool_bytes", "Bytes of records in the spool.")
        full = gauge("spool_full", "1 while reading is paused because nothing more can be spooled.")
        database = gauge("database_up", "1 if the database did what it was last asked to.")
        free = gauge("disk_free_bytes", "Free space on the disk of the private database.")
        reserve = gauge("disk_reserve_bytes", "Nothing is stored in the private database while less than this is free.")
        failing = gauge("webhook_failing", "1 if the last delivery to the webhook failed.")
        waiting = gauge("webhook_waiting", "Failures that have yet to be sent to the webhook.")
        connected = gauge("stream_connected", "1 while the stream is followed.", "stream", "optional")
        complete = gauge("stream_complete_timestamp_seconds", "Up to when the stream is proven complete.", "stream")
        revisions = counter("revisions", "New revisions that this listener stored.")
        rejects = counter("rejects", "Records that could not be understood.")
        gaps = counter("gaps", "Times that continuity could not be proven.", "stream")
        reconnects = counter("reconnects", "Times that a stream came back after a problem.", "stream")
        failures = counter("failures", "New failures that this listener stored, by their cause at the time.", "cause")
        by_kind = ("blame", "new", "suspect_kind")
        incidents = gauge("open_incidents", "Incidents that had a failure in the last hour.", *by_kind)
        in_incidents = gauge("open_incident_failures", "The failures that those incidents hold.", *by_kind)
        now = times.now()
        for recorder in self._recorders:
            name, feed, backlog = recorder.cluster.name, recorder.feed, recorder.spool.backlog
            lag.add_metric([name], (now - (backlog.since or now)) / times.SECOND)
            spooled.add_metric([name], backlog.records)
            size.add_metric([name], backlog.size)
            full.add_metric([name], recorder.spool.problem is not None)
            database.add_metric([name], recorder.database_problem is None)
            if space := recorder.database.space():
                free.add_metric([name], space.free)
                reserve.add_metric([name], space.reserve)
            health = self._webhooks[name].health if name in self._webhooks else Health()
            failing.add_metric([name], health.problem is not None)
            waiting.add_metric([name], health.waiting)
            revisions.add_metric([name], recorder.revisions)
            rejects.add_metric([name], feed.rejects)
            for stream, state in feed.streams.items():
                up = state.problem is None and not recorder.given_up
                connected.add_metric([name, stream, str(state.optional).lower()], up)
                gaps.add_metric([name, stream], feed.gaps[stream])
                reconnects.add_metric([name, stream], feed.reconnects[stream])
                if progress := feed.last(stream):
                    complete.add_metric([name, stream], progress.until / times.SECOND)
            for cause in Cause:
                if cause.is_fault:
                    failures.add_metric([name, cause], recorder.failures[cause])
            if (found := self._attention[name].incidents) is not None:
                sizes: dict[tuple[str, ...], list[int]] = {kind: [] for kind in _INCIDENT_KINDS}
                for each in found:
                    sizes[each.blame, str(each.is_new).lower(), each.suspect_kind or "none"].append(each.failures)
                for kind, counts in sizes.items():
                    incidents.add_metric([name, *kind], len(counts))
                    in_incidents.add_metric([name, *kind], sum(counts))
        return [*metrics, *_of_overdue(self._attention)]


def _of_overdue(attention: Mapping[str, Attention]) -> list[Metric]:
    # Prometheus keeps the label `job` for the scrape job.
    job = ["cluster", "namespace", "job_name"]
    by_kind = GaugeMetricFamily("alloclog_overdue", "Work that should have moved on.", labels=["cluster", "kind"])
    by_job = GaugeMetricFamily("alloclog_job_overdue", "The same for each job that has any.", labels=[*job, "kind"])
    successes = GaugeMetricFamily(
        "alloclog_job_last_success_timestamp_seconds", "When a scheduled job last succeeded.", labels=job
    )
    for name, seen in attention.items():
        if seen.overdue is not None:
            for kind in KINDS:
                by_kind.add_metric([name, kind], sum(each.kind == kind for each in seen.overdue))
            for labels, count in Counter((o.namespace or "", o.job or "", o.kind) for o in seen.overdue).items():
                by_job.add_metric([name, *labels], count)
        for each in seen.scheduled or ():
            if each.last_success_at:
                successes.add_metric([name, each.namespace or "", each.job], each.last_success_at.timestamp())
    return [by_kind, by_job, successes]


def monitoring(
    recorders: Sequence[Recorder], webhooks: Mapping[str, Webhook], attention: Mapping[str, Attention]
) -> web.Application:
    async def lines() -> list[str]:
        return [f"{recorder.cluster.name}: {trouble}" for recorder in recorders for trouble in troubles(recorder)]

    return probes(lines, _Metrics(recorders, webhooks, attention))
