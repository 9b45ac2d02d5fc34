"""`why`, `history` and `logs` as a user runs them."""

import csv
import io
import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.command import COMMAND

MANUAL = Path(__file__).parents[2] / "docs" / "why.md"


def test_json_is_one_object_whose_fields_the_manual_names(command):
    report = command.json("why", "placement-memory")
    assert (report["state"], report["cause"], report["allocation_id"]) == ("pending", "unschedulable", None)
    assert report["at"].endswith("Z")
    table = MANUAL.read_text().partition("## JSON")[2].partition("\n## ")[0]
    documented = [name for cell in re.findall(r"^\| (.*?) \|", table, re.M) for name in re.findall("`(.*?)`", cell)]
    assert sorted(documented) == sorted(report)


def test_an_ambiguous_name_lists_commands_that_can_be_pasted(command):
    done = command("why", "crash-loop", status=1)
    choices = [shlex.split(line, comments=True) for line in done.stderr.splitlines()[1:]]
    assert (done.stdout, len(choices)) == ("", 3)
    assert command(*choices[-1][1:], "--format", "markdown").stdout.startswith("### Failed: `nomad/default/crash-loop`")


def test_an_unknown_name_suggests_another(command):
    assert "did you mean dispatch?" in command("why", "dispach", status=1).stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(command, no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | command.environment | {"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "80"}
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb") as terminal:
        subprocess.run([*COMMAND, "why", "dispatch"], env=environment, stdout=terminal, check=True, timeout=60)
        shown = screen.read(4096).decode()
    assert ("\x1b[" in shown) == coloured
    assert max(map(len, re.sub("\x1b.*?m", "", shown).splitlines())) <= 80


def test_history_shows_payloads_in_json_and_changes_in_csv(command):
    assert command.json("history", "1a9e970f")[-1]["payload"]["ClientStatus"] == "failed"
    rows = list(csv.DictReader(io.StringIO(command("history", "lab-3", "--format", "csv").stdout)))
    assert "Status ready -> down" in rows[-1]["changes"]


def test_logs_prints_each_tail_with_the_newest_last(command):
    assert command("logs", "default/crash-loop").stdout.endswith("fatal: shard 13 is locked\n")
    tails = command.json("logs", "21fecf0f", "--limit", 2)
    assert [(tail["attempt"], tail["stream"]) for tail in tails] == [(2, "stdout"), (2, "stderr")]


@pytest.mark.parametrize("name", ["why", "logs"])
def test_a_node_is_not_said_to_be_unrecorded(command, name):
    assert "`alloclog history lab-2`" in command(name, "lab-2", status=1).stderr


def test_history_names_objects_whose_ids_say_nothing(command):
    assert re.search(r"ReplicaSet \w{8} \(deployment-rollout-", command("history", "deployment-rollout").stdout)


def test_logs_says_why_there_are_none(command):
    done = command("logs", "dispatch", "--format", "json")
    assert done.stdout == "[]\n"
    assert "imported" in done.stderr
