"""Today's tables, in the private schema alloclog_data. The views and functions on them are in migrations/schema/.

The migrations create them, and a test holds the two to each other. Every key includes the cluster, so that Citus can
distribute by it. The id comes first in a key, because people look things up by id alone. Columns of fixed width come
first in a table, which saves padding. The column `rules` says which version of the rules made the row:
`RULES_VERSION`, to which a derived row adds its cluster's `rule_changes`.
"""

from typing import Any, Literal

from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    Interval,
    LargeBinary,
    MetaData,
    Numeric,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    Text,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, INET, JSONB
from sqlalchemy.schema import SchemaItem

METADATA = MetaData()
TABLES = METADATA.tables
NAME = Text(collation="C")
"""Names and ids compare by their bytes."""
TIME = DateTime(timezone=True)

Ending = Literal["with its allocation", "with its object", "by age", "by trigger", "with its cluster", "never"]
"""How retention ends a table's rows. An object's rows go with the revision or the dossier that they were made from."""

# Each revision replaces a row of such a table. By default, a fifth of a table may be dead before vacuum frees it.
_VACUUM_OFTEN = {"autovacuum_vacuum_scale_factor": 0.03}


def _table(
    name: str,
    *items: SchemaItem,
    ends: Ending = "with its allocation",
    with_allocation: str | None = None,
    **options: Any,
) -> None:
    """`with_allocation` is the column that names the allocation with which a row goes."""
    assert (ends == "with its allocation") == bool(with_allocation), f"say how the rows of {name} end"
    Table(name, METADATA, *items, info={"ends": ends, "with_allocation": with_allocation}, **options)


def _required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=text(default) if default else None, autoincrement=False)


def _by_label(name: str) -> Index:
    """New entries wait in a list, and the write that fills it moves them all. A short list keeps that pause short."""
    return Index(name, "labels", postgresql_using="gin", postgresql_with={"gin_pending_list_limit": 512})


