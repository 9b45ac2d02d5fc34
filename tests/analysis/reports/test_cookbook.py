"""Runs every query and command on the cookbook's page. The answers are what was done to the recorded clusters."""

import re
import shlex
from decimal import Decimal
from pathlib import Path

import pytest

from listener.model.entries import Progress
from listener.model.times import from_text

PAGE = (Path(__file__).parents[3] / "docs" / "cookbook.md").read_text()
SECTIONS = {
    section.partition("\n")[0]: re.findall(r"```(\w*)\n(.*?)```", section, re.DOTALL)
    for section in PAGE.split("\n## ")[1:]
}


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def succeeded_that_day(rows):
    assert columns(rows, "state", "cause") == [("succeeded", None)]


def scheduled_run(runs, jobs):
    assert columns(runs, "scheduled_for", "state") == [("2026-12-25T11:42:00Z", "failed")]
    assert columns(jobs, "last_success_at") == [("2026-12-25T11:43:04Z",)]


def out_of_memory(rows):
    assert columns(rows, "app", "kills") == [("oom-killed", 1)]


def on_this_node(rows):
    assert columns(rows, "job") == [("node-drain",)]


def killing_nodes(rows):
    assert columns(rows, "node", "commonest_cause") == [("lab-3", "node_lost")]


def attempts(rows):
    assert columns(rows, "outcome", "previous_reason") == [("failed", None), ("failed", "retry"), ("failed", "retry")]


def preempted(rows):
    assert columns(rows, "preempted_by") == [("preemption-winner",)] * 2


def waited(rows):
    jobs = {(row["cluster"].partition("-")[0], row["job"]): row for row in rows}
    assert columns([jobs["kubernetes", "preemption-winner"]], "max_seconds", "waited_for") == [(2, "unschedulable")]
    assert columns([jobs["kubernetes", "image-pull-backoff"]], "still_waiting", "waited_for") == [(1, "image_pull")]
    assert "memory exhausted" in jobs["nomad", "placement-memory"]["message"]


def changed(verdict):
    assert verdict["cause"] == "exit_code"
    assert "meta.code" in str(verdict).lower()


def blame(rows):
    assert columns(rows, "job", "blame") == [("exit-3", "workload"), ("node-lost", "platform")]


def address(rows):
    assert columns(rows, "name") == [("oom-killed-4plnb",)]


def complete(rows):
    assert rows == [{"complete": False}]


def dispatches(found, share):
    assert columns(found, "name", "state") == [("dispatch/dispatch-1798198444-10836ee5", "failed")]
    assert share == [{"ended": 3, "failed_share": Decimal("0.33")}]


def stuck(rows):
    assert {row["job"] for row in rows} == {
        *("placement-memory", "placement-constraint", "crash-loop", "image-pull-backoff", "dra-unallocatable"),
        *("unschedulable-memory", "unschedulable-selector", "unschedulable-taint"),
    }


def held(rows):
    assert columns(rows, "namespace") == [("batch",), ("default",), ("team-a",)]
    assert [row["gpu_hours"] > 0 for row in rows] == [True, False, False]


def capacity(rows):
    """For a minute, three pods hold one of twelve GPUs each, and one node of 32 cores is silent."""
    named = {row["name"]: row for row in rows}
    assert columns([named["gpu"]], "capacity_hours", "held_hours", "idle_hours") == [(0.2, 0.05, 0.15)]
    assert (named["cpu"]["down_hours"], set(named)) == (0.533333, {"cpu", "memory", "disk", "gpu"})


def gpu_holder(rows):
    assert columns(rows, "name") == [("dra-tolerate-20s",)]


def platform_cost(rows):
    assert (len(rows), rows[0]) == (8, {"app": "dra-tolerate-20s", "gpu_hours": round(Decimal(24) / 3600, 4)})


CHECKS = {
    "Did this job succeed": succeeded_that_day,
    "Did that scheduled run": scheduled_run,
    "Which containers": out_of_memory,
    "What ran on": on_this_node,
    "Which nodes": killing_nodes,
    "What were all attempts": attempts,
    "Who preempted": preempted,
    "How long did": waited,
    "How many CPU-": held,
    "How much of the capacity": capacity,
    "Who held this GPU": gpu_holder,
    "How many GPU-hours": platform_cost,
    "What changed": changed,
    "Was it our code": blame,
    "Which allocation had": address,
    "Is the history": complete,
    "Which dispatch": dispatches,
    "What is stuck": stuck,
}


@pytest.mark.parametrize("question", SECTIONS)
async def test_the_recipe_gives_the_right_answer(recorded, question):
    [check] = [check for start, check in CHECKS.items() if question.startswith(start)]
    answers = []
    for language, code in SECTIONS[question]:
        if language == "sql":
            answers.append(await recorded.rows(code))
        else:
            answers += [recorded.json(*shlex.split(line)[1:]) for line in code.splitlines()]
    check(*answers)


async def test_an_hour_is_complete_only_if_every_stream_covers_all_of_it(history):
    [(_, sql)] = SECTIONS["Is the history of that hour complete?"]

    async def cover(stream, since, until):
        span = (from_text(f"2026-12-25T{time}:00Z") for time in (since, until))
        await history.store("nomad", [Progress(stream, "", *span)], cluster="nomad-import")
        return (await history.one(sql))[0]

    assert not await cover("one", "11:30", "13:00")
    assert not await cover("two", "10:00", "13:00")
    assert await cover("one", "10:00", "11:30")
