"""A task's statuses in order, with what the master shows of it without a status."""

from itertools import zip_longest

from listener.model.dossier import Dossier
from listener.model.times import Micros
from listener.sources.mesos.rules import task_facts as facts
from listener.sources.mesos.rules.fields import ENDED, FINAL, LIVE, SILENT, WRITTEN_OFF
from listener.sources.mesos.rules.task_facts import Status


def lives(task: Dossier) -> list[list[Status]]:
    """There is one, unless the id was reused on the same agent after the master had forgotten its first use."""
    statuses = [status for slot in (facts.STATUSES, facts.FIRST_CHECKS) for _, status in task.backwards(slot)]
    statuses.sort(key=lambda status: (status.at, status.state in ENDED, status.state))
    found: list[list[Status]] = [[]]
    container, latest = None, task.get(facts.LATEST)
    for status in _with_returns(task, statuses):
        over = bool(found[-1]) and found[-1][-1].state in FINAL
        moved = None not in (container, status.container) and container != status.container
        if moved or (over and status.state in LIVE):
            found.append([])
            container = None
        elif over and latest and status.state != latest.state:
            continue  # A framework's removal adds a kill even to a task that has ended. Its state tells which counts.
        found[-1].append(status)
        container = status.container or container
    last = found[-1][-1] if found[-1] else None
    if latest and latest.state and _is_ahead(latest.state, last) and latest.place[1] >= (last.at if last else 0):
        found[-1].append(Status(max(latest.at, last.at if last else 0), latest.state, inferred=True))
    return found


def _is_ahead(state: str, last: Status | None) -> bool:
    """An agent sends a status only once the one before is acknowledged, but always tells its newest state."""
    if last is None:
        return state != "TASK_STAGING"
    if last.state in LIVE and state in LIVE:
        return LIVE.index(state) > LIVE.index(last.state)
    return last.state in LIVE or (last.state in SILENT and state in ENDED)


def _with_returns(task: Dossier, statuses: list[Status]) -> list[Status]:
    """No status says that a task is back in contact."""
    found = []
    for status, following in zip_longest(statuses, statuses[1:]):
        found.append(status)
        back = status.state in SILENT + WRITTEN_OFF and _first_sighting(task, status.at)
        if back and (following is None or back.at < following.at):
            found.append(back)
    return found


def _first_sighting(task: Dossier, after: Micros) -> Status | None:
    first = None
    for (at,), state in task.backwards(facts.SIGHTINGS):
        if int(at) <= after:
            break
        first = Status(int(at), state, inferred=True)
    return first
