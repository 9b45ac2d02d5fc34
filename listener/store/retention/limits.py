"""What each cluster's listeners ask to be kept. It stays on record after they have stopped."""

from listener.model.retention import Limits, most_generous
from listener.store.transactions import Connection


async def state_limits(connection: Connection, cluster: str, listener: str, limits: Limits) -> None:
    """Record a listener's limits. Those of a listener that has been gone for a day, and so was replaced, lapse."""
    await connection.execute(
        "DELETE FROM retention WHERE cluster = $1 AND (listener = $2 OR stated_at < now() - interval '1 day')",
        cluster,
        listener,
    )
    statement = """
        INSERT INTO retention (cluster, listener, history, logs, max_size, excerpts, stated_at)
        VALUES ($1, $2, $3, $4, $5, $6, now())"""
    await connection.execute(statement, cluster, listener, *limits)


async def in_force(connection: Connection, own: Limits) -> dict[str, Limits]:
    """For each cluster, the limits by which a process whose settings are `own` may prune it."""
    query = """
        SELECT cluster, listener IS NOT NULL, history, logs, max_size, excerpts,
            EXISTS (SELECT FROM cursors WHERE cluster = c.cluster)
        FROM clusters c LEFT JOIN retention USING (cluster)"""
    rows = await connection.fetch(query)
    everyone = [Limits(*row[2:6]) for row in rows if row[1]]
    wishes: dict[str, list[Limits]] = {}
    for cluster, is_stated, *limits, was_followed in rows:
        if is_stated:
            wishes.setdefault(cluster, []).append(Limits(*limits))
        else:
            # An earlier release's listener stated nothing, so all is kept until it returns. An import belongs to all.
            wishes[cluster] = [Limits()] if was_followed else everyone
    return {cluster: most_generous([own, *found]) for cluster, found in wishes.items()}
