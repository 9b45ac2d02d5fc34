"""The record of Nomad: a subscription that passes no proxy, and the API's last word.

A killed server takes the subscription with it. The record has a hole unless the last index comes again.
"""

import asyncio
import contextlib
import json
from time import time
from typing import Any

import aiohttp

from tools.chaos.load import FAILURE_CODES
from tools.chaos.record import ALIVE, NOMAD, Ending, Key, Record

STREAM = "events"
_KINDS = ("Allocation", "Job", "Evaluation", "Deployment", "Node")
# Nomad drops a subscriber without a word, and under load a healthy stream is never this quiet.
_SILENCE_SECONDS = 5


class NomadWitness:
    def __init__(self, url: str) -> None:
        self.record = Record(NOMAD)
        self._url = url
        self._index = 0
        self._lines: set[bytes] = set()
        """Those of the newest index."""

    async def run(self) -> None:
        timeout = aiohttp.ClientTimeout(total=None, sock_read=_SILENCE_SECONDS)
        async with aiohttp.ClientSession(self._url, timeout=timeout, read_bufsize=2**24) as session:
            while True:
                with contextlib.suppress(aiohttp.ClientError, OSError):
                    await self._subscribe(session)
                await asyncio.sleep(0.1)

    def conclude(self, allocations: list[dict[str, Any]]) -> None:
        """Take the states from a last list. Nomad removes allocations without an event."""
        states = self.record.states
        states.update({allocation: "vanished" for allocation, state in states.items() if state in ALIVE})
        for allocation in allocations:
            self._note_state(allocation)
            self.record.remaining[allocation["ID"]] = Key("Allocation", allocation["ID"], allocation["ModifyIndex"])

    async def _subscribe(self, session: aiohttp.ClientSession) -> None:
        # A restarted server answers this only once it has replayed its log.
        async with session.get("/v1/nodes", raise_for_status=True):
            pass
        joined = not self._index
        async with session.get("/v1/event/stream", params={"index": self._index}, raise_for_status=True) as response:
            async for line in response.content:
                if not line.endswith(b"\n"):
                    return
                frame = json.loads(line)
                index = frame.get("Index", -1)
                if index < self._index:
                    continue
                if index > self._index:
                    if not joined:
                        self.record.holes.append((self._index, index))
                    self._index, self._lines = index, set()
                joined = True
                if line not in self._lines:
                    self._lines.add(line)
                    self.record.frames.append(time())
                    for event in frame["Events"]:
                        if event["Topic"] in _KINDS:
                            self._note(event["Topic"], event["Payload"][event["Topic"]])

    def _note(self, kind: str, item: dict[str, Any]) -> None:
        # Nomad stamps an object before it writes it.
        self.record.stood_at(self._index - 1, item.get("ModifyTime", item.get("SubmitTime", 0)) / 1e9)
        name = f"{item['Namespace']}/{item['ID']}" if kind == "Job" else item["ID"]
        if kind == "Node":
            # Every report on an allocation repeats its node.
            self.record.add(Key(kind, name, item["ModifyIndex"]), STREAM, item)
            return
        self.record.add(Key(kind, name, self._index), STREAM, item)
        if kind == "Allocation":
            self._note_state(item)

    def _note_state(self, allocation: dict[str, Any]) -> None:
        """The load stops only tasks that would never end by themselves."""
        state = allocation["ClientStatus"]
        if state == "complete":
            state = "succeeded" if allocation["JobID"].startswith("batch") else "stopped"
        if self.record.states.get(allocation["ID"]) != "lost":  # A node that returns calls its lost work complete.
            self.record.states[allocation["ID"]] = state
            self.record.causes.pop(allocation["ID"], None)
            if ending := _ending(state, allocation):
                self.record.causes[allocation["ID"]] = ending


def _ending(state: str, allocation: dict[str, Any]) -> Ending | None:
    """None for a failure that the load did not ask for, as when a killed Nomad loses track of a task."""
    if state != "failed":
        return Ending({"stopped": "requested", "lost": "node_lost"}.get(state))
    events = [event for task in (allocation.get("TaskStates") or {}).values() for event in task["Events"]]
    codes = [event["ExitCode"] for event in events if event["Type"] == "Terminated"]
    return Ending("exit_code", codes[-1]) if codes and codes[-1] in FAILURE_CODES else None
