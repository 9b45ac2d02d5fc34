import pytest

from listener.model.entries import Progress
from listener.model.times import SECOND

BEGAN = 1_800_000_000 * SECOND
COUNTS = "SELECT (SELECT count(*) FROM coverage), (SELECT count(*) FROM gaps WHERE to_at IS NOT NULL)"


@pytest.mark.parametrize(
    ("later", "reason", "spans_and_gaps"), [(1, None, (1, 0)), (1, "the cursor had expired", (2, 1)), (6, None, (2, 1))]
)
async def test_recording_counts_from_the_later_of_two_listeners_that_start_together(
    history, later, reason, spans_and_gaps
):
    second = Progress("pods", "2", BEGAN + later * SECOND, BEGAN + 9 * SECOND, reason)
    await history.store("kubernetes", [Progress("pods", "1", BEGAN, BEGAN), second])
    assert await history.one(COUNTS) == spans_and_gaps
    await history.store("kubernetes", [Progress("pods", "1", BEGAN, BEGAN + 7 * SECOND)])
    assert await history.one(COUNTS) == (1, 0)
    assert await history.one("SELECT extract(epoch FROM to_at - from_at) FROM coverage") == (9,)
