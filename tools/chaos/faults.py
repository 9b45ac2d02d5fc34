"""Carries out an episode's faults, and notes when each began and ended."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator

from tools.chaos.history import NOMAD_FRAMES
from tools.chaos.load import persist
from tools.chaos.plan import DATABASE, ETCD, LISTENER, Action, Episode, Fault
from tools.chaos.record import KUBERNETES, NOMAD
from tools.chaos.stage import Stage
from tools.lab import kubernetes
from tools.lab.proxy import Failure

_FAILING_SHARE = 0.15


class Injector:
    def __init__(self, stage: Stage, episode: Episode) -> None:
        self._stage = stage
        self._episode = episode
        self._listener = stage.listeners[episode.victim]
        self._busy: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self) -> None:
        """Returns once the listeners have recovered."""
        async with asyncio.TaskGroup() as group:
            for fault in self._episode.faults:
                await asyncio.sleep(fault.delay)
                injecting = group.create_task(self._inject(fault))
                if fault.outruns:  # So that the next fault meets the listener as it repairs the gap.
                    await injecting
        await self._stage.catch_up()
        self._episode.recovered = time.time()
        if len(self._stage.listeners) > 1:
            await self._stage.all_ready()

    async def _inject(self, fault: Fault) -> None:
        process = KUBERNETES if fault.target == ETCD else fault.target
        async with self._busy[process if fault.action is Action.KILL else f"proxy to {process}"]:
            fault.start = time.time()
            async with self._killed(fault.target) if fault.action is Action.KILL else self._disconnected(fault):
                await asyncio.sleep(fault.seconds)
                await asyncio.gather(*map(self._outrun, fault.outruns))
            fault.end = time.time()

    @contextlib.asynccontextmanager
    async def _killed(self, target: str) -> AsyncIterator[None]:
        stage = self._stage
        if target == LISTENER:
            self._listener.kill()
            yield
            await self._listener.start()
        elif target == DATABASE:
            await asyncio.to_thread(stage.postgres.kill)
            yield
            await asyncio.to_thread(stage.postgres.start)
        elif target == NOMAD:
            stage.nomad.kill()
            yield
            await stage.nomad.start()
        else:
            stage.kubernetes.kill(kubernetes.ETCD if target == ETCD else kubernetes.APISERVER)
            yield
            await stage.kubernetes.start()
            if target != ETCD:
                self._episode.restarts.append(time.time())

    @contextlib.asynccontextmanager
    async def _disconnected(self, fault: Fault) -> AsyncIterator[None]:
        proxy = self._listener.proxies[fault.target]
        if fault.action is Action.FAIL:
            requests = self._listener.http_proxies[fault.target]
            requests.fail = lambda _: _strike(fault)
            await proxy.cut()  # A listener that is only watching makes hardly any requests.
            yield
            requests.fail = lambda _: None
            return
        if fault.action is Action.CUT:
            await proxy.close()
            yield
            await proxy.open()
            return
        proxy.freeze(new_too=fault.action is Action.FREEZE)
        yield
        if fault.action is Action.STRAND:
            await self._stage.catch_up()
        proxy.thaw()

    async def _outrun(self, cluster: str) -> None:
        """Make work come and go, then make the server forget it, which would otherwise take minutes."""
        stage = self._stage
        if cluster == NOMAD:
            frames = stage.nomad_witness.record.frames
            enough = len(frames) + NOMAD_FRAMES
            await persist(stage.nomad.collect_garbage)
            while len(frames) <= enough:
                await stage.nomad_load.flood()
            return
        await stage.kubernetes_load.add_node()
        for _ in range(4):
            await stage.kubernetes_load.pulse()
        # The watch cache grows to hold 75 s of any load. Only a restart empties it.
        async with self._killed(KUBERNETES):
            revision = await stage.kubernetes.revision()
            while stage.etcd_witness.revision < revision:  # noqa: ASYNC110 - a moment, once in many faults
                await asyncio.sleep(0.05)
            await stage.kubernetes.compact()
            self._episode.compactions.append(time.time())


def _strike(fault: Fault) -> Failure | None:
    if random.random() >= _FAILING_SHARE:
        return None
    fault.struck += 1
    return fault.failure
