"""`run`, `import` and `export`, as a user runs them."""

import asyncio
import json

from listener.cli import clusters
from listener.cli.options import Source
from listener.settings import load
from tests.sources.mesos.fake import record
from tests.sources.mesos.made_up import agent, life, subscribed
from tests.support.history import assert_same
from tests.support.waiting import until

FAILURE = life("t", 1, 2, "FAILED", message="Command exited with status 3 ☃")


async def test_run_records_a_failure_with_its_log_and_an_export_gives_the_same_rows(start, alloclog, history):
    master, host = await start(login="u:hunter2"), await start(login="u:hunter2")
    host.files = {"/frameworks/f-0000/executors/t/runs/latest/stderr": b"fatal: no https://u:hunter2@db/\n"}
    master.snapshot = subscribed(agents=[agent(port=host.port)])
    listener = alloclog.start("--mesos", master.url, env={"MESOS_HTTP_AUTH": "u:hunter2"})
    await until(lambda: master.subscriptions)
    master.send(*FAILURE)
    [(log,)] = await until(lambda: history.tuples("SELECT text FROM failures JOIN logs USING (cluster, run_id)"))
    assert await asyncio.to_thread(listener.stop) == 0
    assert log.startswith("fatal: no https://[masked")
    assert await history.one("SELECT cluster, scheduler, exit_code FROM allocations") == ("mesos", "mesos", 3)
    exported = alloclog("export").stdout
    assert "hunter2" not in exported + listener.log
    alloclog("import", "-", "--cluster", "copy", stdin=exported)
    assert_same(await history.snapshot("copy"), await history.snapshot("mesos"))


async def test_a_stream_imports_alike_as_lines_and_as_recordio(alloclog, history, tmp_path):
    events = [subscribed(), {"type": "HEARTBEAT"}, *FAILURE]
    (tmp_path / "lines").write_text("".join(json.dumps(event) + "\n" for event in events))
    (tmp_path / "raw").write_bytes(b"".join(map(record, events)))
    told = alloclog("import", tmp_path / "raw", tmp_path / "lines").stderr.splitlines()
    assert [line.partition(": ")[2] for line in told] == [f"5 revisions into mesos-import, {n} new" for n in (5, 0)]
    assert await history.one("SELECT state, exit_code FROM allocations") == ("failed", 3)


def test_the_login_of_the_environment_goes_to_a_lone_cluster_only(tmp_path, monkeypatch):
    def chosen(text, **flags):
        (tmp_path / "c.toml").write_text(text)
        found = clusters.choose(Source(**flags), load(str(tmp_path / "c.toml")))
        return [(settings.name, settings.addresses, settings.http_auth) for _, settings in found]

    monkeypatch.setenv("MESOS_HTTP_AUTH", "u:p")
    one = '[[mesos]]\naddress = ["http://a", "http://b"]\n'
    assert chosen(one) == [("mesos", ["http://a", "http://b"], "u:p")]
    assert chosen("", mesos="http://c, http://d", cluster="x") == [("x", ["http://c", "http://d"], "u:p")]
    assert [login for *_, login in chosen(one + '[[mesos]]\nname = "b"\naddress = "http://c"')] == [None, None]
