"""The public names and types, which programs are written against."""

import re
from pathlib import Path

from alembic.script import ScriptDirectory

from listener.model.words import Cause
from listener.store.database import HEAD
from listener.store.schema.migrations import configuration

COLUMNS = {
    "allocations": """id scheduler name namespace job job_kind job_instance_id job_version_id task_group node node_id
        addresses state cause blame message exit_code restarts queued_at placed_at started_at finished_at end_inferred
        previous_id previous_reason preempted_by labels document""",
    "job_instances": """id namespace job job_kind name scheduled_for submitted_at started_at finished_at state cause
        waited_for allocations labels deciding_allocation_id""",
    "task_runs": "id allocation_id task attempt role image started_at finished_at exit_code signal cause message state",
    "transitions": "allocation_id task at from_state to_state step",
    "events": "at namespace job allocation_id task node type message count job_instance_id object_kind object_name",
    "failures": """id kind at resolved_at namespace job job_instance_id allocation_id run_id task node cause blame
        exit_code message""",
    "job_versions": "id namespace job job_instance_id version valid_from document",
    "nodes": "node_id node valid_from valid_to ready schedulable conditions labels taints",
    "nomad_allocations": """id name namespace job_id eval_id node_id node_name task_group client_status
        client_description desired_status create_index modify_index alloc_modify_index create_time modify_time
        previous_allocation allocated_resources resources shared_resources task_resources task_states metrics
        network_status reschedule_tracker desired_description""",
    "logs": "run_id stream allocation_id task captured_at text",
    "revisions": "kind id version observed_at epoch position form origin",
    "coverage": "stream from_at to_at",
    "gaps": "stream from_at to_at reason",
    "rejects": "at error payload",
}
CATALOG = """
    SELECT relname AS view, attname AS name, atttypid::regtype::text AS type, col_description(c.oid, attnum) AS comment,
        obj_description(c.oid) AS about
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relnamespace = 'alloclog'::regnamespace AND attnum > 0 ORDER BY relname, attnum"""
TYPES = {"text", "timestamp with time zone", "bigint", "numeric", "boolean", "jsonb", "inet[]", "interval"}


async def test_views_keep_their_columns_in_order_and_only_gain_more(history):
    columns = await history.rows(CATALOG)
    for view, names in COLUMNS.items():
        wanted = ["cluster", *names.split()]
        assert [column["name"] for column in columns if column["view"] == view][: len(wanted)] == wanted


async def test_every_view_and_column_has_a_comment_and_a_plain_type(history):
    assert [c for c in await history.rows(CATALOG) if not (c["comment"] and c["about"] and c["type"] in TYPES)] == []


async def test_every_table_can_be_replicated_logically(history):
    sql = """
        SELECT relname FROM pg_class c WHERE relnamespace = 'alloclog_data'::regnamespace AND relkind = 'r'
            AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
    assert await history.tuples(sql) == []


async def test_the_docs_name_every_column(history):
    page = (Path(__file__).parents[2] / "docs/views.md").read_text()
    sections = {match[1]: match[2] for match in re.finditer(r"(?ms)^### `(\w+)`$(.*?)(?=^#|\Z)", page)}
    columns = [column for column in await history.rows(CATALOG) if column["view"] in COLUMNS]
    assert [
        (c["view"], c["name"])
        for c in columns
        if c["name"] != "cluster" and f"`{c['name']}`" not in sections[c["view"]]
    ] == []


async def test_the_view_of_causes_has_each_cause(history):
    assert {cause for (cause,) in await history.tuples("SELECT cause FROM causes")} == set(Cause)


def test_the_migrations_have_one_head_which_the_code_expects():
    assert ScriptDirectory.from_config(configuration()).get_heads() == [HEAD]
