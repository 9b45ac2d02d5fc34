"""Follows one Mesos cluster through its faults."""

import asyncio
import itertools
import time
from collections.abc import Collection

from yarl import URL

from listener.sources.mesos.follow import logs
from listener.sources.mesos.follow.api import Api, MesosError, Timing, shown
from listener.sources.mesos.follow.credentials import Credentials
from listener.sources.mesos.follow.session import STREAM, Session, subscribe
from listener.sources.mesos.intake import MesosIntake
from listener.sources.mesos.settings import MesosSettings
from listener.streams.decoding import storable
from listener.streams.feed import Feed, FetchedLog, Finding, LogRequest
from listener.streams.masks import Masker
from listener.streams.tasks import Backoff


async def check_address(api: Api, master: URL) -> Finding:
    """Only the leader takes a subscription, so this tries the redirect and the login too."""
    try:
        async with api.open(master, {"type": "SUBSCRIBE"}) as response:
            role = "is the leader" if response.url == master else f"leads to {shown(response.url)}"
    except MesosError as error:
        return Finding("address", False, str(error))
    return Finding("address", True, f"{shown(master)} {role}")


async def check_access(api: Api, master: URL, intake: MesosIntake, frameworks: Collection[str]) -> list[Finding]:
    try:
        async with subscribe(api, master) as subscription:
            intake.event(subscription.subscribed)
    except MesosError as error:
        return [Finding("stream", False, str(error))]
    leader, tasks = subscription.leader, intake.known_tasks.unended()
    seen = f"agents: {len(intake.agents)}, frameworks: {len(intake.frameworks)}, tasks: {len(tasks)}"
    findings = [Finding("stream", True, f"{shown(leader)} shows {seen}; its ACLs may hide more")]
    if missing := sorted(set(frameworks).difference(intake.frameworks.values())):
        findings.append(Finding("namespaces", False, f"no framework named {missing[0]!r} is registered and visible"))
    running = next((task for task in tasks if task.state == "TASK_RUNNING"), None)
    if running is None:
        return [*findings, Finding("logs", True, "not tried: no task is running")]
    try:
        found = await logs.tails(api, intake, leader.scheme, running.id, 1)
    except MesosError as error:
        return [*findings, Finding("logs", False, str(error))]
    task = storable(running.key.task)
    return [
        *findings,
        Finding("logs", True, f"allowed, tried on {task}" if found else f"not refused, but {task} has none"),
    ]


class MesosFollower:
    meter = None

    def __init__(self, settings: MesosSettings, masker: Masker, timing: Timing | None = None) -> None:
        self._credentials = Credentials(settings)
        self._frameworks = frozenset() if "*" in settings.namespaces else frozenset(settings.namespaces)
        self._masker = masker
        self._timing = timing or Timing()
        self._intake = self._new_intake()
        self._scheme = self._credentials.masters[0].scheme

    async def follow(self, feed: Feed) -> None:
        self._intake = self._new_intake()
        backoff = Backoff(self._timing.backoff / 25, self._timing.backoff)
        masters, interruption = self._credentials.masters, "no listener was subscribed"
        for master in itertools.cycle(masters):
            began, session = time.monotonic(), None
            try:
                async with self._api() as api, subscribe(api, master) as subscription:
                    self._scheme = master.scheme
                    session = Session(api, subscription, feed, self._intake)
                    await session.run(interruption)
            except MesosError as error:
                feed.report(STREAM, str(error))
                interruption = str(error) if session else interruption
            if time.monotonic() - began > self._timing.backoff:
                backoff.reset()
            if master is masters[-1]:
                await asyncio.sleep(backoff.pause())

    async def check(self) -> list[Finding]:
        masters = self._credentials.masters
        try:
            async with self._api() as api:
                findings = [await check_address(api, master) for master in masters]
                if working := [master for master, finding in zip(masters, findings, strict=True) if finding.ok]:
                    findings += await check_access(api, working[0], self._new_intake(), self._frameworks)
        except MesosError as error:
            return [Finding("credentials", False, str(error))]
        return findings

    async def fetch_logs(self, request: LogRequest) -> FetchedLog:
        async with self._api() as api:
            return await logs.fetch_logs(api, self._intake, self._scheme, request)

    async def close(self) -> None:
        """Every call releases its own connections."""

    def _api(self) -> Api:
        return Api(self._credentials, self._timing)

    def _new_intake(self) -> MesosIntake:
        return MesosIntake(self._masker, live=True, frameworks=self._frameworks)
