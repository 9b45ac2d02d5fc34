"""`make demo`, and the commands that it names."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import until
from tools.demo import WIDTH
from tools.lab.processes import free_port
from tools.programs import CHECKOUT

# The demo installs neither of these.
DEMO = "import sys; sys.modules.update(cryptography=None, pytest=None); from tools.demo import main; sys.exit(main())"


def processes_in(directory):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(os.fsencode(directory) in (process / part).read_bytes() for part in ("cmdline", "environ")):
                found.append(process.name)
    return found + list(directory.rglob("postmaster.pid"))


async def test_the_demo_cleans_up_after_ctrl_c_and_then_runs_through_and_its_commands_work(tmp_path):
    directory = tmp_path / "the demo"
    nowhere = f"127.0.0.1:{free_port()}"
    users_own = os.environ | {
        "ALLOCLOG_DATABASE_URL": f"postgresql://{nowhere}/production",
        "ALLOCLOG_CONFIG": str(tmp_path / "absent.toml"),
        "NOMAD_ADDR": f"http://{nowhere}",
        "NOMAD_REGION": "elsewhere",
    }

    def start():
        command, pipe = [sys.executable, "-c", DEMO, directory], subprocess.PIPE
        return subprocess.Popen(
            command, cwd=CHECKOUT, env=users_own, stdout=pipe, stderr=pipe, text=True, process_group=0
        )

    with start() as demo:
        assert any("Running jobs" in line for line in iter(demo.stderr.readline, ""))
        assert processes_in(directory)
        os.killpg(demo.pid, signal.SIGINT)
        _, progress = demo.communicate()
    assert (demo.returncode, "Traceback" in progress) == (130, False), progress
    await until(lambda: not processes_in(directory))

    with start() as demo:
        output, progress = demo.communicate()
    assert demo.returncode == 0, progress
    await until(lambda: not processes_in(directory))
    results, _, commands = output.partition("Try next:")
    rows = {tuple(line.split()[:3]) for line in results.splitlines()}
    assert rows >= {
        ("nomad", "nightly-backup", "exit_code"),
        ("nomad", "video-encoder", "signal"),
        ("nomad", "weekly-report", "start_failed"),
        ("nomad", "mailer", "setup_failed"),
        ("nomad", "train-model", "unschedulable"),
        ("kubernetes", "oom-killed", "oom_killed"),
    }
    assert max(map(len, results.splitlines())) <= WIDTH

    answers = []
    for command in commands.partition("Or see it in a browser:")[0].strip().splitlines():
        done = pasted(command, users_own)
        assert (done.returncode, bool(done.stdout)) == (0, True), f"{command}: {done.stderr}"
        answers.append(done.stdout)
    assert "could not translate host name db-2" in answers[0]
    assert "DB_HOST" in answers[0]
    token = (directory / "data" / "web.token").read_text().strip()
    assert f"http://127.0.0.1:8464/?token={token}" in commands


def pasted(command, environment):
    return subprocess.run(command, shell=True, cwd=CHECKOUT, env=environment, capture_output=True, text=True)
