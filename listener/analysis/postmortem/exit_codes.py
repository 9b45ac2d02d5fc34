"""What an exit code says, and no more than that."""

# Linux's numbers: the work ran on a cluster's node, whatever machine reads the history.
_SIGNALS = {
    1: ("SIGHUP", "a hang-up"),
    2: ("SIGINT", "an interrupt"),
    3: ("SIGQUIT", "a request to quit"),
    4: ("SIGILL", "an illegal instruction, as from a build for another CPU"),
    5: ("SIGTRAP", "a trap"),
    6: ("SIGABRT", "an abort, as from a failed assertion"),
    7: ("SIGBUS", "a bus error, as from a full /dev/shm"),
    8: ("SIGFPE", "an arithmetic error"),
    9: ("SIGKILL", "a kill whose sender is not recorded; no out-of-memory kill was reported"),
    10: ("SIGUSR1", "a signal of the program's own"),
    11: ("SIGSEGV", "a segmentation fault"),
    12: ("SIGUSR2", "a signal of the program's own"),
    13: ("SIGPIPE", "a write to a closed pipe"),
    14: ("SIGALRM", "a timer"),
    15: ("SIGTERM", "a request to stop whose sender is not recorded"),
    24: ("SIGXCPU", "the limit on CPU time"),
    25: ("SIGXFSZ", "the limit on file size"),
    31: ("SIGSYS", "a forbidden system call"),
}
_CONVENTIONS = {
    1: "a general error",
    2: "the program's own code, often for wrong usage",
    64: "EX_USAGE by convention, wrong usage",
    65: "EX_DATAERR by convention, bad input data",
    66: "EX_NOINPUT by convention, missing input",
    69: "EX_UNAVAILABLE by convention, a service that it needs is unavailable",
    70: "EX_SOFTWARE by convention, an internal error",
    74: "EX_IOERR by convention, an I/O error",
    75: "EX_TEMPFAIL by convention, a temporary failure",
    77: "EX_NOPERM by convention, permission denied",
    78: "EX_CONFIG by convention, wrong configuration",
    124: "by convention, a `timeout` command ran out",
    126: "by a shell's convention, the command is not executable",
    127: "by a shell's convention, the command was not found",
    255: "the program's own code, often exit(-1) or a failed ssh",
}


def signal_name(number: int) -> str:
    return _SIGNALS[number][0] if number in _SIGNALS else f"signal {number}"


def explain(code: int | None, signal: int | None, cause: str | None) -> str | None:
    """A code above 128 only suggests a signal: a program may exit with any number."""
    if cause is None or (code is None and signal is None):
        return None
    number = signal or ((code or 0) - 128 if (code or 0) - 128 in _SIGNALS else None)
    if cause == "start_failed":
        return "the runtime's code; the program never ran"
    if cause == "oom_killed":
        return "SIGKILL, for lack of memory" if number == 9 else "its own code; a process in it was killed for memory"
    if cause == "node_fault":
        return f"{signal_name(number) + ', ' if number else ''}a result of the node's fault"
    if cause not in ("exit_code", "signal", "unknown"):
        return f"{signal_name(number)}, a result of being stopped" if number else "its own code, on being stopped"
    if number:
        meaning = ", ".join(_SIGNALS.get(number, (signal_name(number),)))
        return meaning if signal else f"usually {meaning}"
    return _CONVENTIONS.get(code, "the program's own code") if code else "a clean exit, but it had to keep running"
