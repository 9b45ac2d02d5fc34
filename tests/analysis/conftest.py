import asyncio

import pytest

from listener.model.entries import LogTail
from tests.support.command import Alloclog
from tests.support.history import open_history, recording

CLUSTERS = {
    "nomad": "nomad/failures-1.11",
    "docker": "nomad/docker-1.11",
    "kubernetes": "kubernetes/failures-1.34",
    "kubelet": "kubernetes/kubelet-1.34",
}


async def _fill(url):
    async with open_history(url) as history:
        for cluster, name in CLUSTERS.items():
            await history.store(name.partition("/")[0], recording(name), cluster=cluster)
        sql = (
            "SELECT run_id, allocation_id, task, exit_code FROM failures WHERE cluster = 'nomad' AND job = 'crash-loop'"
        )
        tails = [
            LogTail(run_id, stream, allocation_id, task, 1_798_198_460_000_000, text)
            for run_id, allocation_id, task, code in await history.tuples(sql)
            for stream, text in (("stdout", "connecting\n"), ("stderr", f"retrying\nfatal: shard {code} is locked\n"))
        ]
        await history.store("nomad", tails, cluster="nomad")


@pytest.fixture(scope="package")
def recorded_url(postgres):
    url = postgres.create_database(migrated=True)
    asyncio.run(_fill(url))
    yield url
    postgres.drop_database(url)


@pytest.fixture
async def recorded(recorded_url):
    """The failure recordings, which no test may add to."""
    async with open_history(recorded_url) as history:
        yield history


@pytest.fixture
def command(recorded_url, tmp_path):
    return Alloclog(tmp_path / "data", recorded_url)
