"""Post-mortems of work that a real Nomad has forgotten."""

import json

from tests.live.support import collect, expect, following

SCRIPT = 'echo exporting; if [ "$MODE" = new ]; then echo "FATAL: no table $NOMAD_META_table" >&2; exit 3; fi'
STATES = "SELECT state FROM allocations WHERE job = $1 ORDER BY queued_at"
REASONS = "SELECT m.reason FROM missing_logs m JOIN allocations a ON a.id = m.allocation_id WHERE a.job = $1"
STDERR = """
    SELECT l.text FROM logs l JOIN allocations a ON a.id = l.allocation_id WHERE a.job = $1 AND l.stream = 'stderr'"""


async def test_the_message_the_cause_and_the_change_outlast_collection(alloclog, nomad, name):
    alloclog.start("--nomad", nomad.url)
    await following(alloclog, "events")
    await nomad.run(name, SCRIPT, meta={"table": "orders"}, env={"MODE": "old", "PASSWORD": "canary-one"})
    await expect(alloclog, STATES, name, rows=[("succeeded",)])
    await nomad.run(name, SCRIPT, meta={"table": "ordres"}, env={"MODE": "new", "PASSWORD": "canary-two"})
    await expect(alloclog, STATES, name, rows=[("succeeded",), ("failed",)])
    await expect(alloclog, STDERR, name, rows=[("FATAL: no table ordres\n",)])
    await collect(nomad, name)

    shown = {style: alloclog("why", name, "--format", style).stdout for style in ("text", "markdown", "json")}
    opening = shown["text"].splitlines()[:5]
    assert opening[0] == f"FAILED   nomad/default/{name}: main exited 3 (exit_code, blame: workload)"
    assert opening[1] == "Error    FATAL: no table ordres"
    assert opening[4].startswith("Next     review the change to main.env.MODE, main.env.PASSWORD and 1 more")
    for style in ("text", "markdown"):
        assert "meta.table orders -> ordres" in shown[style]
        assert "main.env.PASSWORD differs (masked)" in shown[style]
    for output in shown.values():
        assert "FATAL: no table ordres" in output
        assert "canary" not in output
    # The text says so only if no other work met a fault of the node, and other tests cause one on this shared Nomad.
    assert json.loads(shown["json"])["node"]["troubles"] == []


async def test_without_log_capture_the_cause_is_told_and_the_log_is_said_to_be_missing(alloclog, nomad, name):
    listener = alloclog.start("--nomad", nomad.url, "--no-logs")
    await following(alloclog, "events")
    await nomad.run(name, "echo last words >&2; exit 3", restarts=1)
    await expect(alloclog, STATES, name, rows=[("failed",)])
    await expect(alloclog, REASONS, name, rows=[("disabled",), ("disabled",)])
    await collect(nomad, name)
    assert listener.stop() == 0

    report = alloclog.json("why", name)
    assert (report["cause"], report["exit_code"], report["logs"]["status"]) == ("exit_code", 3, "not_captured")
    assert "\nLogs     none: capture was off" in alloclog("why", name).stdout
    assert "capture was off" in alloclog("logs", name).stderr
    assert await alloclog.rows("SELECT * FROM logs") == []
