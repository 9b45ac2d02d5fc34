import csv
import io
import json
import time
from datetime import UTC, datetime

import pytest

from listener.model.errors import UsageError
from listener.wording.typed_times import parse_moment
from tests.support.command import Alloclog
from tests.support.recordings import path_of


@pytest.fixture(scope="module")
def alloclog(postgres, tmp_path_factory):
    command = Alloclog(tmp_path_factory.mktemp("queries") / "data", postgres.create_database(migrated=True))
    command("import", path_of("nomad/failures-1.11"), path_of("kubernetes/failures-1.34"))
    return command


def test_json_has_numbers_times_and_nested_values(alloclog):
    query = """SELECT 1.50 AS n, 2::bigint AS n, '2026-01-02 03:04:05+01'::timestamptz AS t, '{"a": [1]}'::jsonb AS j,
        interval '90 s' AS i, '{10.0.0.1}'::inet[] AS ip, NULL AS nothing"""
    wanted = {
        "n": 1.5,
        "n_2": 2,
        "t": "2026-01-02T02:04:05Z",
        "j": {"a": [1]},
        "i": 90,
        "ip": ["10.0.0.1"],
        "nothing": None,
    }
    assert alloclog.json("sql", query) == [wanted]
    assert alloclog.json("sql", "-", stdin="\ufeff-- none\r\nSELECT 1 WHERE false;\r\n") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("DELETE FROM rejects", "only queries that read"),
        ("COMMIT; DELETE FROM rejects", "one query at a time"),
        ("SELECT stat FROM allocations", "allocations.state"),
        ("SELECT 1 / 0", "division by zero"),
        ("SELECT $1", "parameters"),
    ],
)
def test_a_wrong_query_gets_one_line(alloclog, query, cause):
    [line] = alloclog("sql", query, status=1).stderr.splitlines()
    assert cause in line


def test_control_characters_cannot_steer_the_terminal(alloclog):
    query = r"""SELECT E'\x1b[2J\u009b\u202e\r' || 'x' AS text, jsonb_build_array(E'\u009b') AS nested"""
    for style in ("table", "csv", "json"):
        assert alloclog("sql", query, "--format", style).stdout.replace("\n", "").isprintable()
    assert alloclog.json("sql", query)[0]["text"] == "\x1b[2J\x9b\u202e\rx"


def test_a_csv_cell_cannot_become_a_formula(alloclog):
    query = """SELECT '=1+1' AS "=a", ' @x' AS b, '-2' AS c, -2 AS d, E'a,"b"\\nc' AS e, '"+1"'::jsonb AS f"""
    header, row = csv.reader(io.StringIO(alloclog("sql", query, "--format", "csv").stdout))
    assert (header[0], row) == ("'=a", ["'=1+1", "' @x", "'-2", "-2", 'a,"b"\nc', "'+1"])


@pytest.mark.parametrize(
    ("flags", "jobs"),
    [
        (["--label", "code=8"], ["dispatch"]),
        (["--cause", "OOM-killed"], ["oom-killed"]),
        (["--state", "lost", "--cluster", "nomad-import"], ["node-lost"]),
        (["--namespace", "team-a"], ["other-namespace"]),
        (["--job", "exit-3", "--job", "x' OR '1"], ["exit-3"]),
        (["--node", "lab-3", "--at", "2026-12-25T11:34:10Z", "--state", "running"], ["node-lost"]),
        (["--job", "exit-3", "--since", "2026-12-25T11:35:00Z"], []),
        (["--job", "exit-3", "--until", "2026-12-25T11:30:00Z"], []),
    ],
)
def test_ls_filters(alloclog, flags, jobs):
    assert [row["job"] for row in alloclog.json("ls", *flags)] == jobs


def test_ls_is_newest_first(alloclog):
    times = [datetime.fromisoformat(row["queued_at"]) for row in alloclog.json("ls")]
    assert (len(times), times) == (
        alloclog.json("sql", "SELECT count(*) FROM allocations")[0]["count"],
        sorted(times, reverse=True),
    )
    assert len(alloclog("ls", "--limit", "3").stdout.splitlines()) == 4


@pytest.mark.parametrize(
    "flags", [["--state", "dead"], ["--since", "01/02/2026"], ["--limit", "x"], ["--format", "xml"], ["--nope"]]
)
def test_wrong_usage_gets_one_line_and_status_2(alloclog, flags):
    assert len(alloclog("ls", *flags, status=2).stderr.splitlines()) == 1


def test_ls_says_when_a_cluster_is_misspelt(alloclog):
    assert "recorded: kubernetes-import, nomad-import" in alloclog("ls", "--cluster", "nomad", status=1).stderr


def test_status_shows_imported_clusters_and_is_unhealthy_with_nothing_followed(alloclog):
    done = alloclog("status", "--check", "--format", "json", status=1)
    assert [(row["cluster"], row["rejects"]) for row in json.loads(done.stdout)] == [
        ("kubernetes-import", 0),
        ("nomad-import", 0),
    ]
    assert "no cluster is being followed" in done.stderr


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2h", "2026-03-10T10:00"),
        ("1h30m", "2026-03-10T10:30"),
        ("3 days ago", "2026-03-07T12:00"),
        ("Yesterday", "2026-03-08T22:00"),
        ("yesterday 03:12", "2026-03-09T01:12"),
        ("03:12 UTC", "2026-03-10T03:12"),
        ("2026-03-01", "2026-02-28T22:00"),
        ("2026-03-01 03:12", "2026-03-01T01:12"),
        ("2026-03-01 03:12:00 UTC", "2026-03-01T03:12"),
        ("2026-03-01t03:12:00.000000000+01:00", "2026-03-01T02:12"),
    ],
)
def test_times_are_read_as_people_type_them(two_hours_east, text, moment):
    assert parse_moment(text, datetime(2026, 3, 10, 12, tzinfo=UTC)) == datetime.fromisoformat(f"{moment}Z")


@pytest.mark.parametrize("text", ["2", "5ms", "2 months", "1M", "01/02/2026", "25:00", "9999999999d", "soon"])
def test_an_ambiguous_time_is_refused(text):
    with pytest.raises(UsageError, match="is not a time"):
        parse_moment(text)


def test_a_misspelt_option_is_not_run_as_a_comment(alloclog):
    assert "Unknown option: --json" in alloclog("sql", "--json", status=2).stderr