def _columns(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


# Primary data: exported, and never rebuilt.

_table(
    "clusters",
    _required("cluster", NAME),
    _required("scheduler", Text),
    _required("epoch", Integer, "0"),
    _required("lineage", Integer, "0"),
    _required("marks", ARRAY(Text), "'{}'"),
    _required("mask_keys", ARRAY(Text), "'{}'"),
    _required("rules", SmallInteger, "2"),
    # The listener that has just claimed the name. The claim counts as its lease until it has a real one.
    Column("claimed_by", NAME),
    Column("claimed_until", TIME),
    # The newest statements of the operator's own rules, as MessagePack, and how often they have changed the rules.
    Column("statements", LargeBinary),
    _required("rule_changes", SmallInteger, "0"),
    PrimaryKeyConstraint("cluster"),
    ends="with its cluster",
)
_table(
    "revisions",
    _required("position", BigInteger),
    _required("observed_at", TIME),
    _required("stored_at", TIME, "now()"),
    _required("epoch", Integer),
    _required("lineage", Integer),
    _required("form", SmallInteger),
    _required("live", Boolean),
    _required("cluster", NAME),
    _required("kind", NAME),
    _required("id", NAME),
    _required("digest", LargeBinary),
    _required("payload", LargeBinary),
    _required("rules", SmallInteger, "1"),
    _required("redacted", Boolean, "false"),
    PrimaryKeyConstraint("id", "cluster", "kind", "epoch", "position", "form", "digest"),
    # A batch's revisions share one stored_at, which the index holds once.
    Index("revisions_by_age", "stored_at", "cluster"),
    Index("revisions_imported", "cluster", "observed_at", postgresql_where=text("NOT live")),
    ends="with its object",
)
# A payload of format 2 names its dictionary by digest. One is never changed, and the newest is the one in use.
_table(
    "dictionaries",
    _required("created_at", TIME, "clock_timestamp()"),
    _required("cluster", NAME),
    _required("digest", LargeBinary),
    _required("content", LargeBinary),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("cluster", "digest"),
    ends="by age",
)
_table(
    "rejects",
    _required("cluster", NAME),
    _required("digest", LargeBinary),
    _required("at", TIME),
    _required("error", Text),
    _required("payload", Text),
    PrimaryKeyConstraint("cluster", "digest"),
    ends="by age",
)
_table(
    "spans",
    _required("cluster", NAME),
    _required("stream", NAME),
    _required("from_at", TIME),
    _required("to_at", TIME),
    Column("gap_reason", Text),
    PrimaryKeyConstraint("cluster", "stream", "from_at"),
    ends="by age",
)
_table(
    "logs",
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("run_id", NAME),
    _required("stream", NAME),
    _required("task", Text),
    _required("captured_at", TIME),
    _required("text", Text),
    # Retention counts a tail's age from here.
    _required("stored_at", TIME, "now()"),
    # The run had not ended when its log was read. A capture from after its end replaces this one.
    _required("running", Boolean, "false"),
    PrimaryKeyConstraint("allocation_id", "cluster", "run_id", "stream"),
    Index("logs_by_age", "cluster", "stored_at"),
    with_allocation="allocation_id",
)
# A row stays if a tail comes after all, and the view hides it, so the order of arrival doesn't matter.
_table(
    "missing_logs",
    _required("at", TIME),
    _required("running", Boolean),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("run_id", NAME),
    _required("task", Text),
    _required("reason", NAME),
    PrimaryKeyConstraint("allocation_id", "cluster", "run_id"),
    with_allocation="allocation_id",
)
# What each run's log says went wrong. It is made from the run's tails, and is primary data once they are gone.
_table(
    "excerpts",
    _required("stored_at", TIME, "now()"),
    _required("is_real", Boolean),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("run_id", NAME),
    # NULL unless the error is real, or an operator's pattern matches it. It stays when retention removes the texts.
    Column("signature", NAME),
    Column("error", Text),
    Column("text", Text),
    PrimaryKeyConstraint("allocation_id", "cluster", "run_id"),
    Index("excerpts_by_age", "cluster", "stored_at", postgresql_where=text("text IS NOT NULL")),
    with_allocation="allocation_id",
)
# A summary of each measured run. What changes is in no index, so that most updates stay on their page.
_table(
    "measurements",
    _required("first_at", TIME),
    _required("last_at", TIME),
    _required("memory_peak", BigInteger),
    _required("memory_last", BigInteger),
    _required("memory_mean", BigInteger),
    Column("cpu_peak", Double),
    Column("cpu_mean", REAL),
    Column("cpu_p90", REAL),
    _required("taken", Integer),
    _required("samples", Integer),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("run_id", NAME),
    _required("memory_kind", Text),
    Column("memory_trend", Text),
    _required("peaks", ARRAY(Integer)),
    _required("drawn", ARRAY(BigInteger)),
    PrimaryKeyConstraint("allocation_id", "cluster", "run_id"),
    with_allocation="allocation_id",
    postgresql_with=_VACUUM_OFTEN,
)
# The strings that `db redact` removed, encrypted under the mask key. They hold for all clusters.
_table(
    "redactions",
    _required("sealed", LargeBinary),
    _required("digest", LargeBinary),
    PrimaryKeyConstraint("digest"),
    ends="never",
)

# The listeners' own state.

_table(
    "cursors",
    _required("cluster", NAME),
    _required("stream", NAME),
    _required("epoch", Integer),
    _required("until", TIME),
    _required("cursor", Text),
    PrimaryKeyConstraint("cluster", "stream"),
    ends="with its cluster",
)
_table(
    "leases",
    _required("cluster", NAME),
    _required("stream", NAME),
    _required("listener", NAME),
    _required("alive_until", TIME),
    _required("optional", Boolean),
    Column("problem", Text),
    _required("spool_records", BigInteger),
    _required("spool_bytes", BigInteger),
    Column("spool_since", TIME),
    PrimaryKeyConstraint("cluster", "stream", "listener"),
    ends="with its cluster",
)
# What each listener of a cluster asks to be kept. NULL sets no limit.
_table(
    "retention",
    _required("stated_at", TIME),
    Column("history", Interval),
    Column("logs", Interval),
    Column("max_size", BigInteger),
    _required("cluster", NAME),
    _required("listener", NAME),
    Column("excerpts", Interval),
    PrimaryKeyConstraint("cluster", "listener"),
    ends="with its cluster",
)
# Pruned objects that their scheduler may still list, so that a list does not bring a part of them back.
_table(
    "tombstones",
    _required("position", BigInteger),
    _required("until", TIME),
    _required("epoch", Integer),
    # It can never run again, so later revisions are turned away too.
    _required("final", Boolean),
    _required("cluster", NAME),
    _required("kind", NAME),
    _required("id", NAME),
    Column("namespace", NAME),
    PrimaryKeyConstraint("cluster", "id", "kind"),
    ends="by age",
)
_table(
    "upgrades",
    _required("started_at", TIME, "now()"),
    _required("done", BigInteger, "0"),
    Column("total", BigInteger),
    _required("rules", SmallInteger),
    _required("cluster", NAME),
    _required("stage", Text),
    Column("place", LargeBinary),
    PrimaryKeyConstraint("cluster"),
    ends="with its cluster",
)
# Runs whose logs have yet to be fetched. A row commits with the failure that calls for it.
_table(
    "owed_logs",
    _required("since", TIME, "now()"),
    _required("due_at", TIME, "now()"),
    _required("tries", Integer, "0"),
    _required("running", Boolean),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("run_id", NAME),
    PrimaryKeyConstraint("allocation_id", "cluster", "run_id"),
    Index("owed_logs_by_time", "cluster", "due_at"),
    with_allocation="allocation_id",
)
# A row says that some listener of the cluster has a webhook, so that every listener fills the outbox.
_table(
    "webhooks",
    _required("cluster", NAME),
    # Failures from before this are history, not news.
    _required("since", TIME),
    _required("alive_until", TIME),
    # No listener sends before this: one is sending, or the receiver has failed or asked for a pause.
    _required("paused_until", TIME, "'1970-01-01 00:00:00+00'::timestamp with time zone"),
    # Each message moves this on, and none is sent while it lies too far ahead.
    _required("spent_until", TIME, "'1970-01-01 00:00:00+00'::timestamp with time zone"),
    _required("refusals", Integer, "0"),
    # Both are NULL while the receiver takes its messages.
    Column("problem", Text),
    Column("failing_since", TIME),
    PrimaryKeyConstraint("cluster"),
    ends="with its cluster",
)
_table(
    "outbox",
    _required("queued_at", TIME, "statement_timestamp()"),
    Column("held_until", TIME),
    # Only in the row whose failure_id is empty: how many failures a full outbox has given up.
    _required("dropped", BigInteger, "0"),
    _required("cluster", NAME),
    _required("failure_id", NAME),
    Column("allocation_id", NAME),
    PrimaryKeyConstraint("cluster", "failure_id"),
    Index("outbox_by_age", "cluster", "queued_at", "failure_id"),
    ends="with its cluster",
)
# What the webhook has announced as overdue, and is so still. It keeps any listener from announcing it again.
_table(
    "announced",
    _required("seen_at", TIME),
    _required("cluster", NAME),
    _required("topic", NAME),
    PrimaryKeyConstraint("cluster", "topic"),
    ends="with its cluster",
)
_table(
    "webhook_folds",
    _required("until", TIME),
    _required("cluster", NAME),
    # A signature.
    _required("topic", NAME),
    PrimaryKeyConstraint("cluster", "topic"),
    ends="with its cluster",
)
_table(
    "migrations",
    _required("name", Text),
    _required("oldest_release", Text),
    PrimaryKeyConstraint("name"),
    ends="never",
)

# Derived from the revisions: dossiers, allocations and jobs.

_table(
    "dossiers",
    _required("owner_until", BigInteger),
    _required("node_until", BigInteger),
    _required("stored_at", TIME, "now()"),
    _required("cluster", NAME),
    _required("subject", NAME),
    Column("owner", NAME),
    Column("node", NAME),
    Column("expected", NAME),
    _required("facts", LargeBinary),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("subject", "cluster", "rules"),
    Index("dossiers_by_node", "node", "node_until", postgresql_where=text("node IS NOT NULL")),
    Index("dossiers_by_owner", "owner", "owner_until", postgresql_where=text("owner IS NOT NULL")),
    Index("dossiers_expected", "cluster", "expected", postgresql_where=text("expected IS NOT NULL")),
    ends="with its object",
    postgresql_with=_VACUUM_OFTEN,
)
_table(
    "archived_facts",
    _required("cluster", NAME),
    _required("subject", NAME),
    _required("series", NAME),
    _required("key", LargeBinary),
    _required("rank", LargeBinary),
    _required("value", LargeBinary),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("subject", "cluster", "rules", "series", "key"),
    ends="with its object",
)
_table(
    "allocations",
    Column("queued_at", TIME),
    Column("placed_at", TIME),
    Column("started_at", TIME),
    Column("running_at", TIME),
    Column("finished_at", TIME),
    # Taken under the cluster's lock, so it follows the order of commits.
    _required("stored_at", TIME, "statement_timestamp()"),
    Column("exit_code", BigInteger),
    _required("restarts", BigInteger),
    _required("end_inferred", Boolean),
    _required("previous_by_slot", Boolean),
    _required("retry", Boolean),
    _required("cluster", NAME),
    _required("id", NAME),
    Column("name", NAME),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("job_kind", Text),
    Column("job_instance_id", NAME),
    Column("job_version_id", NAME),
    Column("task_group", Text),
    Column("slot", NAME),
    Column("node", NAME),
    Column("node_id", NAME),
    _required("addresses", ARRAY(INET)),
    _required("state", Text),
    Column("cause", Text),
    Column("message", Text),
    Column("previous_id", NAME),
    Column("preempted_by", NAME),
    _required("labels", JSONB),
    Column("native", JSONB),
    _required("rules", SmallInteger, "2"),
    Column("step", NAME),
    _required("leads", Boolean, "false"),
    PrimaryKeyConstraint("id", "cluster"),
    # The view awaited_allocations explains it.
    Index(
        "allocations_awaited",
        text("""(CASE WHEN job_kind = ANY (
            '{service, system, Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet, EphemeralRunner}'
            )
            THEN coalesce(started_at, 'infinity') ELSE 'infinity' END)"""),
        postgresql_where=text("finished_at IS NULL"),
    ),
    # For what is rare. Work that goes well enters neither.
    Index("allocations_by_cause", "cause", "queued_at", postgresql_where=text("cause IS NOT NULL")),
    Index("allocations_by_change", "cluster", "stored_at"),
    Index("allocations_by_end", "finished_at", "placed_at", "started_at"),
    Index("allocations_by_instance", "job_instance_id", "slot", "queued_at"),
    Index("allocations_by_job", "job", "queued_at"),
    _by_label("allocations_by_label"),
    Index("allocations_by_name", "name"),
    Index("allocations_by_namespace", "namespace"),
    Index("allocations_by_node", "node", "finished_at", postgresql_where=text("node IS NOT NULL")),
    Index(
        "allocations_by_state", "state", "queued_at", postgresql_where=text("state IN ('failed', 'lost', 'unknown')")
    ),
    Index("allocations_by_time", "queued_at"),
    Index(
        "allocations_that_stayed",
        "finished_at",
        "queued_at",
        postgresql_where=text("finished_at - queued_at > interval '1 hour'"),
    ),
    # Finds those who share a volume on a node that was never seen, and so has no name.
    Index("allocations_by_unseen_node", "node_id", postgresql_where=text("(node IS NULL) AND (node_id IS NOT NULL)")),
    # Finds what reaches across an end of a period. Work that is not in it ended within an hour after that.
    Index(
        "allocations_that_lasted",
        "finished_at",
        "placed_at",
        postgresql_where=text("(finished_at - placed_at) > '01:00:00'::interval"),
    ),
    # Finds how long a step's last successes took. An allocation enters it only with its end.
    Index(
        "allocations_that_succeeded",
        "job",
        text("coalesce(step, '')"),
        "finished_at",
        postgresql_where=text("state = 'succeeded'"),
    ),
    with_allocation="id",
    postgresql_with=_VACUUM_OFTEN,
)
# A document and a payload are stored inline (STORAGE MAIN), documents with lz4 where the server has it. Out of line,
# each new version would leave its old one behind until the next vacuum.
_table(
    "documents",
    _required("cluster", NAME),
    _required("id", NAME),
    _required("stub", Boolean),
    _required("rank", LargeBinary),
    _required("body", Text),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("id", "cluster", "stub"),
    with_allocation="id",
    postgresql_with=_VACUUM_OFTEN,
)
_table(
    "runs",
    Column("started_at", TIME),
    Column("finished_at", TIME),
    Column("resolved_at", TIME),
    _required("attempt", BigInteger),
    Column("exit_code", BigInteger),
    Column("signal", BigInteger),
    _required("is_failure", Boolean),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("id", NAME),
    _required("task", NAME),
    _required("role", Text),
    Column("image", Text),
    _required("state", Text),
    Column("cause", Text),
    Column("message", Text),
    _required("rules", SmallInteger, "2"),
    Column("memory_peak", BigInteger),
    PrimaryKeyConstraint("allocation_id", "cluster", "id"),
    Index("runs_by_end", "finished_at", "started_at", postgresql_where=text("started_at IS NOT NULL")),
    Index("runs_killed", "finished_at", postgresql_where=text("cause = 'oom_killed'")),
    # Counts a month's failures without visiting the table. Runs that end well never enter it.
    Index(
        "runs_failed_by_cause",
        "finished_at",
        postgresql_include=["cluster", "cause"],
        postgresql_where=text("is_failure"),
    ),
    with_allocation="allocation_id",
)
_table(
    "faults",
    Column("at", TIME),
    Column("resolved_at", TIME),
    Column("retried_at", TIME),
    _required("cluster", NAME),
    _required("id", NAME),
    Column("allocation_id", NAME),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("job_instance_id", NAME),
    Column("task_group", Text),
    Column("task", NAME),
    _required("cause", Text),
    Column("message", Text),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("id", "cluster"),
    Index("allocation_faults_by_time", "at", postgresql_where=text("allocation_id IS NOT NULL")),
    Index("faults_by_allocation", "allocation_id", postgresql_where=text("allocation_id IS NOT NULL")),
    Index("faults_by_instance", "job_instance_id", postgresql_where=text("job_instance_id IS NOT NULL")),
    # A cluster may have next to none of either kind, and a search for the newest of it must not pass all of the other.
    Index("placements_by_time", "at", postgresql_where=text("allocation_id IS NULL")),
    Index(
        "placements_in_turn",
        "job",
        text("coalesce(job_instance_id, '')"),
        text("coalesce(at, 'infinity')"),
        postgresql_where=text("job IS NOT NULL"),
    ),
    with_allocation="allocation_id",
)
# Each failed run and each fault once more, with all that `incidents` groups by. `SignedFailure` describes the columns.
_table(
    "signed_failures",
    Column("at", TIME),
    _required("is_failure", Boolean),
    _required("is_final", Boolean),
    _required("rules", SmallInteger, "2"),
    _required("cluster", NAME),
    _required("signature", NAME),
    Column("allocation_id", NAME),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("node", NAME),
    _required("cause", NAME),
    _required("id", NAME),
    Column("run_id", NAME),
    _required("own_signature", NAME),
    Column("error", Text),
    PrimaryKeyConstraint("id", "cluster"),
    # An incident's id is this digest of its first failure's.
    Index("signed_failures_by_digest", text('(left(md5(id), 12) COLLATE "C")')),
    Index("signed_failures_by_run", "allocation_id", "run_id"),
    Index("signed_failures_by_signature", "signature", "cluster", "at", postgresql_where=text("is_failure")),
    # No signature is empty. A query must say so to use this index, so that a search for one signature never takes it.
    Index("signed_failures_by_time", "at", postgresql_where=text("is_failure AND (signature <> '')")),
    with_allocation="allocation_id",
)
_table(
    "sightings",
    _required("at", TIME),
    _required("step", BigInteger),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    Column("state", Text),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("allocation_id", "cluster", "at", "step"),
    with_allocation="allocation_id",
)
_table(
    "spells",
    _required("from_at", TIME),
    Column("to_at", TIME),
    _required("grace", BigInteger),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("id", NAME),
    _required("kind", Text),
    Column("message", Text),
    _required("rules", SmallInteger),
    PrimaryKeyConstraint("allocation_id", "cluster", "id"),
    Index("spells_of_waiting", text("coalesce(to_at, 'infinity')"), postgresql_where=text("kind <> 'ready'")),
    with_allocation="allocation_id",
)
_table(
    "events",
    Column("at", TIME),
    _required("count", BigInteger),
    _required("of_allocation", Boolean),
    _required("cluster", NAME),
    _required("about", NAME),
    _required("id", NAME),
    _required("rank", LargeBinary),
    _required("object_kind", Text),
    Column("object_name", NAME),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("task", NAME),
    Column("node", NAME),
    Column("type", Text),
    Column("message", Text),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("about", "cluster", "id"),
    Index("events_by_name", "object_name", postgresql_where=text("of_allocation AND (object_name IS NOT NULL)")),
    Index("events_by_time", "at"),
    with_allocation="about",
)
_table(
    "instances",
    Column("scheduled_for", TIME),
    Column("submitted_at", TIME),
    Column("finished_at", TIME),
    Column("active", Boolean),
    _required("cluster", NAME),
    _required("id", NAME),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("job_kind", Text),
    Column("name", NAME),
    Column("verdict", Text),
    Column("cause", Text),
    _required("labels", JSONB),
    _required("rules", SmallInteger, "2"),
    _required("counts_running", Boolean, "false"),
    Column("waits_for", Text),
    Column("outcome", Text),
    Column("part_of", NAME),
    PrimaryKeyConstraint("id", "cluster"),
    Index("instances_by_job", "job", "submitted_at"),
    _by_label("instances_by_label"),
    Index("instances_by_name", "name"),
    # Tell whether a job's name is in use in more than one place, without reading all its rows.
    Index("instances_by_place", "job", "cluster", "namespace"),
    Index("instances_by_schedule", "scheduled_for", "job", postgresql_where=text("scheduled_for IS NOT NULL")),
    Index("instances_by_time", "submitted_at"),
    ends="with its object",
)
_table(
    "job_versions",
    Column("valid_from", TIME),
    _required("cluster", NAME),
    _required("id", NAME),
    _required("rank", LargeBinary),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("job_instance_id", NAME),
    _required("version", Text),
    _required("rules", SmallInteger, "2"),
    Column("spec", NAME),
    PrimaryKeyConstraint("id", "cluster"),
    Index("job_versions_by_instance", "job_instance_id", postgresql_where=text("job_instance_id IS NOT NULL")),
    # The versions of periodic and parameterized jobs and of CronJobs, among those of all their runs.
    Index("job_versions_of_parents", "job", "valid_from", postgresql_where=text("job_instance_id IS NULL")),
    Index("job_versions_by_place", "job", "cluster", "namespace"),
    Index("job_versions_by_spec", "job_instance_id", "spec", postgresql_where=text("spec IS NOT NULL")),
    ends="with its object",
)
_table(
    "rollouts",
    Column("started_at", TIME),
    Column("finished_at", TIME),
    _required("version", BigInteger),
    Column("restores", BigInteger),
    _required("is_rollback", Boolean),
    _required("cluster", NAME),
    _required("id", NAME),
    Column("namespace", NAME),
    Column("job", NAME),
    Column("job_version_id", NAME),
    Column("previous_version_id", NAME),
    Column("job_instance_id", NAME),
    Column("state", Text),
    Column("reason", Text),
    _required("rules", SmallInteger),
    PrimaryKeyConstraint("id", "cluster"),
    Index("rollouts_by_job", "job", "cluster", "namespace"),
    Index("rollouts_by_version", "job_version_id"),
    ends="with its object",
)
_table(
    "config_states",
    _required("observed_at", TIME),
    Column("created_at", TIME),
    Column("written_at", TIME),
    _required("cluster", NAME),
    _required("id", NAME),
    _required("order", LargeBinary),
    _required("rank", LargeBinary),
    _required("kind", Text),
    Column("namespace", NAME),
    Column("name", NAME),
    Column("data", JSONB),
    _required("rules", SmallInteger),
    PrimaryKeyConstraint("id", "cluster", "order"),
    Index("config_states_by_name", "name", "cluster", "namespace", "order"),
    Index("config_states_by_time", "cluster", "namespace", "observed_at"),
    ends="with its object",
)

# Derived from the revisions: nodes, resources and devices.

_table(
    "node_states",
    Column("changed_at", TIME),
    _required("observed_at", TIME),
    _required("gone", Boolean),
    Column("ready", Boolean),
    Column("schedulable", Boolean),
    _required("cluster", NAME),
    _required("node_id", NAME),
    _required("order", LargeBinary),
    _required("rank", LargeBinary),
    Column("node", NAME),
    Column("conditions", JSONB),
    Column("taints", JSONB),
    Column("labels", JSONB),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("node_id", "cluster", "order"),
    ends="with its object",
)
_table(
    "offers",
    Column("observed_at", TIME),
    _required("cluster", NAME),
    _required("node_id", NAME),
    _required("order", LargeBinary),
    _required("rank", LargeBinary),
    Column("mhz_per_core", Numeric),
    _required("resources", JSONB),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("node_id", "cluster", "order"),
    Index(
        "offers_speed",
        "node_id",
        "cluster",
        "observed_at",
        "mhz_per_core",
        postgresql_where=text("mhz_per_core IS NOT NULL"),
    ),
    ends="with its object",
)
_table(
    "holdings",
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("resources", JSONB),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("allocation_id", "cluster"),
    with_allocation="allocation_id",
)
_table(
    "topologies",
    _required("at", TIME),
    Column("original_at", TIME),
    _required("cluster", NAME),
    _required("node", NAME),
    _required("order", LargeBinary),
    _required("rank", LargeBinary),
    _required("id", NAME),
    Column("policy", Text),
    Column("scope", Text),
    Column("attributes", JSONB),
    Column("zones", JSONB),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("node", "cluster", "order"),
    ends="with its object",
)
_table(
    "device_grants",
    _required("observed_at", TIME),
    _required("admin_access", Boolean),
    _required("shareable", Boolean),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("id", LargeBinary),
    _required("rank", LargeBinary),
    _required("driver", NAME),
    _required("pool", NAME),
    _required("device", NAME),
    _required("resource", Text),
    Column("task", NAME),
    Column("uuid", Text),
    Column("model", Text),
    Column("node", NAME),
    Column("claim_id", NAME),
    Column("result", LargeBinary),
    Column("claim", Text),
    Column("request", Text),
    Column("device_class", Text),
    _required("tolerations", JSONB),
    _required("requested_tolerations", JSONB),
    _required("configs", JSONB),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("allocation_id", "cluster", "id"),
    Index("device_grants_by_claim", "claim_id", "device", postgresql_where=text("claim_id IS NOT NULL")),
    Index("device_grants_by_node", "node", postgresql_where=text("node IS NOT NULL")),
    Index("device_grants_in_turn", "pool", "device", "observed_at", "allocation_id", "id"),
    Index("device_grants_shareable", "pool", "device", postgresql_where=text("shareable")),
    with_allocation="allocation_id",
)
_table(
    "device_reservations",
    _required("epoch", BigInteger),
    _required("position", BigInteger),
    _required("form", BigInteger),
    _required("cluster", NAME),
    _required("allocation_id", NAME),
    _required("claim_id", NAME),
    _required("rank", LargeBinary),
    _required("result", LargeBinary),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("allocation_id", "cluster", "claim_id"),
    with_allocation="allocation_id",
)
_table(
    "device_publications",
    _required("at", TIME),
    Column("created_at", TIME),
    Column("pool_generation", BigInteger),
    _required("gone", Boolean),
    _required("original", Boolean),
    _required("cluster", NAME),
    _required("id", NAME),
    _required("order", LargeBinary),
    _required("rank", LargeBinary),
    Column("driver", NAME),
    Column("pool", NAME),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("id", "cluster", "order"),
    Index("device_publications_by_pool", "pool", "pool_generation", postgresql_where=text("pool IS NOT NULL")),
    ends="with its object",
)
_table(
    "device_offers",
    _required("at", TIME),
    _required("cluster", NAME),
    _required("id", NAME),
    _required("order", LargeBinary),
    _required("rank", LargeBinary),
    _required("driver", NAME),
    _required("pool", NAME),
    _required("device", NAME),
    Column("node", NAME),
    _required("resource", Text),
    Column("uuid", Text),
    Column("model", Text),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("id", "cluster", "order", "device"),
    Index("device_offers_by_device", "pool", "device", "at"),
    Index("device_offers_by_node", "node"),
    ends="with its object",
)
_table(
    "device_marks",
    Column("added_at", TIME),
    _required("number", BigInteger),
    _required("cluster", NAME),
    _required("id", NAME),
    _required("order", LargeBinary),
    Column("driver", NAME),
    Column("pool", NAME),
    Column("device", NAME),
    Column("node", NAME),
    _required("key", Text),
    _required("value", Text),
    _required("effect", Text),
    Column("rule", Text),
    Column("selector", JSONB),
    _required("rules", SmallInteger, "2"),
    PrimaryKeyConstraint("id", "cluster", "order", "number"),
    Index("device_marks_by_device", "pool", "device"),
    Index("device_marks_by_node", "node", postgresql_where=text("node IS NOT NULL")),
    ends="with its object",
)

# Tallies: sums of past half hours. They are only a cache, which migrations/schema/08-tallies.sql describes. A row
# belongs to the half hour of its `start`. Those without a key have REPLICA IDENTITY FULL, so that they can be
# replicated logically.

# Half hours in a row, whose sums of one topic stand or fall together. The row comes first and is not ready, so that a
# write can delete it while they are worked out.
_table(
    "tallied",
    _required("start", TIME),
    _required("stop", TIME),
    _required("ready", Boolean, "false"),
    _required("is_empty", Boolean, "false"),
    _required("cluster", NAME),
    _required("topic", NAME),
    # Its allocations that are in no sum, since their hours rest on more than their own rows.
    _required("apart", ARRAY(NAME), "'{}'"),
    PrimaryKeyConstraint("cluster", "topic", "stop"),
    ends="by trigger",
)
# Each failure is counted once for each `split`, whose value is the `name`.
_table(
    "failure_tallies",
    Column("start", TIME),
    Column("failures", BigInteger),
    *_columns(NAME, "cluster", "split", "namespace", "name"),
    Column("cause", Text),
    Index("failure_tallies_by_start", "cluster", "start", "split"),
    ends="by trigger",
)
# The failures that are alike in all these names. `allocations` holds hashes of their ids.
_table(
    "signature_tallies",
    *_columns(TIME, "start", "first_at", "last_at"),
    Column("failures", BigInteger),
    *_columns(NAME, "cluster", "signature", "namespace", "job", "node", "cause"),
    Column("allocations", ARRAY(BigInteger)),
    Index("signature_tallies_by_signature", "signature", "cluster", "start"),
    Index("signature_tallies_by_start", "cluster", "start"),
    ends="by trigger",
)
# The rows of the view instance_outcomes.
_table(
    "instance_tallies",
    *_columns(TIME, "start", "finished_at"),
    Column("took", Interval),
    Column("is_workflow", Boolean),
    *_columns(NAME, "cluster", "namespace", "job"),
    *_columns(Text, "state", "cause"),
    *_columns(NAME, "id", "version"),
    Index("instance_tallies_by_start", "cluster", "start"),
    ends="by trigger",
)
# The whole lives of the allocations that ended in one half hour and were placed in the one at `began`, split alike.
# Only the split `resource` has a unit and its hours.
_table(
    "usage_tallies",
    *_columns(TIME, "start", "began"),
    *_columns(NAME, "cluster", "split", "namespace", "name"),
    *_columns(BigInteger, "allocations", "cores_unknown"),
    *_columns(Numeric, "cpu_hours", "cpu_wasted_hours", "cpu_inferred_hours"),
    *_columns(Numeric, "memory_hours", "memory_wasted_hours", "memory_inferred_hours"),
    *_columns(Numeric, "gpu_hours", "gpu_wasted_hours", "gpu_inferred_hours"),
    Column("unit", Text),
    Column("unit_hours", Numeric),
    Index("usage_tallies_by_start", "cluster", "start", "split"),
    ends="by trigger",
)
# What the live allocations that were placed in one half hour hold, split alike. `early` is that times the seconds to
# the end of the half hour. An allocation that was resized or had a failed run has rows of its own, good from then on.
_table(
    "running_tallies",
    *_columns(TIME, "start", "steady_from"),
    *_columns(NAME, "cluster", "split", "namespace", "name"),
    Column("unit", Text),
    Column("unsteady_id", NAME),
    Column("allocations", BigInteger),
    *_columns(Numeric, "cpu", "memory", "gpu", "amount", "cpu_early", "memory_early", "gpu_early", "amount_early"),
    Index("running_tallies_by_start", "cluster", "start", "split"),
    ends="by trigger",
)
# The rows of the view used_spans.
_table(
    "used_tallies",
    *_columns(TIME, "start", "begins", "ends", "measured_from", "measured_until"),
    *_columns(Double, "cpu_mean", "memory_mean", "cpu", "memory"),
    *_columns(Boolean, "is_running", "is_whole"),
    *_columns(NAME, "cluster", "namespace", "job", "step"),
    Column("state", Text),
    Column("node", NAME),
    Column("role", Text),
    Column("labels", JSONB),
    Column("running_id", NAME),
    Index("used_tallies_by_run", "running_id", postgresql_where=text("running_id IS NOT NULL")),
    Index("used_tallies_by_start", "cluster", "is_running", "start"),
    ends="by trigger",
)
# The runs of one task that ended in one half hour, or started in it and go on. The function task_sums explains them.
_table(
    "task_tallies",
    *_columns(TIME, "start", "first_start", "last_start"),
    *_columns(Interval, "lead", "lasted"),
    *_columns(BigInteger, "runs", "oom_kills", "cpu_runs", "memory_runs", "cpu_proof", "memory_proof", "memory_peak"),
    *_columns(Boolean, "grows", "is_running"),
    *_columns(NAME, "cluster", "namespace", "job", "step", "task"),
    *_columns(Numeric, "cpu_peak", "cpu_p90"),
    Column("held", ARRAY(Numeric)),
    Index("task_tallies_by_start", "cluster", "is_running", "start"),
    ends="by trigger",
)
# The rows of the view memory_kills.
_table(
    "kill_tallies",
    Column("start", TIME),
    *_columns(NAME, "cluster", "namespace", "job", "step", "task"),
    Column("amount", Numeric),
    Index("kill_tallies_by_start", "cluster", "start"),
    ends="by trigger",
)
# The rows of the function node_sums. A node that has been tallied has at least one, if need be without a name.
_table(
    "node_tallies",
    *_columns(TIME, "valid_from", "valid_to"),
    _required("cluster", NAME),
    _required("node_id", NAME),
    Column("name", NAME),
    Column("amount", Numeric),
    Column("unit", Text),
    Column("ready", Boolean),
    Index("node_tallies_by_node", "node_id", "cluster"),
    ends="by trigger",
)

OF_ALLOCATION: dict[str, str] = {name: own for name, table in TABLES.items() if (own := table.info["with_allocation"])}
OF_CLUSTERS = sorted(name for name, table in TABLES.items() if "cluster" in table.c)
TALLIES = [name for name, table in TABLES.items() if table.info["ends"] == "by trigger"]
