"""SIGHUP, which comes from a terminal that closes or from a supervisor that wants a reload."""

import os
import signal
import subprocess

import pytest

from tests.service.support import Run, begun, stored
from tests.support.command import COMMAND
from tests.support.waiting import until
from tools.lab.processes import free_port


async def test_a_listener_without_a_terminal_says_so_and_goes_on(alloclog, nomad):
    async with Run(alloclog, "--nomad", nomad.url) as run:
        await begun(alloclog, run)
        run.process.send(signal.SIGHUP)
        await run.says("SIGHUP changes nothing")
        nomad.register()
        await stored(alloclog, nomad.jobs)
        await run.stop()


@pytest.mark.parametrize(("name", "nohup"), [("run", False), ("serve", False), ("run", True)])
async def test_in_a_terminal_it_stops_in_good_order_unless_nohup_started_it(alloclog, nomad, tmp_path, name, nohup):
    arguments = ["--nomad", nomad.url] if name == "run" else ["--listen", str(free_port())]
    command = [*["nohup"] * nohup, *COMMAND, name, *arguments]
    log, (master, terminal) = tmp_path / "log", os.openpty()
    environment = os.environ | alloclog.environment
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdin=terminal, stdout=output, stderr=output)  # noqa: ASYNC220
    try:
        await until(lambda: ("following" if name == "run" else " shows ") in log.read_text())
        os.close(master)
        process.send_signal(signal.SIGHUP)
        if nohup:
            nomad.register()
            await stored(alloclog, nomad.jobs)
            process.terminate()
        await until(lambda: process.poll() is not None)
    finally:
        process.kill()
        os.close(terminal)
    assert (process.wait(), "SIGHUP" in log.read_text()) == (0, not nohup)
