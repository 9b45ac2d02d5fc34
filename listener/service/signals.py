"""How the commands that run until they are stopped answer signals."""

import asyncio
import os
import signal

import structlog


def stop_event() -> asyncio.Event:
    """An event that SIGINT and SIGTERM set, and SIGHUP if the process runs in a terminal.

    Without a terminal, SIGHUP is a supervisor's request to reload, and stopping for it would leave a gap.
    """
    stop, loop, log = asyncio.Event(), asyncio.get_running_loop(), structlog.get_logger()
    in_terminal = any(map(os.isatty, (0, 1, 2)))

    def hang_up() -> None:
        if in_terminal:
            stop.set()
            log.warning("stopping on SIGHUP; to outlast the terminal, start it with nohup or under a supervisor")
        else:
            log.info("SIGHUP changes nothing; restart alloclog to apply a new config")

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup sets this.
        loop.add_signal_handler(signal.SIGHUP, hang_up)
    return stop
