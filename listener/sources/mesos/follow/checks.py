"""Tries once what following needs, and says what to fix."""

from collections.abc import Collection

from yarl import URL

from listener.sources.mesos.follow import logs
from listener.sources.mesos.follow.api import Api, MesosError, shown
from listener.sources.mesos.follow.subscription import subscribe
from listener.sources.mesos.intake import MesosIntake
from listener.streams.decoding import storable
from listener.streams.feed import Finding


async def check_address(api: Api, master: URL) -> Finding:
    """Only the leader takes a subscription, so this tries the redirect and the login too."""
    try:
        async with api.open(master, {"type": "SUBSCRIBE"}) as response:
            role = "is the leader" if response.url == master else f"leads to {shown(response.url)}"
    except MesosError as error:
        return Finding("address", False, str(error))
    return Finding("address", True, f"{shown(master)} {role}")


async def check_access(api: Api, master: URL, intake: MesosIntake, frameworks: Collection[str]) -> list[Finding]:
    try:
        async with subscribe(api, master) as subscription:
            intake.event(subscription.subscribed)
    except MesosError as error:
        return [Finding("stream", False, str(error))]
    leader, tasks = subscription.leader, intake.known_tasks.unended()
    seen = f"agents: {len(intake.agents)}, frameworks: {len(intake.frameworks)}, tasks: {len(tasks)}"
    findings = [Finding("stream", True, f"{shown(leader)} shows {seen}; its ACLs may hide more")]
    if missing := sorted(set(frameworks).difference(intake.frameworks.values())):
        findings.append(Finding("namespaces", False, f"no framework named {missing[0]!r} is registered and visible"))
    running = next((task for task in tasks if task.state == "TASK_RUNNING"), None)
    if running is None:
        return [*findings, Finding("logs", True, "not tried: no task is running")]
    try:
        found = await logs.tails(api, intake, leader.scheme, running.id, 1)
    except MesosError as error:
        return [*findings, Finding("logs", False, str(error))]
    task = storable(running.key.task)
    return [
        *findings,
        Finding("logs", True, f"allowed, tried on {task}" if found else f"not refused, but {task} has none"),
    ]
