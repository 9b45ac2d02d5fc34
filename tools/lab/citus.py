"""Throw-away databases on a Citus cluster that somebody else has started."""

from listener.store.database import Database
from listener.store.schema.citus import distribute
from tools.lab.databases import Databases


class CitusDatabases(Databases):
    """Each database gets the workers of the one in `admin_url`. A migrated one is distributed."""

    def _create_empty(self, name: str) -> None:
        super()._create_empty(name)
        (host, port), *workers = self.execute("SELECT nodename, nodeport FROM pg_dist_node ORDER BY groupid")
        for worker in self._workers():
            worker.execute("CREATE EXTENSION citus", database=name)
        self.execute(
            "CREATE EXTENSION citus",
            f"SELECT citus_set_coordinator_host('{host}', {port})",
            *(f"SELECT citus_add_node('{host}', {port})" for host, port in workers),
            # Citus copies a role to the workers when a database first needs it, which only a superuser may cause.
            *(f"CREATE SCHEMA {schema} AUTHORIZATION {name}" for schema in ("alloclog", "alloclog_data")),
            database=name,
        )

    async def _fill(self, database: Database) -> None:
        async with database.session() as connection:
            await connection.execute("SET citus.shard_count = 4")  # Of the usual 32, which are slow to copy.
            await distribute(connection)

    def _on_each_node(self, *statements: str) -> None:
        for node in (self, *self._workers()):
            node.execute(*statements)

    def _workers(self) -> list[Databases]:
        places = self.execute("SELECT * FROM citus_get_active_worker_nodes()")
        login = self._parts.netloc.rpartition("@")[0]
        return [Databases(self._parts._replace(netloc=f"{login}@{host}:{port}").geturl()) for host, port in places]


def databases_at(admin_url: str) -> Databases:
    plain = Databases(admin_url)
    return CitusDatabases(admin_url) if plain.execute("SELECT FROM pg_extension WHERE extname = 'citus'") else plain
