import asyncio

from listener.store import clusters
from listener.store.connection import connect
from listener.store.database import Database
from listener.store.transactions import transaction
from tests.support.waiting import until


async def test_a_writer_that_falls_silent_inside_a_statement_loses_its_locks_and_a_reader_nothing(
    database_url, monkeypatch
):
    monkeypatch.setattr(clusters, "_STALLED_SECONDS", 0.5)
    async with Database(database_url, None, writes=True).session() as successor:
        locker, updater, reader = [await connect(database_url) for _ in range(3)]
        for connection in (reader, updater, locker):
            await connection.execute("BEGIN; SET LOCAL search_path = alloclog_data")
        await clusters.register(updater, "other", "nomad")
        await clusters.lock(locker, "lab", "nomad")
        # Parsed and never bound: the server calls this active, so its limit on idle transactions doesn't apply.
        for connection in (reader, updater, locker):
            await connection.prepare("SELECT $1::int")
        stalled = """SELECT count(*) = 3 FROM pg_stat_activity
            WHERE datname = current_database() AND state_change < now() - interval '0.5 s'"""
        await until(lambda: successor.fetchval(stalled))

        async with asyncio.timeout(60), transaction(successor):
            await clusters.lock(successor, "lab", "nomad")
            await clusters.register(successor, "other", "nomad")
        assert await reader.fetchval("SELECT 1") == 1
        for connection in (reader, updater, locker):
            connection.terminate()
