"""A bad night on a Nomad of three clients, for the demo: a full disk, a database that goes away, and a bad version.

The three overlap, and a flaky job fails in between. The jobs learn the state of their world from files.
"""

import asyncio
from pathlib import Path
from typing import Any

from tools.lab.nomad import NomadLab, shell_job

CLIENTS = 3
SERVICE = "checkout"
BATCH_JOBS = ("invoices", "search-index", "thumbnails", "mailer")
_SECOND = 10**9
_WORK = """
echo "starting batch $NOMAD_SHORT_ALLOC_ID"; sleep 1
if [ -e "$WORLD/disk-full-$NODE" ]; then
    echo "OSError: [Errno 28] No space left on device: '/scratch/$NOMAD_SHORT_ALLOC_ID.tmp'" >&2
elif [ -e "$WORLD/database-down" ]; then
    echo "$(date -u +%FT%TZ) ERROR could not connect to db-2:5432: timed out"
else
    exit 0
fi
echo "closing 4 workers"; exit 1"""
_FLAKY = """
sleep 1
if [ -e "$WORLD/smtp-busy-$NODE" ]; then
    echo '{"level":"error","msg":"cannot send","err":"451 try again later"}'; exit 1
fi"""
_SERVE = """
if [ "$WORKERS" -gt 0 ] 2>/dev/null; then exec sleep 600; fi
printf '%s\\n' 'Traceback (most recent call last):' '  File "/app/settings.py", line 12, in <module>' \\
    "ValueError: invalid literal for int() with base 10: '$WORKERS'" >&2
exit 1"""
_ROUNDS = (
    ("smtp-busy-lab-1",),
    ("disk-full-lab-2",),
    ("disk-full-lab-2", "database-down", "smtp-busy-lab-3"),
    ("disk-full-lab-2", "smtp-busy-lab-2"),
)
FAILURES = 3 + 9 + 6 + 1
"""Of the flaky job, the full disk, the database and the bad version."""


async def play(nomad: NomadLab) -> None:
    world = nomad.directory / "world"
    world.mkdir()
    await nomad.submit(_service("4"))
    for name in BATCH_JOBS:
        await nomad.submit(_batch(name, world))
    await _until_deployments(nomad, "successful")
    for troubles in _ROUNDS:
        for trouble in troubles:
            (world / trouble).touch()
        if "database-down" in troubles:
            await nomad.submit(_service("many"))
        await asyncio.gather(*(_dispatch(nomad, name) for name in BATCH_JOBS))
        for trouble in troubles:
            (world / trouble).unlink()
    await _until_deployments(nomad, "successful", "failed", "successful")


def _batch(name: str, world: Path) -> dict[str, Any]:
    environment = {"WORLD": str(world), "NODE": "${node.unique.name}"}
    job = shell_job(name, _FLAKY if name == "mailer" else _WORK, count=CLIENTS, env=environment, meta={"team": "shop"})
    return job | {"ParameterizedJob": {}, "Constraints": [{"Operand": "distinct_hosts"}]}


def _service(workers: str) -> dict[str, Any]:
    job = shell_job(SERVICE, _SERVE, type="service", env={"WORKERS": workers})
    job["TaskGroups"][0]["Update"] = {
        "MaxParallel": 1,
        "Canary": 1,
        "AutoRevert": True,
        "AutoPromote": True,
        "HealthCheck": "task_states",
        # The bad version must crash within this time, also on a busy machine, or it would pass for healthy.
        "MinHealthyTime": 5 * _SECOND,
        "HealthyDeadline": 90 * _SECOND,
        "ProgressDeadline": 0,
    }
    return job


async def _dispatch(nomad: NomadLab, name: str) -> None:
    child = (await nomad.put(f"/v1/job/{name}/dispatch", {}))["DispatchedJobID"]
    async with asyncio.timeout(120):
        while True:
            if (
                sum(stub["ClientStatus"] in ("complete", "failed") for stub in await nomad.allocations(child))
                == CLIENTS
            ):
                return
            await asyncio.sleep(0.2)


async def _until_deployments(nomad: NomadLab, *statuses: str) -> None:
    async with asyncio.timeout(120):
        while True:
            found = sorted(await nomad.get(f"/v1/job/{SERVICE}/deployments"), key=lambda each: each["CreateIndex"])
            if tuple(each["Status"] for each in found) == statuses:
                return
            await asyncio.sleep(0.2)
