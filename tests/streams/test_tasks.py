import asyncio
import contextlib

import pytest

from listener.streams import tasks
from listener.streams.tasks import end, first, together


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def fail(error, after=0):
    await turns(after)
    raise error


async def fail_when_cancelled(error):
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        raise error from None


@pytest.mark.parametrize("moment", range(12))
@pytest.mark.parametrize("combine", [first, lambda *works: together(*works, usual=OSError)], ids=["first", "together"])
async def test_one_cancellation_stops_a_retry_loop_whenever_it_comes(combine, moment):
    async def retry():
        for _ in range(50):
            with contextlib.suppress(OSError):
                await combine(fail(OSError(), after=2), asyncio.Event().wait())

    task = asyncio.create_task(retry())
    await turns(moment)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_results_keep_their_order():
    assert await together(asyncio.sleep(0.01, "slow"), asyncio.sleep(0, "quick"), usual=OSError) == ["slow", "quick"]


async def test_the_failure_that_came_first_is_raised():
    with pytest.raises(OSError, match="cause"):
        await together(fail_when_cancelled(OSError("effect")), fail(OSError("cause")), usual=OSError)


async def test_a_usual_failure_hides_no_other():
    with pytest.raises(KeyError):
        await together(fail(OSError()), fail_when_cancelled(KeyError()), usual=OSError)


async def test_a_task_whose_clean_up_hides_the_cancellation_is_cancelled_again(monkeypatch):
    async def retry():
        with contextlib.suppress(OSError):
            await fail_when_cancelled(OSError())
        await asyncio.Event().wait()

    monkeypatch.setattr(tasks, "_INSIST_SECONDS", 0.01)
    task = asyncio.create_task(retry())
    await turns(1)
    await end([task])
    assert task.cancelled()
