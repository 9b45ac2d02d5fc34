"""The public names and types, which programs are written against."""

import json
import re
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

from listener.model.causes import Cause
from listener.store.connection import connect
from listener.store.database import Database
from listener.store.releases import HEAD
from listener.store.schema.migrations import configuration, define_views
from listener.store.tables import METADATA
from tests.support.history import VIEWS, History
from tools.lab.citus import CitusDatabases

ROOT = Path(__file__).parents[2]
# For each public view and function: a function's arguments, and then the columns with their types.
SIGNATURES = """
    SELECT relname, '', string_agg(attname || ' ' || format_type(atttypid, NULL), ', ' ORDER BY attnum)
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = 'alloclog'::regnamespace AND attnum > 0 GROUP BY relname
    UNION ALL
    SELECT proname, pg_get_function_arguments(oid), regexp_replace(pg_get_function_result(oid), '^TABLE.(.*).$', '\\1')
    FROM pg_proc WHERE pronamespace = 'alloclog'::regnamespace ORDER BY 1"""
# Everything in both schemas, as PostgreSQL itself would write it.
DEFINITIONS = """
    WITH own AS (SELECT oid FROM pg_namespace WHERE nspname IN ('alloclog', 'alloclog_data')),
    relations AS (SELECT * FROM pg_class WHERE relnamespace IN (TABLE own) AND relname NOT LIKE 'alembic%')
    SELECT concat_ws(' ', c.oid::regclass, row_number() OVER (PARTITION BY c.oid ORDER BY attnum), attname,
        format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull, pg_get_expr(adbin, adrelid),
        col_description(c.oid, attnum))
    FROM relations c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (c.oid, attnum)
    WHERE relkind IN ('r', 'v') AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT concat_ws(' ', oid::regclass, reloptions, obj_description(oid), CASE relkind
        WHEN 'v' THEN pg_get_viewdef(oid) WHEN 'i' THEN pg_get_indexdef(oid) END) FROM relations
    UNION ALL SELECT concat(pg_get_functiondef(oid), obj_description(oid))
    FROM pg_proc WHERE pronamespace IN (TABLE own)
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relations)"""
CATALOG = """
    SELECT relname AS view, attname AS name, atttypid::regtype::text AS type, col_description(c.oid, attnum) AS comment,
        obj_description(c.oid) AS about
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = 'alloclog'::regnamespace AND attnum > 0 ORDER BY relname, attnum"""
TYPES = {"text", "timestamp with time zone", "bigint", "numeric", "boolean", "jsonb", "inet[]", "interval"}


async def test_the_migrations_end_in_exactly_today_s_schema(history, postgres):
    if isinstance(postgres, CitusDatabases):
        pytest.skip("Citus changes functions and drops the triggers")
    url = postgres.create_database()
    engine = create_async_engine("postgresql+asyncpg://", async_creator=lambda: connect(url), poolclass=NullPool)
    async with engine.begin() as connection:
        for statement in ("CREATE SCHEMA alloclog", "CREATE SCHEMA alloclog_data", "SET search_path = alloclog_data"):
            await connection.execute(text(statement))
        await connection.run_sync(METADATA.create_all)
        await connection.run_sync(define_views)
    async with Database(url, None, writes=False).session(check=False) as declared:
        migrated, wanted = [set(await each.tuples(DEFINITIONS)) for each in (history, History(declared))]
    postgres.drop_database(url)
    assert len(wanted) > 1000
    assert (migrated - wanted, wanted - migrated) == (set(), set())


async def test_released_views_and_functions_only_gain_columns_and_arguments_at_their_end(history):
    """A release adds its new ones to released.json."""
    today = {name: rest for name, *rest in await history.tuples(SIGNATURES)}
    for name, released in json.loads(Path(__file__).with_name("released.json").read_text()).items():
        for now, then in zip(today[name], released, strict=True):
            assert f"{now},".startswith(f"{then},"), name


async def test_every_view_and_column_has_a_comment_and_a_plain_type(history):
    assert [c for c in await history.rows(CATALOG) if not (c["comment"] and c["about"] and c["type"] in TYPES)] == []


async def test_every_table_can_be_replicated_logically(history):
    sql = """
        SELECT relname FROM pg_class c WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r'
            AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
    assert await history.tuples(sql) == []


async def test_the_docs_name_every_column(history):
    page = (ROOT / "docs/views.md").read_text()
    sections = {match[1]: match[2] for match in re.finditer(r"(?ms)^### `(\w+)`$(.*?)(?=^#|\Z)", page)}
    columns = [
        column for column in await history.rows(CATALOG) if column["view"] in VIEWS and column["view"] != "causes"
    ]
    assert [
        (c["view"], c["name"])
        for c in columns
        if c["name"] != "cluster" and f"`{c['name']}`" not in sections[c["view"]]
    ] == []


async def test_the_view_of_causes_has_each_cause(history):
    assert {cause for (cause,) in await history.tuples("SELECT cause FROM causes")} == set(Cause)


def test_the_migrations_have_one_head_which_the_code_expects():
    assert ScriptDirectory.from_config(configuration()).get_heads() == [HEAD]
