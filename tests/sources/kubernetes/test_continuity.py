"""The proof that a quiet kind did not change, on a server that answers late or never."""

import asyncio
from types import SimpleNamespace

import pytest

from listener.sources.kubernetes.follow import continuity
from listener.sources.kubernetes.follow.timing import Timing


@pytest.mark.parametrize(
    ("silent", "changed_at", "reached"),
    [(0, None, 301), (3, None, 301), (4, None, 150), (3, 170, 150), (0, 300, 250)],
)
async def test_a_proof_outlasts_a_few_timeouts_and_still_examines_every_version(
    monkeypatch, silent, changed_at, reached
):
    answered = []

    async def count_at(_api, _path, position):
        nonlocal silent
        if position == 170 and silent:
            silent -= 1
            raise TimeoutError
        answered.append(position)
        return 2 if position == changed_at else 1

    monkeypatch.setattr(continuity, "_count_untouched", lambda *_: asyncio.sleep(0, 1))
    monkeypatch.setattr(continuity, "_count_at", count_at)
    proof = continuity.unchanged_versions(SimpleNamespace(timing=Timing()), "/api/v1/nodes", 100, 301, 90)
    assert [version async for version in proof][-1] == reached
    assert answered == list(range(100, answered[-1] + 1))
    assert answered[-1] >= min(reached, 300)
