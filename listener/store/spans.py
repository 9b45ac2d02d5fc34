"""Withdraws coverage that a clock which was ahead has claimed for the future."""

from listener.model import times
from listener.model.checkpoint import CLOCK_TOLERANCE, CLOCK_WAS_AHEAD, is_future
from listener.model.entries import Form, Progress
from listener.model.times import SECOND, Micros
from listener.store.transactions import Connection, micros, stamp

_DAY = 86_400 * SECOND


async def withdraw_future(connection: Connection, cluster: str, piece: Progress) -> str | None:
    """Clear the way for a listener's piece, whose cursor and gap would otherwise be hidden behind a future time.

    Returns the piece's gap reason. A time counts as future only if the database's clock, this machine's and the piece
    agree, so a clock that is behind destroys nothing.
    """
    # A follower that gives this reason has made that comparison already, and its piece may have waited since.
    decided = CLOCK_WAS_AHEAD in (piece.gap_reason or "")
    if is_future(piece.until) and not decided:
        return piece.gap_reason
    query = f"""
        SELECT horizon, bool_or(from_at > {stamp("horizon")})
        FROM spans, greatest($3::bigint, CASE WHEN NOT $4 THEN {micros("clock_timestamp()")} + $5 END) AS horizon
        WHERE cluster = $1 AND stream = $2 AND to_at > {stamp("horizon")} GROUP BY horizon"""
    present = piece.until if decided else times.now()
    found = await connection.fetchrow(query, cluster, piece.stream, present + CLOCK_TOLERANCE, decided, CLOCK_TOLERANCE)
    if not found:
        return piece.gap_reason
    horizon, began_in_future = found
    future = f"cluster = $1 AND stream = $2 AND {{}} > {stamp('$3::bigint')}"
    for table, column in (("cursors", "until"), ("spans", "from_at")):
        await connection.execute(f"DELETE FROM {table} WHERE {future.format(column)}", cluster, piece.stream, horizon)

    unbroken = piece.gap_reason is None and not began_in_future
    end = piece.until if unbroken else await _last_sighting_before_the_jump(connection, cluster, horizon)
    statement = f"UPDATE spans SET to_at = greatest(from_at, {stamp('$4::bigint')}) WHERE {future.format('to_at')}"
    await connection.execute(statement, cluster, piece.stream, horizon, end if unbroken else min(end, piece.since - 1))
    if unbroken:
        return None
    # If the very first span lay in the future, an empty one marks that recording had begun, so that the gap shows.
    statement = f"""
        INSERT INTO spans (cluster, stream, from_at, to_at)
        SELECT $1, $2, began, began FROM least(
            {stamp("$3::bigint")},
            (SELECT min(least(observed_at, stored_at)) FROM revisions WHERE cluster = $1 AND live)
        ) AS began
        WHERE NOT EXISTS (SELECT FROM spans WHERE cluster = $1 AND stream = $2)"""
    await connection.execute(statement, cluster, piece.stream, piece.since - SECOND)
    return piece.gap_reason or CLOCK_WAS_AHEAD


async def _last_sighting_before_the_jump(connection: Connection, cluster: str, horizon: Micros) -> Micros:
    """A time from before the clock jumped ahead, up to which a span is still proven; 0 if none is known.

    It is when the revision was seen that precedes the first one seen in the future. That shows a jump only if the two
    are far apart: a clock that was a little ahead has given wrong times on both sides of the horizon.
    """
    query = f"""
        SELECT coalesce({micros("max(before.observed_at)")}, 0), coalesce({micros("min(ahead.earliest)")}, 0)
        FROM (
            SELECT DISTINCT ON (kind) kind, epoch, position, min(observed_at) OVER () AS earliest FROM revisions
            WHERE cluster = $1 AND live AND observed_at > {stamp("$2::bigint")} ORDER BY kind, epoch, position) ahead
        CROSS JOIN LATERAL (
            SELECT observed_at FROM revisions r
            WHERE cluster = $1 AND live AND form = {Form.FULL:d} AND r.kind = ahead.kind
                AND (r.epoch, r.position) < (ahead.epoch, ahead.position)
            ORDER BY r.epoch DESC, r.position DESC, observed_at LIMIT 1) before"""
    before, after = await connection.fetchrow(query, cluster, horizon) or (0, 0)
    return int(before) if after > horizon + _DAY else 0
