"""`run` and `check`."""

import contextlib
from typing import Literal

import structlog
from aiohttp import web
from msgspec import structs

from listener import __version__
from listener.cli import logging
from listener.cli.clusters import choose, followers_of
from listener.cli.options import ConfigFile, Format, Source
from listener.cli.output import print_rows
from listener.model.errors import AlloclogError, UsageError
from listener.service import attention, log_capture, upkeep, webhook
from listener.service.metrics import monitoring
from listener.service.recorder import Cluster, Recorder
from listener.service.sampling import sampler
from listener.service.supervisor import serve
from listener.settings import Config, load, parse_address
from listener.store.queries import Table
from listener.streams.feed import Finding
from listener.streams.masks import Masker
from listener.streams.meters import Meter
from listener.streams.tasks import together
from listener.web.guard import guard_for
from listener.web.relay import Relay
from listener.web.server import listening


async def run(
    *,
    source: Source | None = None,
    config: ConfigFile = None,
    listen: str | None = None,
    log_format: Literal["text", "json"] | None = None,
    no_logs: bool = False,
) -> None:
    """
    Parameters
    ----------
    listen
        HOST:PORT on which to serve the web pages, /healthz, /readyz and /metrics.
    log_format
        How to write the log.
    no_logs
        Don't capture the log tails of failed runs.
    """
    settings = load(config)
    chosen, limit = choose(source or Source(), settings), settings.spool.limit
    settings.log_format = log_format or settings.log_format
    listen = listen or settings.listen
    address = parse_address(listen) if listen else None
    scrubber, limits = settings.scrubber(), settings.retention.limits
    masker = scrubber.masker
    clusters = followers_of(chosen, masker)
    logging.configure(settings.log_format, masker)
    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(settings.database(writes=True))
        database.creates_apart = True
        recorders = [Recorder(cluster, database, settings.directory, limit, scrubber, limits) for cluster in clusters]
        for recorder in recorders:
            recorder.feed.statements = settings.statements()
        watching = attention.attach(recorders, for_metrics=address is not None)
        logs = structs.replace(settings.logs, enabled=settings.logs.enabled and not no_logs)
        log_capture.attach(recorders, logs, masker, watching)
        webhooks = webhook.attach(recorders, database, settings.webhook, settings.web.public_url, watching)
        sampler.attach(recorders, settings.usage)
        upkeep.attach(recorders, database, scrubber, limits)
        if address:
            await stack.enter_async_context(_listening(monitoring(recorders, webhooks, watching), settings, *address))
        await serve(recorders, f"alloclog {__version__} records into {database.name}")
    structlog.get_logger().info("stopped")


def _listening(
    application: web.Application, settings: Config, host: str, port: int
) -> contextlib.AbstractAsyncContextManager[int]:
    guard = guard_for(host, settings.web, settings.directory)
    if guard.withheld:
        structlog.get_logger().info(f"serving only health and metrics: {guard.withheld}")
    shared = Config(
        database_url=settings.database_url,
        data_dir=str(settings.directory),
        log_format=settings.log_format,
        web=settings.web,
    )
    Relay(guard, "listener.cli.serve", shared).attach(application)
    return listening(application, host, port, guard.invite)


async def check(
    *, source: Source | None = None, config: ConfigFile = None, style: Format = "table", no_logs: bool = False
) -> int:
    """
    Parameters
    ----------
    no_logs
        Don't require access to logs.
    """
    settings = load(config)
    webhook.address(settings.webhook)
    masker = Masker(b"nothing is stored", settings.mask)
    clusters = followers_of(choose(source or Source(), settings), masker)
    logs = settings.logs.enabled and not no_logs
    checks = [
        _check_database(settings),
        *(_check_cluster(each, logs=logs, usage=settings.usage.enabled) for each in clusters),
    ]
    found = await together(*checks, usual=AlloclogError)
    names = [None, *(cluster.name for cluster in clusters)]
    rows = [
        (name, finding.subject, finding.ok, masker.text(finding.detail))
        for name, findings in zip(names, found, strict=True)
        for finding in findings
    ]
    print_rows(Table(["cluster", "subject", "ok", "detail"], rows), style)
    return 0 if all(row[2] for row in rows) else 1


async def _check_database(settings: Config) -> list[Finding]:
    async with settings.database(writes=False) as database:
        try:
            return [Finding("database", True, await database.examine())]
        except UsageError:
            raise
        except AlloclogError as error:
            return [Finding("database", False, str(error))]


async def _check_cluster(cluster: Cluster, *, logs: bool, usage: bool) -> list[Finding]:
    try:
        findings = await cluster.follower.check()
        is_reached = any(finding.subject.partition("/")[0] == "logs" for finding in findings)
        if usage and is_reached and cluster.follower.meter:
            findings.append(await _check_usage(cluster.follower.meter))
    finally:
        await cluster.follower.close()
    if logs:
        return findings
    needed = [finding for finding in findings if finding.subject.partition("/")[0] != "logs"]
    return [*needed, Finding("logs", True, "not needed: their capture is turned off")]


async def _check_usage(meter: Meter) -> Finding:
    try:
        return Finding("usage", True, await meter.check())
    except OSError as error:
        return Finding("usage", True, f"optional, and not measured: {error}")
