"""A listener whose clock is far ahead, before a real Nomad."""

import pytest

from listener.model import times
from tests.service.support import Run, begun, gap, stored
from tests.support.labs import shared
from tests.support.waiting import until
from tools.lab.nomad import NomadLab

pytestmark = pytest.mark.slow_after_first

# A probe is what dates a span by the listener's clock, so the patch makes them frequent.
AHEAD = """
import functools, time
from listener.sources.nomad.follow import follower
real = time.time_ns
time.time_ns = lambda: real() + 500 * 86400 * 10**9
follower.Timing = functools.partial(follower.Timing, probe=0.2)
"""
# Without the header, the listener stores times in the future, as release 0.2.0 did in any case.
NO_DATE = "from listener.streams.coverage import ClusterClock; ClusterClock.observe = lambda *_: None\n"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), client=False, event_buffer_size=10))


@pytest.mark.parametrize("patch", [AHEAD, AHEAD + NO_DATE], ids=["corrected at once", "repaired later"])
async def test_a_clock_that_was_once_ahead_hides_no_later_gap(alloclog, lab, tmp_path, patch):
    (tmp_path / "sitecustomize.py").write_text(patch)
    for name, env in (("right", {}), ("ahead", {"PYTHONPATH": str(tmp_path)})):
        async with Run(alloclog, "--nomad", lab.url, env=env) as run:
            await begun(alloclog, run)
            await lab.run(job := f"{name}-{len(patch)}", count=0)
            await stored(alloclog, [job])
            if env:
                moment = times.to_datetime(times.now())
                await until(lambda at=moment: alloclog.rows("SELECT FROM coverage WHERE to_at > $1", at))
            await run.stop()
    assert len(await alloclog.rows("SELECT FROM coverage WHERE to_at > now()")) == (NO_DATE in patch)
    missed = times.to_datetime(times.now())
    for number in range(10):
        await lab.run(f"missed-{number}", count=0)
        await lab.stop_job(f"missed-{number}", purge=True)
    async with Run(alloclog, "--nomad", lab.url) as run:
        assert "buffer" in await gap(alloclog)
        await run.stop()
        assert "lost what had been stored" not in run.log
    assert (
        await alloclog.rows("SELECT * FROM coverage WHERE to_at > now() OR $1 BETWEEN from_at AND to_at", missed) == []
    )
    assert len(await alloclog.rows("SELECT FROM gaps WHERE $1 BETWEEN from_at AND to_at", missed)) == 1
