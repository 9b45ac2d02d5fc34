"""Throw-away databases on a PostgreSQL server, or on all nodes of a Citus cluster."""

import asyncio
import secrets
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import asyncpg

from listener.store.connection import connect
from listener.store.database import Database

T = TypeVar("T")


class Databases:
    """`admin_url` is a superuser's. The methods block, and may be called from inside an event loop."""

    def __init__(self, admin_url: str) -> None:
        self.admin_url = admin_url
        self._parts = urlsplit(admin_url)
        self.port = self._parts.port or 5432
        self._created: set[str] = set()
        self._template: str | None = None

    def create_database(self, *, migrated: bool = False) -> str:
        """The URL of a fresh database, for an owner who is no superuser. `migrated` copies a finished schema."""
        if migrated and not self._template:
            self._template = self._create_template()
        name, password = f"lab_{secrets.token_hex(6)}", secrets.token_hex(12)
        self.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        self._created.add(name)
        if migrated:
            self._on_each_node(f"CREATE DATABASE {name} OWNER {name} TEMPLATE {self._template}")
            self.execute(f"REASSIGN OWNED BY {self._template} TO {name}", database=name)
        else:
            self._create_empty(name)
        return self._url(name, f"{name}:{password}")

    def drop_database(self, url: str) -> None:
        self._drop(_name(url))

    def drop_databases(self) -> None:
        """All that this object created."""
        for name in list(self._created):
            self._drop(name)

    def execute(self, *statements: str, database: str | None = None) -> list[asyncpg.Record]:
        """Run statements as the superuser, each in its own transaction. Returns the last one's rows."""

        async def run() -> list[asyncpg.Record]:
            connection = await connect(self._url(database) if database else self.admin_url)
            try:
                return [await connection.fetch(statement) for statement in statements][-1]
            finally:
                await connection.close()

        return _wait(run())

    def _create_empty(self, name: str) -> None:
        self._on_each_node(f"CREATE DATABASE {name} OWNER {name} TEMPLATE template0 ENCODING 'UTF8'")

    def _create_template(self) -> str:
        url = self.create_database()
        name = _name(url)
        _wait(self._fill(Database(url, Path(), writes=True)))
        # REASSIGN OWNED in a copy would give the template itself away too.
        self._on_each_node(
            f"ALTER DATABASE {name} OWNER TO CURRENT_USER",
            f"ALTER DATABASE {name} ALLOW_CONNECTIONS false",
            f"SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = '{name}'",
        )
        return name

    async def _fill(self, database: Database) -> None:
        await (await database.connect()).close()

    def _drop(self, name: str) -> None:
        self._on_each_node(f"DROP DATABASE {name} WITH (FORCE)")
        self.execute(f"DROP ROLE {name}")
        self._created.discard(name)

    def _on_each_node(self, *statements: str) -> None:
        self.execute(*statements)

    def _url(self, database: str, login: str | None = None) -> str:
        parts = self._parts
        place = f"{login}@{parts.netloc.rpartition('@')[2]}" if login else parts.netloc
        return parts._replace(netloc=place, path=f"/{database}").geturl()


def _name(url: str) -> str:
    return urlsplit(url).path.removeprefix("/")


def _wait(work: Coroutine[Any, Any, T]) -> T:
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()
