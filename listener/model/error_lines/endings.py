"""Tells how a program that is not a build ended: by the gravest of the last faults that it did not get past."""

from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from listener.model.error_lines.finding import Line
from listener.model.error_lines.lines import FAULT_SIGNS
from listener.model.error_lines.patterns import pattern


class Gravity(IntEnum):
    NONE = 0
    ASIDE = 1
    """An error while cleaning up, which more often follows a failure than causes one."""
    COMPLAINT = 2
    ERROR = 3
    CAUGHT = 4
    FATAL = 5
    CRASH = 6


_NO_FAULT = frozenset({"generic", "frame", "wrapper", "ignored", "passed", "command", "pointer", "diff"})
_STATED = frozenset({"error_level", "error", "exception", "system_error", "diagnostic", "announced", "failed_test"})
_NOT_WORK = _NO_FAULT - {"passed", "command"} | {"closing_word", "indented", "complaint", "error_level"}
OF_A_BUILD = frozenset({"diagnostic", "failed_test", "assertion"})
_CLOSING = pattern(
    r"(?i)^(?:rm|rmdir|kill|umount): |\bclean(?:ing)?[ -]?up|\bteardown|(?:during|on|at|while) shut"
    r"|(?:to|not|cannot|error|while) (?:clos|flush|remov|deregister|releas)"
)

_WORK_TO_GET_PAST = 25
"""A program that logs so many ordinary lines after an error has survived it."""
_WORK_TO_GET_PAST_A_COMPLAINT = 4
_WORK_TO_YIELD = {Gravity.ERROR: 3, Gravity.CAUGHT: 1, Gravity.FATAL: 5, Gravity.CRASH: 8}
"""After so many ordinary lines, a fault yields to a lesser one."""


class Ending(NamedTuple):
    line: Line
    gravity: Gravity
    work_after: int
    """How many ordinary lines follow it."""


def gravity_of(line: Line) -> Gravity:
    signs = line.signs
    if signs.isdisjoint(FAULT_SIGNS) or ("generic" in signs) or ("ignored" in signs):
        return Gravity.NONE
    if "root" in signs:
        return Gravity.CAUGHT if "caught" in signs else Gravity.CRASH
    if not signs.isdisjoint(_NO_FAULT) or "warning" in signs:
        return Gravity.NONE
    if "fatal_level" in signs:
        return Gravity.FATAL
    if "info" in signs or ("access" in signs and "error_level" not in signs):
        return Gravity.COMPLAINT if signs & {"exception", "error"} and ":" in line.message else Gravity.NONE
    if "closing_word" in signs and _CLOSING.search(line.message):
        return Gravity.ASIDE
    return Gravity.COMPLAINT if signs.isdisjoint(_STATED) else Gravity.ERROR


def is_real(line: Line) -> bool:
    return gravity_of(line) > Gravity.NONE and "survived" not in line.signs


def ending_of(lines: list[Line]) -> Ending | None:
    """Also gives the sign `survived` to each fault that the program got past."""
    _mark_last_straws(lines)
    faults: list[tuple[Line, Gravity, int]] = []
    work = recovered = 0
    is_retrying = False
    for line in lines:
        signs = line.signs
        is_retrying = is_retrying or "retry_word" in signs
        if gravity := gravity_of(line):
            faults.append((line, gravity, work))
        elif signs.isdisjoint(_NOT_WORK):
            work += signs.isdisjoint(("retry_word", "warning"))
            if "recovered_word" in signs or (is_retrying and "success_word" in signs):
                recovered, is_retrying = len(faults), False
    best: Ending | None = None
    for number, (line, gravity, work_before) in enumerate(faults):
        fault = Ending(line, gravity, work - work_before)
        if _is_survived(fault, has_recovered=number < recovered):
            line.signs.add("survived")
        elif best is None or _replaces(gravity, best.gravity, best.work_after - fault.work_after):
            best = fault
    return best


def _mark_last_straws(lines: list[Line]) -> None:
    """A program that retries logs its reason as a warning, and may then say only that it gives up."""
    for warning, line in pairwise(lines):
        gives_up = "generic" in line.signs and not line.signs.isdisjoint(("error_level", "fatal_level"))
        if gives_up and "warning" in warning.signs and not warning.signs.isdisjoint(("system_error", "retry_word")):
            warning.signs ^= {"warning", "error_level"}


def _is_survived(fault: Ending, *, has_recovered: bool) -> bool:
    signs = fault.line.signs
    if not signs.isdisjoint(OF_A_BUILD) or {"located", "indented"} <= signs:
        return False
    if fault.gravity >= Gravity.FATAL:
        # A server can log FATAL for one client, and a library can print a trace that it has caught.
        return fault.work_after >= 4 * _WORK_TO_GET_PAST
    if fault.gravity <= Gravity.COMPLAINT:
        return has_recovered or fault.work_after >= (1 if "retry_word" in signs else _WORK_TO_GET_PAST_A_COMPLAINT)
    return has_recovered or fault.work_after >= _WORK_TO_GET_PAST


def _replaces(later: Gravity, earlier: Gravity, work_between: int) -> bool:
    if later is Gravity.FATAL and earlier is Gravity.CAUGHT:
        # The trace that a program logs just before it gives up is its reason.
        return work_between > 0
    if later >= earlier:
        return True
    slack = 1 if later >= Gravity.ERROR else 3
    return work_between >= slack * _WORK_TO_YIELD.get(earlier, 1)
