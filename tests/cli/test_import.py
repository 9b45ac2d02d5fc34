import gzip
import json

import pytest
import yaml

from tests.support import payloads
from tests.support.command import Alloclog
from tests.support.recordings import path_of

POD = payloads.pod(5, 9, "Failed", payloads.container(payloads.terminated(1, 8, 3)))["object"]
BARE = {name: value for name, value in POD.items() if name not in ("kind", "apiVersion")}
FORMS = {
    "object": json.dumps(POD, indent=4),
    "list": json.dumps({"apiVersion": "v1", "items": [POD], "kind": "List"}),
    "items without kind": json.dumps({"kind": "PodList", "items": [BARE]}),
    "array without kind": json.dumps([BARE]),
    "indented watch": json.dumps({"type": "ADDED", "object": POD}, indent=4) * 2,
    "yaml documents": yaml.safe_dump_all([POD, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}]),
    "windows": json.dumps(POD, indent=2).replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(json.dumps(POD).encode()),
}


def test_every_form_of_one_pod_is_the_same_revision(alloclog, tmp_path):
    for name, content in FORMS.items():
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    done = alloclog("import", *(tmp_path / name for name in FORMS), "-", stdin=FORMS["object"])
    assert (done.stdout, done.stderr.count("into kubernetes-import"), done.stderr.count(" 1 new")) == (
        "",
        len(FORMS) + 1,
        1,
    )
    assert "1 Secret" in done.stderr
    [row] = alloclog.json("ls")
    assert (row["cluster"], row["state"], row["exit_code"]) == ("kubernetes-import", "failed", 3)


def test_bad_records_are_rejected_and_their_neighbours_kept(alloclog):
    wrong_shape = payloads.allocation(12, 1, "running", "token=hunter2", ID="a2")
    huge_name = payloads.allocation(12, 1, "running", ID="a3", Name=bytes(range(256)).hex() + str(3**9000))
    lines = [
        payloads.allocation(11, 0, "pending"),
        wrong_shape,
        huge_name,
        {"password": "hunter3"},
        payloads.allocation(13, 2, "running"),
    ]
    text = "\n".join([*map(json.dumps, lines[:2]), "{secret hunter4", *map(json.dumps, lines[2:])])
    done = alloclog("import", "-", stdin=text, status=1)
    assert "4 rejected" in done.stderr
    assert "line 3" in done.stderr
    assert [(row["id"], row["state"]) for row in alloclog.json("ls")] == [("a1", "running")]
    rejects = alloclog("sql", "TABLE rejects").stdout
    assert "TaskStates" in rejects
    assert "hunter3" not in rejects
    assert "hunter4" not in rejects
    alloclog("db", "rebuild")
    assert alloclog("sql", "SELECT count(*) FROM rejects", "--format", "csv").stdout == "count\n4\n"


def test_odd_values_are_made_storable(alloclog):
    exited = payloads.task_event(2, "Terminated", "nul \0 and \ud800", exit_code=10**30)
    document = payloads.allocation(
        12, 2, "failed", {"m\0": payloads.task_state(exited)}, CreateTime=10**400, Extra=float("inf")
    )
    alloclog("import", "-", stdin=json.dumps(document))
    assert alloclog.json("sql", "SELECT task, message FROM events") == [
        {"task": "m\ufffd", "message": "nul \ufffd and \ufffd"}
    ]
    assert alloclog.json("sql", "SELECT id, task_states IS NOT NULL AS read FROM nomad_allocations") == [
        {"id": "a1", "read": True}
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "empty"),
        ("NAME   READY   STATUS    RESTARTS   AGE\np      1/1     Running   0          3d\n", "table"),
        ('{"name": "left-pad", "version": "1.0.0"}', "no Nomad, Kubernetes or Mesos objects"),
        ('{"alloclog": 2, "record": "revision"}', "format '2'"),
    ],
)
def test_a_wrong_file_gets_one_line_and_costs_the_next_nothing(alloclog, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "wrong").write_text(content)
    first, second = alloclog("import", tmp_path / "wrong", "-", stdin=FORMS["object"], status=1).stderr.splitlines()
    assert cause.lower() in first.lower()
    assert "1 new" in second


@pytest.mark.parametrize("content", ["", '{"name": "left-pad"}'])
def test_a_wrong_file_creates_no_database(tmp_path, content):
    alloclog = Alloclog(tmp_path / "data")
    assert "standard input" in alloclog("import", "-", stdin=content, status=1).stderr
    assert not list(alloclog.data_dir.glob("postgres*"))


def test_a_name_belongs_to_one_scheduler(alloclog):
    alloclog("import", "-", "--cluster", "prod", stdin=FORMS["object"])
    done = alloclog("import", path_of("nomad/docker-1.11"), "--cluster", "prod", status=2)
    assert "belongs to a kubernetes cluster" in done.stderr


def test_an_export_keeps_its_names_unless_it_is_renamed(alloclog):
    alloclog("import", "-", "--cluster", "prod", stdin=FORMS["object"])
    alloclog("import", "-", "--cluster", "copy", stdin=alloclog("export", "--cluster", "prod").stdout)
    assert [row["cluster"] for row in alloclog.json("status")] == ["copy", "prod"]
    assert (
        "holds several" in alloclog("import", "-", "--cluster", "x", stdin=alloclog("export").stdout, status=2).stderr
    )
    assert "recorded: copy, prod" in alloclog("export", "--cluster", "typo", status=1).stderr


@pytest.mark.parametrize("strict", [False, True])
async def test_canary_secrets_are_in_no_view_or_export(alloclog, tmp_path, strict):
    (tmp_path / "config.toml").write_text(f"[mask]\nstrict = {str(strict).lower()}")
    names = ["nomad/failures-1.11", "nomad/failures-1.3", "nomad/docker-1.11", "kubernetes/failures-1.34"]
    said = "".join(
        alloclog("import", path_of(n), "--cluster", n, "--config", tmp_path / "config.toml").stderr for n in names
    )
    views = await alloclog.rows("SELECT viewname FROM pg_views WHERE schemaname = 'alloclog'")
    said += alloclog("export").stdout + str([await alloclog.rows(f"TABLE {view['viewname']}") for view in views])
    canaries = {text.partition('"')[0].partition("'")[0] for text in said.split("s3cr3t-canary-")[1:]}
    assert canaries == (set() if strict else {"groupmeta", "taskmeta"})
