"""Proves from etcd's history that a kind did not change, where the watch cache's history has a hole.

A restarted apiserver refuses every cursor from before its start, but lists at past versions still work until etcd
is compacted. Comparing the two ends would miss an object that came and went, so every version between is counted.
"""

import asyncio
from collections.abc import AsyncIterator

from listener.sources.kubernetes import pages
from listener.sources.kubernetes.api import Api
from listener.sources.kubernetes.problems import ClusterError, UnreadableAnswerError
from listener.streams.intake import position_of

# What a server that has just restarted may answer for a moment; None is a failed connection.
_PASSING = (None, 401, 403, 429, 503)
_STEP = 50


async def steps(api: Api, path: str, since: int, until: int) -> AsyncIterator[int]:
    """Ever later versions up to which nothing changed, so that an interruption undoes little of the proof.

    It stops short of `until` if something changed, or if that can't be told. Raises only what is worth another try.
    """
    if not 0 < since < until <= since + api.timing.bridge_revisions:
        return
    try:
        async with asyncio.timeout(api.timing.bridge):
            count = await _count_untouched(api, path, since, until)
        if count is None:
            return
        for start in range(since, until, _STEP):
            end = min(start + _STEP, until)
            async with asyncio.timeout(api.timing.bridge):
                # No single write both adds and removes an object, so a constant count means that none did either.
                for position in range(start, min(end + 1, until)):
                    if await _count_at(api, path, position) != count:
                        return
            yield end
    except (TimeoutError, UnreadableAnswerError):
        return
    except ClusterError as error:
        if error.status in _PASSING:
            raise


async def _count_untouched(api: Api, path: str, since: int, until: int) -> int | None:
    """How many objects there were at the end, unless one of them was written after the start."""
    count = 0
    async for version in pages.versions_at(api, path, until):
        if not 0 < position_of(version) <= since:
            return None
        count += 1
    return count


async def _count_at(api: Api, path: str, position: int) -> int | None:
    page = await pages.fetch(api, path, {"limit": 1, **pages.exactly(position)}, whole=False)
    return len(page.items) + page.remaining if page.version == str(position) and page.remaining is not None else None
