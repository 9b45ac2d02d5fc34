"""`make demo`, and the commands that it names."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import until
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
    commands, _, listed = output.partition("Try next:")[2].partition("$ alloclog incidents --cluster nomad\n")
    rows = [re.split(r"\s{2,}", line)[3:] for line in listed.splitlines()[1:]]
    found = {(count, jobs): rest for count, jobs, *rest in rows}
    assert len(found) == len(rows) == 7, listed
    error, suspect = found["9 new", "3 jobs"]
    assert ("No space left on device" in error, suspect.startswith("lab-2: 9 of 9 allocations")) == (True, True)
    error, suspect = found["6 new", "3 jobs"]
    assert error.endswith("could not connect to db-2:5432: timed out")
    assert suspect.startswith("3 jobs began to fail alike on 2 nodes")
    error, suspect = found["1 new", "checkout"]
    assert (error.endswith("base 10: 'many'"), suspect.startswith("version 1 of checkout")) == (True, True)
    assert found["3 new", "mailer"] == ["cannot send: 451 try again later"]
    assert [len(found["1 new", job]) for job in ("nightly-backup", "weekly-report", "train-model")] == [1, 1, 1]

    answers = []
    for command in commands.partition("Or see it in a browser:")[0].strip().splitlines():
        done = pasted(command, users_own)
        assert (done.returncode, bool(done.stdout)) == (0, True), f"{command}: {done.stderr}"
        answers.append(done.stdout)
    assert "version 1 failed and was rolled back" in answers[0]
    assert answers[0].splitlines()[0].endswith("; the job has since been stopped")
    assert "could not translate host name db-7" in answers[1]
    assert "DB_HOST" in answers[1]
    open_gaps = pasted(f"'{directory}/alloclog' sql 'SELECT count(*) FROM gaps WHERE to_at IS NULL'", users_own)
    assert open_gaps.stdout.split() == ["count", "0"]
    token = (directory / "data" / "web.token").read_text().strip()
    assert f"http://127.0.0.1:8464/?token={token}" in commands


def pasted(command, environment):
    return subprocess.run(command, shell=True, cwd=CHECKOUT, env=environment, capture_output=True, text=True)
