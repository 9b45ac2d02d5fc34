"""Proves from etcd's history that a kind did not change, where the watch cache's history has a hole.

A restarted apiserver refuses every cursor from before its start, but lists at past versions still work until etcd
is compacted. Comparing the two ends would miss an object that came and went, so every version between is counted.
"""

import asyncio

from listener.sources.kubernetes import pages
from listener.sources.kubernetes.api import Api
from listener.sources.kubernetes.problems import ClusterError, UnreadableAnswerError
from listener.streams.intake import position_of

# What a server that has just restarted may answer for a moment; None is a failed connection.
_PASSING = (None, 401, 403, 429, 503)


async def unchanged(api: Api, path: str, since: int, until: int) -> bool:
    """False if it changed, or if that can't be told. Raises only what is worth another try."""
    if not 0 < since < until <= since + api.timing.bridge_revisions:
        return False
    try:
        async with asyncio.timeout(api.timing.bridge):
            return await _compare(api, path, since, until)
    except (TimeoutError, UnreadableAnswerError):
        return False
    except ClusterError as error:
        if error.status in _PASSING:
            raise
        return False


async def _compare(api: Api, path: str, since: int, until: int) -> bool:
    count = 0
    async for version in pages.versions_at(api, path, until):
        if not 0 < position_of(version) <= since:
            return False
        count += 1
    # No single write both adds and removes an object, so a constant count means that none did either.
    for position in range(since, until):
        page = await pages.fetch(api, path, {"limit": 1, **pages.exactly(position)}, whole=False)
        if page.version != str(position) or page.remaining != count - len(page.items):
            return False
    return True
