"""The servers, their load, the witnesses and the listeners, running together."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import asyncpg

from listener.streams.tasks import end
from tools.chaos import views
from tools.chaos.etcd_witness import STORE_AS_JSON, EtcdWitness
from tools.chaos.history import NOMAD_FRAMES
from tools.chaos.kubernetes_load import KubernetesLoad
from tools.chaos.listeners import Listener
from tools.chaos.nomad_load import NomadLoad
from tools.chaos.nomad_witness import NomadWitness
from tools.chaos.record import Record
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import KubernetesLab
from tools.lab.nomad import NomadLab
from tools.lab.postgres import PostgresLab

# Well beyond the minute that is promised, so that a slow recovery is measured and not cut off.
_PATIENCE_SECONDS = 180


class StuckError(Exception):
    """The run can't go on."""


@dataclass
class Stage:
    postgres: PostgresLab
    database_url: str
    nomad: NomadLab
    kubernetes: KubernetesLab
    nomad_witness: NomadWitness
    etcd_witness: EtcdWitness
    nomad_load: NomadLoad
    kubernetes_load: KubernetesLoad
    listeners: list[Listener]
    began: float = 0
    ended: float = 0
    """Every revision between these two must be accounted for."""

    @property
    def records(self) -> tuple[Record, Record]:
        return self.nomad_witness.record, self.etcd_witness.record

    async def catch_up(self) -> None:
        """Write to each busy stream, and wait until the views show that write or a later one."""
        before = await self._heads()
        await asyncio.gather(self.nomad_load.touch(), self.kubernetes_load.touch())

        async def arrived() -> bool:
            stored = await views.heads(self.database_url)
            return all(stored.get(kind, 0) > position for kind, position in before.items())

        await self.until(arrived, "the views to catch up")

    async def all_ready(self) -> None:
        for listener in self.listeners:
            await self.until(listener.is_ready, f"{listener.directory.name} to be ready")

    async def settle(self) -> None:
        """End the load, and wait until every stream is proven complete beyond the last fault."""
        healed = time.time()
        await asyncio.gather(self.nomad_load.finish(), self.kubernetes_load.finish())
        await self.catch_up()

        async def proven() -> bool:
            return min((await views.complete_until(self.database_url)).values()) >= healed

        await self.until(proven, "every stream to be proven complete")
        self.nomad_witness.conclude(await self.nomad.get("/v1/allocations"))
        self.ended = time.time()
        await self.catch_up()

    async def until(self, condition: Callable[[], Awaitable[bool]], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            for listener in self.listeners:
                if listener.process and not listener.process.running:
                    raise StuckError(f"{listener.directory.name} ended by itself:\n{listener.process.tail()}")
            with contextlib.suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                if await condition():
                    return
            await asyncio.sleep(0.4)
        raise StuckError(f"waited {_PATIENCE_SECONDS} s for {what}")

    async def _heads(self) -> dict[str, int]:
        """From the servers, since a witness may still be on its way back."""
        while True:
            with contextlib.suppress(OSError):
                revision = await self.kubernetes.revision()
                evaluations = await self.nomad.get("/v1/evaluations", per_page=1, reverse="true")
                index = evaluations[0]["ModifyIndex"] if evaluations else 0
                return {"Evaluation": index, "Pod": revision, "Event": revision}
            await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def staged(directory: Path, seed: int, listeners: int, *, padding: int = 0) -> AsyncIterator[Stage]:
    async with contextlib.AsyncExitStack() as stack:
        postgres = stack.enter_context(PostgresLab(directory / "postgres", fsync=True))
        url = postgres.create_database()
        nomad = NomadLab(directory / "nomad", event_buffer_size=NOMAD_FRAMES)
        # A restart rebuilds the history from the log since the last snapshot, whose time would be hard to know.
        nomad.agents[0].settings["server"]["raft_snapshot_threshold"] = 10**9
        (directory / "kubernetes").mkdir()
        kubernetes = KubernetesLab(directory / "kubernetes", apiserver_flags=[STORE_AS_JSON])
        async with asyncio.TaskGroup() as starting:
            starting.create_task(stack.enter_async_context(nomad))
            starting.create_task(stack.enter_async_context(kubernetes))
        kubelet = await stack.enter_async_context(Kubelet(kubernetes))
        stage = Stage(
            postgres,
            url,
            nomad,
            kubernetes,
            NomadWitness(nomad.url),
            EtcdWitness(kubernetes.etcd_url),
            NomadLoad(nomad, seed),
            KubernetesLoad(kubelet, seed, padding),
            [
                await stack.enter_async_context(Listener(directory / f"listener-{n + 1}", nomad, kubernetes, url))
                for n in range(listeners)
            ],
        )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(witness.run()) for witness in (stage.nomad_witness, stage.etcd_witness)]
            await asyncio.gather(*(listener.start() for listener in stage.listeners))
            await stage.all_ready()
            await stage.until(lambda: _recording(url), "recording to begin")
            stage.began = time.time()
            for load in (stage.nomad_load, stage.kubernetes_load):
                await load.start_resident()
                tasks.append(group.create_task(load.run()))
            await stage.catch_up()
            try:
                yield stage
            finally:
                await end(tasks)


async def _recording(url: str) -> bool:
    wanted = {("nomad", "events"), ("kubernetes", "pods"), ("kubernetes", "events"), ("kubernetes", "nodes")}
    return wanted <= (await views.complete_until(url)).keys()
