"""Two listeners with different configs on a real control plane."""

from tests.live.support import expect
from tests.support.command import Alloclog

RULE = """
[[workflows]]
kind = "Conveyor"
run = "{label:conveyor-run}"
job = "bottles"
step = "{label:stage}"
slot = "{label:stage}"
"""
RUNS = "SELECT job, state, allocations FROM job_instances WHERE namespace = $1"


async def test_one_listeners_rule_reaches_old_history_and_the_other_listener(
    alloclog, kubernetes, kubelet, namespace, tmp_path
):
    async def attempt(name, code):
        pod = await kubelet.create_pod(name, namespace, metadata={"labels": {"conveyor-run": "r1", "stage": "fill"}})
        await pod.start()
        await pod.exit(code)

    source = ("--kubeconfig", kubernetes.reader_kubeconfig, "--namespace", namespace)
    alloclog.start(*source)
    await attempt("first", 1)
    await expect(alloclog, RUNS, namespace, rows=[("first", "failed", 1)])
    (tmp_path / "own.toml").write_text(RULE)
    with Alloclog(tmp_path / "second", alloclog.url) as second:
        listener = second.start(*source, "--config", tmp_path / "own.toml")
        await expect(alloclog, RUNS, namespace, rows=[("bottles", "failed", 1)])
        assert listener.stop() == 0
    await attempt("second", 0)
    await expect(alloclog, RUNS, namespace, rows=[("bottles", "succeeded", 2)])
