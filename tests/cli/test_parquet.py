"""`--format parquet`, read back with DuckDB."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pytest

from tests.support.command import COMMAND
from tests.support.recordings import path_of

KINDS = """
    SELECT n, n::int AS small, n / 3.0 AS share, n = 1 AS first, 'epoch'::timestamptz + n * interval '1 ms' AS at,
        NULL::timestamptz AS never, '{"a": [1]}'::jsonb AS labels, ARRAY['10.0.0.1']::inet[] AS addresses,
        E'=1+1\\x1b' AS text
    FROM generate_series(1::bigint, 45000) n"""


@pytest.fixture
def parquet(alloclog, tmp_path):
    def run(*arguments, command=COMMAND, status=0):
        with (path := tmp_path / "rows.parquet").open("wb") as file:
            environment = os.environ | alloclog.environment
            arguments = [*command, *arguments, "--format", "parquet"]
            done = subprocess.run(arguments, stdout=file, stderr=subprocess.PIPE, text=True, env=environment)
        assert done.returncode == status, done.stderr
        return done.stderr if status else duckdb.connect().read_parquet(str(path))

    return run


def test_a_query_is_written_in_pages_with_its_columns_true_types(parquet, tmp_path):
    rows = parquet("sql", KINDS)
    assert list(map(str, rows.types)) == [
        *("BIGINT", "INTEGER", "DECIMAL(38,12)", "BOOLEAN", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH TIME ZONE"),
        *("JSON", "VARCHAR[]", "VARCHAR"),
    ]
    assert rows.aggregate("count(*), sum(n), count(never)").fetchall() == [(45000, 45000 * 45001 // 2, 0)]
    first = rows.filter("first").project("share, epoch_ms(\"at\"), labels ->> '$.a[0]', addresses, text").fetchall()
    assert first == [(Decimal("0.333333333333"), 1, "1", ["10.0.0.1"], "=1+1\x1b")]
    groups = duckdb.sql(f"SELECT count(DISTINCT row_group_id) FROM parquet_metadata('{tmp_path}/rows.parquet')")
    assert groups.fetchall() == [(3,)]
    assert parquet("sql", f"{KINDS} WHERE false").types == rows.types


def test_a_query_that_fails_halfway_leaves_no_readable_file(parquet, tmp_path):
    assert "division by zero" in parquet("sql", "SELECT 1 / (30000 - n) FROM generate_series(1, 30000) n", status=1)
    with pytest.raises(duckdb.Error):
        duckdb.read_parquet(str(tmp_path / "rows.parquet")).fetchall()
    assert "does not fit" in parquet("sql", "SELECT 1e40 AS large", status=1)


@pytest.mark.slow
def test_each_command_that_writes_csv_writes_parquet(parquet, alloclog):
    alloclog("import", path_of("nomad/failures-1.11"))
    period = ("--since", datetime(2026, 12, 25, tzinfo=UTC).isoformat())
    for arguments in (
        ("ls",),
        ("incidents", *period),
        ("report", "usage", *period),
        ("history", "exit-3"),
        ("status",),
    ):
        rows, [heading, *_] = parquet(*arguments), alloclog(*arguments, "--format", "csv").stdout.splitlines()
        assert (rows.columns, len(rows)) == (heading.split(","), len(alloclog.json(*arguments))), arguments
    assert len(parquet("logs", "exit-3")) == 0


def test_without_the_extra_the_error_names_it(parquet):
    code = "import sys; sys.modules['pyarrow'] = None; from listener.cli import main; sys.exit(main())"
    assert "'.[parquet]'" in parquet("sql", "SELECT 1", command=[sys.executable, "-c", code], status=2)
