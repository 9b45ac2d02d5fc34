"""How each cluster's recording stands."""

from datetime import datetime
from itertools import groupby
from typing import Literal

from msgspec import Struct

from listener.analysis.snapshot import Snapshot

MAX_LAG_SECONDS = 60

Status = Literal["connected", "behind", "interrupted", "retired", "imported"]


class Stream(Struct):
    """A row of the view `streams`. A cluster that no listener has followed here has one, whose `stream` is null."""

    cluster: str
    scheduler: str
    stream: str | None
    connected: bool | None
    optional: bool
    lag_seconds: float | None
    complete_until: datetime | None
    gaps: int
    rejects: int
    problem: str | None


class Health(Struct):
    cluster: str
    scheduler: str
    status: Status
    problem: str | None
    """Why it is behind or interrupted."""
    covered_from: datetime | None
    complete_until: datetime | None
    """Both are null if no stretch of time was ever proven complete."""
    lag_seconds: float | None
    gaps: int
    rejects: int
    streams: list[Stream]


def trouble(problem: str | None, lag_seconds: float | None) -> str | None:
    """What makes a stream unhealthy."""
    return problem or (f"{lag_seconds} s behind" if (lag_seconds or 0) > MAX_LAG_SECONDS else None)


async def streams(views: Snapshot) -> list[Stream]:
    return await views.all(Stream, "streams ORDER BY cluster, stream")


async def clusters(views: Snapshot) -> list[Health]:
    # A cluster that was retired, or restored from an export, has no streams, but keeps its coverage and its gaps.
    sql = "SELECT cluster, min(from_at) AS first, max(to_at) AS last FROM coverage GROUP BY 1"
    covered = {row["cluster"]: (row["first"], row["last"]) for row in await views.rows(sql)}
    sql = "SELECT cluster, count(*), min(from_at) FILTER (WHERE to_at IS NULL) AS open_since FROM gaps GROUP BY 1"
    gaps = {row["cluster"]: (row["count"], row["open_since"]) for row in await views.rows(sql)}
    found = []
    for name, rows in groupby(await streams(views), key=lambda stream: stream.cluster):
        own = list(rows)
        needed = [stream for stream in own if stream.stream and not stream.optional]
        (first, last), (count, open_since) = covered.get(name, (None, None)), gaps.get(name, (0, None))
        lag = max((stream.lag_seconds for stream in needed if stream.lag_seconds is not None), default=None)
        problem = next((stream.problem for stream in needed if stream.problem), None)
        if open_since and not needed:
            problem, last = "it was imported from an export, and no listener has continued it", open_since
        status: Status
        if problem:
            status = "interrupted"
        elif needed:
            status = "behind" if (problem := trouble(None, lag)) else "connected"
        else:
            status = "retired" if last else "imported"
        last = min(filter(None, (stream.complete_until for stream in needed)), default=last)
        followed = [stream for stream in own if stream.stream]
        found.append(Health(name, own[0].scheduler, status, problem, first, last, lag, count, own[0].rejects, followed))
    return found
