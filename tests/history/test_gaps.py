import pytest

from listener.model import times
from listener.model.checkpoint import Backlog, Lease, StreamState
from listener.model.entries import Progress
from listener.store import clusters
from listener.store.database import transaction


@pytest.mark.parametrize(("age", "reason", "gaps"), [(10, None, 0), (10, "the cursor had expired", 1), (200, None, 1)])
async def test_the_space_between_two_first_spans_is_a_gap_once_no_proof_can_be_coming(history, age, reason, gaps):
    began = times.now() - age * times.SECOND
    second = Progress("pods", "2", began + 1000, began + times.SECOND, reason)
    await history.store("kubernetes", [Progress("pods", "1", began, began), second])
    async with transaction(history.connection):
        lease = Lease("listener", {"pods": StreamState(None, False)}, Backlog(0, 0, None))
        await clusters.renew(history.connection, "test", lease, 600)
    assert await history.one("SELECT count(*) FROM gaps") == (gaps,)
    await history.store("kubernetes", [Progress("pods", "1", began, began + 2000)])
    assert await history.tuples("TABLE gaps") == []
