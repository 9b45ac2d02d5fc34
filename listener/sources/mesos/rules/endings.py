"""Why a task ended, from its last status."""

import re
from typing import NamedTuple

from listener.model.causes import Cause
from listener.model.usage.readings import MOST_BYTES
from listener.sources.mesos.rules.task_facts import Status

_BY_REASON = {
    "CONTAINER_LIMITATION_MEMORY": Cause.OOM_KILLED,
    "CONTAINER_LIMITATION_DISK": Cause.DISK_LIMIT,
    "CONTAINER_PREEMPTED": Cause.PREEMPTED,
    "MAX_COMPLETION_TIME_REACHED": Cause.DEADLINE,
    "AGENT_DRAINING": Cause.DRAINED,
    "FRAMEWORK_REMOVED": Cause.REQUESTED,
    "TASK_KILLED_DURING_LAUNCH": Cause.REQUESTED,
    **dict.fromkeys(("AGENT_REMOVED", "AGENT_REMOVED_BY_OPERATOR", "AGENT_DISCONNECTED"), Cause.NODE_LOST),
    **dict.fromkeys(("AGENT_RESTARTED", "AGENT_UNKNOWN", "EXECUTOR_REREGISTRATION_TIMEOUT"), Cause.NODE_LOST),
    **dict.fromkeys(("EXECUTOR_REGISTRATION_TIMEOUT", "CONTAINER_UPDATE_FAILED"), Cause.START_FAILED),
    "IO_SWITCHBOARD_EXITED": Cause.NODE_FAULT,
    **dict.fromkeys(("TASK_INVALID", "TASK_UNAUTHORIZED", "GC_ERROR"), Cause.SETUP_FAILED),
    **dict.fromkeys(("TASK_GROUP_INVALID", "TASK_GROUP_UNAUTHORIZED"), Cause.SETUP_FAILED),
    **dict.fromkeys(("INVALID_OFFERS", "RESOURCES_UNKNOWN"), Cause.REJECTED),
}
_BY_STATE = {
    "TASK_KILLED": Cause.REQUESTED,
    "TASK_ERROR": Cause.SETUP_FAILED,
    "TASK_DROPPED": Cause.REJECTED,
    **dict.fromkeys(("TASK_LOST", "TASK_GONE", "TASK_GONE_BY_OPERATOR"), Cause.NODE_LOST),
}
# There is no field for either: executors put them in the message, a signal as strsignal(3) describes it.
_EXIT = re.compile(r"exited with status (-?\d{1,10})\b")
_SIGNALS = (
    *("Hangup", "Interrupt", "Quit", "Illegal instruction", "Trace/breakpoint trap", "Aborted", "Bus error"),
    *("Floating point exception", "Killed", "User defined signal 1", "Segmentation fault", "User defined signal 2"),
    *("Broken pipe", "Alarm clock", "Terminated", "Stack fault", "Child exited", "Continued", "Stopped (signal)"),
    *("Stopped", "Stopped (tty input)", "Stopped (tty output)", "Urgent I/O condition", "CPU time limit exceeded"),
    *("File size limit exceeded", "Virtual timer expired", "Profiling timer expired", "Window changed"),
    *("I/O possible", "Power failure", "Bad system call"),
)
_SIGNAL = re.compile(f"terminated with signal ({'|'.join(map(re.escape, _SIGNALS))})?")
_LAUNCH = ("Failed to launch container", "Failed to run docker container")
# Mesos's own containerizer talks to a registry by running curl.
_PULL = re.compile(
    r"(?i)docker\b.{0,200} pull |\bpull(ing)? (access|image)|manifest|\bblob\b|(fetch|find|get) image|perform 'curl'"
)
_MACHINERY = re.compile(
    r"(?i)no space left on device|cannot connect to the docker daemon|CNI plugin '[^']*' failed to attach"
)
_FETCH = re.compile(r"(?i)failed to fetch|\bsecret\b|\bvolume\b")
_PEAK = re.compile(r"Maximum Used: (\d{1,18})([KMGT]?)B\b")


class Ending(NamedTuple):
    cause: Cause | None
    exit_code: int | None
    signal: int | None


def ending(status: Status) -> Ending:
    message = status.message or ""
    launching = status.reason == "CONTAINER_LAUNCH_FAILED" or message.startswith(_LAUNCH)
    # The status in these messages is that of a helper: `docker pull`, the fetcher, or the relay of the task's output.
    of_helper = launching or status.reason == "IO_SWITCHBOARD_EXITED"
    exited, signalled = (None, None) if of_helper else (_EXIT.search(message), _SIGNAL.search(message))
    exit_code = int(exited[1]) if exited else None
    signal = _SIGNALS.index(signalled[1]) + 1 if signalled and signalled[1] else None
    if status.state == "TASK_FINISHED":
        cause = None
    elif status.reason in _BY_REASON:
        cause = _BY_REASON[status.reason]
    elif launching and _MACHINERY.search(message):
        cause = Cause.NODE_FAULT
    elif launching:
        fetching = Cause.SETUP_FAILED if _FETCH.search(message) else Cause.START_FAILED
        # A URI's own name can be anything.
        pulling = _PULL.search(message) and "fetch all URIs" not in message
        cause = Cause.IMAGE_PULL if pulling else fetching
    elif status.unhealthy:
        cause = Cause.UNHEALTHY
    elif status.state in _BY_STATE and (status.state == "TASK_KILLED" or status.reason != "EXECUTOR_TERMINATED"):
        cause = _BY_STATE[status.state]
    elif status.reason == "EXECUTOR_TERMINATED" and not (exited or signalled):
        # The agent reports this for a task whose executor went without a word about it.
        cause = Cause.NODE_FAULT
    else:
        cause = Cause.EXIT_CODE if exited else Cause.SIGNAL if signalled else Cause.UNKNOWN
    return Ending(cause, exit_code, signal)


def memory_peak(status: Status) -> int | None:
    """The message of a kill for memory has the cgroup's own peak, in the largest unit that loses nothing."""
    stated = _PEAK.search(status.message or "") if _BY_REASON.get(status.reason) is Cause.OOM_KILLED else None
    peak: int = int(stated[1]) * 1024 ** " KMGT".index(stated[2] or " ") if stated else 0
    return peak if 0 < peak < MOST_BYTES else None
