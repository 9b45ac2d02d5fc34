"""Real tasks on Nomad: batches that succeed or fail, and services that are stopped or purged as they run."""

import asyncio
import itertools
from functools import partial

from tools.chaos.load import FAILURE_CODES, Life, Load, persist
from tools.lab.nomad import ApiError, NomadLab

_FOREVER = "exec sleep 86400"


class NomadLoad(Load):
    pause = 3.0

    def __init__(self, lab: NomadLab, seed: int) -> None:
        super().__init__(seed)
        self._lab = lab
        self._fillers = itertools.count(1)

    async def life(self, number: int) -> Life:
        fate = self.random.choice(("succeed", "succeed", "fail", "stop", "purge"))
        if fate in ("succeed", "fail"):
            code = self.random.choice(FAILURE_CODES) if fate == "fail" else 0
            script = f"sleep {self.random.randint(0, 4)}; exit {code}"
            await persist(partial(self._lab.run, f"batch-{number}", script))
            return
        await persist(partial(self._lab.run, f"service-{number}", _FOREVER, type="service"))
        for _ in range(self.random.randint(1, 3)):
            yield
        await persist(partial(self._stop, f"service-{number}", purge=fate == "purge"))

    async def start_resident(self) -> None:
        await self._lab.run("resident", _FOREVER, type="service")

    async def touch(self) -> None:
        await persist(partial(self._lab.run, f"filler-{next(self._fillers)}", count=0))

    async def flood(self) -> None:
        """A job that comes and goes, and costs no process."""
        name = f"filler-{next(self._fillers)}"
        await persist(partial(self._lab.run, name, count=0))
        await persist(partial(self._stop, name, purge=True))

    async def finish(self) -> None:
        await super().finish()
        async with asyncio.timeout(120):
            while await self._busy():  # noqa: ASYNC110 - the witness is not to be relied on for this
                await asyncio.sleep(0.3)

    async def _busy(self) -> bool:
        evaluations, allocations = await self._lab.get("/v1/evaluations"), await self._lab.get("/v1/allocations")
        return any(each["Status"] == "pending" for each in evaluations) or any(
            each["ClientStatus"] == "pending" or (each["ClientStatus"] == "running" and each["JobID"] != "resident")
            for each in allocations
        )

    async def _stop(self, name: str, *, purge: bool) -> None:
        try:
            await self._lab.stop_job(name, purge=purge)
        except ApiError as error:
            if error.status != 404:  # An attempt that went unanswered can have worked.
                raise
