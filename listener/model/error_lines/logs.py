"""Chooses the error and the excerpt of a run's logs."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from listener.model.error_lines.endings import OF_A_BUILD, Ending, Gravity, ending_of, gravity_of, is_real
from listener.model.error_lines.finding import MAX_EXCERPT_LINES, NOTHING, Finding, Line
from listener.model.error_lines.lines import FAULT_SIGNS, read_lines
from listener.model.error_lines.patterns import pattern
from listener.model.error_lines.scoring import features_of, score
from listener.model.error_lines.weights import WEIGHTS

_LETTER = pattern(r"[^\W\d_]")
_DIGITS = pattern(r"\d+")
_FRAME_WITH_A_PLACE = pattern(r":\d|line \d")
_FRAME_OF_A_LIBRARY = pattern(
    r"/lib(?:64)?/python[\d.]+/|/(?:site|dist)-packages/|<frozen |/node_modules/|[ (]node:|\bat (?:java|jdk|sun)\."
    r"|/go/(?:src/(?:runtime|net|os)|pkg/mod)/|/rustc/"
)
_STEPS = sorted(range(-60, 61), key=abs)
"""How many lines away from a service's error its excerpt may reach."""
_CROWDING = 0.7
"""What a line's score loses for each line of the excerpt that is next to it, or that begins with the same word."""
_SAMENESS = 0.4
"""What it loses for each line of the excerpt that, like it, is a real error or is none."""


class _Place(NamedTuple):
    stream: int
    number: int


_Log = dict[_Place, Line]


def find_in_logs(streams: Mapping[str, str], weights: Mapping[str, float] = WEIGHTS) -> Finding:
    """`streams` holds masked text under `stdout` and `stderr`, or under `output`."""
    # Nothing tells how two streams were interleaved. A program's last words are more often on stderr, so it goes last.
    read = [read_lines(streams[name]) for name in sorted(streams, key=lambda name: (name == "stderr", name))]
    log = {_Place(stream, number): line for stream, lines in enumerate(read) for number, line in enumerate(lines)}
    if not log:
        return NOTHING
    endings = [ending_of(lines) for lines in read]
    # A service's last fault is its error. A build goes on after a fault, so there the scores decide.
    error = _ending_of_service(log, endings)
    if error and _is_build(log, error):
        error = None
    scores = {
        _Place(stream, number): score(features, weights)
        for stream, lines in enumerate(read)
        for number, features in features_of(lines, endings[stream])
    }
    real = {place for place in scores if is_real(log[place])}
    ranked = sorted(scores, key=lambda place: (scores[place], place), reverse=True)
    if error:
        shown = {place: scores[place] for place in ranked if _may_be_shown(log, place, error)}
        rivals = _spread(log, error, real, shown)
        excerpt = _distinct(log, chain(_trace_of(log, error), rivals, _neighbours(log, error)))
    else:
        error = max(ranked, key=lambda place: (place in real, log[place].signs.isdisjoint(("frame", "wrapper"))))
        error = _reason_of_test(log, error)
        excerpt = _distinct(log, _spread(log, error, real, {place: scores[place] for place in ranked}))
    return Finding(log[error].shown, "\n".join(log[place].text for place in sorted(excerpt)), is_real(log[error]))


def _may_be_shown(log: _Log, place: _Place, error: _Place) -> bool:
    """Beside a service's error, only other faults and its last words are worth the room."""
    signs = log[place].signs
    if not signs.isdisjoint(("frame", "survived", "ignored", "warning", "info")):
        return False
    return not signs.isdisjoint(FAULT_SIGNS) or ("logged" not in log[error].signs and "root" not in log[error].signs)


def _reason_of_test(log: _Log, place: _Place) -> _Place:
    """A failed test's name is followed by its exception, or preceded by what it reported."""
    if not log[place].signs.isdisjoint(("failed_test", "numbered")):
        for step in (*range(1, 9), -1):
            line = log.get(other := _Place(place.stream, place.number + step))
            if line and ("exception" if step > 0 else "located") in line.signs and is_real(line):
                return other
    return place


def _is_build(log: _Log, ending: _Place) -> bool:
    """A test runner has the last word, so before a crash only a compiler's error shows a build."""
    is_crash = gravity_of(log[ending]) >= Gravity.FATAL
    for place, line in log.items():
        if is_crash and place < ending:
            if "diagnostic" in line.signs and "complaint" in line.signs and is_real(line):
                return True
        elif "tally" in line.signs:
            if "logged" not in line.signs:
                return True
        elif not line.signs.isdisjoint(OF_A_BUILD) and is_real(line):
            return True
    return False


def _ending_of_service(log: _Log, endings: list[Ending | None]) -> _Place | None:
    claims = [
        (ending.gravity, "logged" in ending.line.signs, -ending.work_after, stream, ending.line)
        for stream, ending in enumerate(endings)
        if ending and ending.gravity > Gravity.ASIDE
    ]
    if not claims:
        last = next(reversed(log))
        return last if log[last].signs & {"logged", "access", "info"} else None
    gravity, is_logged, _, _, line = max(claims)
    if gravity < Gravity.ERROR and not is_logged:
        return None
    return next(place for place in reversed(log) if log[place] is line)


def _near(log: _Log, error: _Place) -> list[_Place]:
    """The nearest first."""
    return [place for step in _STEPS if (place := _Place(error.stream, error.number + step)) in log]


def _trace_of(log: _Log, error: _Place) -> Iterator[_Place]:
    """The error and, if it is an exception, the nearest frame of the program's own code and what it was wrapped in."""
    yield error
    if "root" in log[error].signs:
        near, side = _near(log, error), -1 if "after_frames" in log[error].signs else 1
        frames = (place for place in near if side * (place.number - error.number) > 0 and "frame" in log[place].signs)
        placed = [place for place in frames if _FRAME_WITH_A_PLACE.search(log[place].message)]
        yield from sorted(placed, key=lambda place: bool(_FRAME_OF_A_LIBRARY.search(log[place].message)))[:1]
        yield from islice((place for place in near if "wrapper" in log[place].signs), 2)


def _neighbours(log: _Log, error: _Place) -> Iterator[_Place]:
    yield from (place for place in _near(log, error) if log[place].signs.isdisjoint(("frame", "pointer")))


def _spread(log: _Log, error: _Place, real: set[_Place], scores: dict[_Place, float]) -> Iterator[_Place]:
    """The best lines, from several parts of the log, in case the error is not where it seems to be."""
    place = error
    while True:
        yield place
        scores.pop(place, None)
        if not scores:
            return
        word = log[place].message.partition(" ")[0]
        for other in scores:
            is_next = other.stream == place.stream and abs(other.number - place.number) <= 1
            if is_next or (word and log[other].message.startswith(word)):
                scores[other] -= _CROWDING
            if (other in real) == (place in real):
                scores[other] -= _SAMENESS
        place = max(scores, key=scores.__getitem__)


def _distinct(log: _Log, places: Iterable[_Place]) -> list[_Place]:
    """The first few lines that differ in more than their numbers."""
    chosen: dict[str, _Place] = {}
    for place in places:
        if not chosen or _LETTER.search(log[place].text):
            chosen.setdefault(_DIGITS.sub("", log[place].message), place)
        if len(chosen) == MAX_EXCERPT_LINES:
            break
    return list(chosen.values())
