"""Scores how likely each line is to explain a failure, from its signs, its neighbours' and its place in the log."""

from collections import Counter
from collections.abc import Iterator, Mapping

from listener.model.error_lines.endings import Ending, gravity_of
from listener.model.error_lines.finding import Line
from listener.model.error_lines.lines import FAULT_SIGNS
from listener.model.error_lines.patterns import pattern

_LAST_LINES = 12
"""These are scored whatever their signs."""
_NOTABLE = FAULT_SIGNS | {"numbered", "demand_word", "remark_word", "diff"}
_OF_NEIGHBOURS = frozenset({"failed_test", "numbered", "diagnostic", "frame", "pointer", "generic", "assertion"})
_PLACE = pattern(r"\.[a-z]{1,5}[:(]\d|line \d")
_MOST_SCORED = 150
_LONGEST_TITLE = 30
_OPENING = 16
"""Lines that share so many first characters count as repeats."""

Features = dict[str, float]


def features_of(lines: list[Line], ending: Ending | None) -> Iterator[tuple[int, Features]]:
    """The numbers of the lines that are worth scoring, with their features, from the last line backwards."""
    count = len(lines)
    is_fault = [bool(gravity_of(line)) for line in lines]
    openings = Counter(line.message[:_OPENING] for line in lines)
    listed = set(_listed(lines))
    faults_after = scored = 0
    for number in range(count - 1, -1, -1):
        line, after = lines[number], count - 1 - number
        before = lines[number - 1].signs if number else set()
        is_listed = number in listed
        if after >= _LAST_LINES and not is_listed and line.signs.isdisjoint(_NOTABLE):
            continue
        features = dict.fromkeys(line.signs, 1.0)
        features["lines_after"] = (after + 1).bit_length() / 3
        features["faults_after"] = faults_after.bit_length() / 3
        features["faults_near"] = sum(is_fault[max(0, number - 3) : number + 4]) / 4
        features["fault"] = is_fault[number]
        features["last_fault"] = is_fault[number] and not faults_after
        features["last_line"] = not after
        features["ending"] = ending is not None and line is ending.line
        features["repeats"] = (openings[line.message[:_OPENING]] - 1).bit_length() / 3
        features["first_fault"] = is_fault[number] and not any(is_fault[max(0, number - 10) : number])
        features["listed"] = is_listed
        features["short"] = len(line.message) < 16
        features["has_place"] = _PLACE.search(line.message) is not None
        features["one_word"] = " " not in line.message
        features["quotes"] = any(quote in line.message for quote in "'\"`\u2018")
        for sign in before & _OF_NEIGHBOURS:
            features[f"after_{sign}"] = 1
        if after:
            for sign in lines[number + 1].signs & _OF_NEIGHBOURS:
                features[f"before_{sign}"] = 1
        yield number, features
        faults_after += is_fault[number]
        if (scored := scored + 1) == _MOST_SCORED:
            return


def _listed(lines: list[Line]) -> Iterator[int]:
    """The lines just under a failed test's name, or under a title such as `Failed examples:`."""
    for number, line in enumerate(lines):
        is_title = "fail_word" in line.signs and len(line.message) < _LONGEST_TITLE
        if is_title or not line.signs.isdisjoint(("failed_test", "numbered")):
            yield from (number + 1, number + 2)


def score(features: Features, weights: Mapping[str, float]) -> float:
    # Whole hundredths, so that the order of a set's members can't change the sum.
    return sum(round(100 * weights.get(name, 0) * value) for name, value in features.items() if value) / 100
