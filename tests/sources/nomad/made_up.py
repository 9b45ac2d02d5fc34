"""Task events in the form that Nomad gives them."""

from tests.support.payloads import task_event

STARTED = task_event(1, "Started")
NO_RESTARTS = task_event(900, "Not Restarting", "Policy allows no restarts", fails=True)


def exited(second, code, message=None, signal=0):
    said = f"Exit Code: {code}" + (f', Exit Message: "{message}"' if message else "")
    event = task_event(second, "Terminated", said, exit_code=code, signal=signal, oom_killed=False)
    event["Details"] |= {"exit_message": message} if message else {}
    return event


def not_started(message, second=3):
    return task_event(second, "Driver Failure", message)
