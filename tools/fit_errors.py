"""Fits the weights of the lines' features on LogChunks, and measures how often the error and the excerpt are right.

python -m tools.fit_errors ../shared/wild/logs/logchunks.ndjson.zst [--write]
"""

import argparse
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import zstandard

from listener.model.error_lines import find_in_logs, weights
from listener.model.error_lines.endings import ending_of
from listener.model.error_lines.lines import read_lines, uncoloured
from listener.model.error_lines.scoring import Features, features_of

DEFAULT_TAIL = 16 * 2**10
WHOLE = 64 * 2**10
FOLDS = 5
STEPS = 60
RATE = 0.4
SHRINKAGE = 0.005
"""How strongly weights are drawn to zero. The logs of one project are alike, so there is less data than it seems."""


class Build(NamedTuple):
    project: str
    log: str
    marked: list[str]

    def tail(self, size: int) -> str:
        content = self.log.encode()
        return self.log if len(content) <= size else content[-size:].decode(errors="ignore").partition("\n")[2]

    def is_hit(self, line: str) -> bool:
        shown = _bare(line)
        return len(shown) >= 8 and any(marked in shown or shown in marked for marked in self.marked)


Choice = list[tuple[Features, bool]]
"""The lines of one log that are scored, and whether each is a hit."""


def _bare(line: str) -> str:
    return re.sub(r"\s", "", uncoloured(line))


def read_builds(path: Path) -> list[Build]:
    with zstandard.open(path, "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return [
        Build(row["project"], row["log"], [line for line in map(_bare, row["reason"]) if len(line) >= 8])
        for row in rows
    ]


def choice_of(build: Build) -> Choice:
    lines = read_lines(build.tail(DEFAULT_TAIL))
    return [
        ({name: value for name, value in features.items() if value}, build.is_hit(lines[number].shown))
        for number, features in features_of(lines, ending_of(lines))
    ]


def fit(choices: Iterable[Choice]) -> dict[str, float]:
    """Maximises the probability that a softmax over each log's lines gives to its hits, by AdaGrad."""
    usable = [choice for choice in choices if any(is_hit for _, is_hit in choice)]
    fitted: dict[str, float] = defaultdict(float)
    squares: dict[str, float] = defaultdict(lambda: 1e-3)
    for _ in range(STEPS):
        slopes: dict[str, float] = defaultdict(float)
        for choice in usable:
            odds = [math.exp(sum(fitted[name] * value for name, value in line.items())) for line, _ in choice]
            of_all, of_hits = sum(odds), sum(odd for odd, (_, is_hit) in zip(odds, choice, strict=True) if is_hit)
            for odd, (line, is_hit) in zip(odds, choice, strict=True):
                pull = is_hit * odd / of_hits - odd / of_all
                for name, value in line.items():
                    slopes[name] += pull * value
        for name, total in slopes.items():
            slope = total / len(usable) - SHRINKAGE * fitted[name]
            squares[name] += slope**2
            fitted[name] += RATE * slope / math.sqrt(squares[name])
    return {name: round(weight, 2) for name, weight in sorted(fitted.items()) if round(weight, 2)}


def hits(build: Build, size: int, fitted: Mapping[str, float]) -> tuple[bool, bool]:
    """Whether the error is a hit, and whether the excerpt has one."""
    found = find_in_logs({"output": build.tail(size)}, fitted)
    return build.is_hit(found.error or ""), any(map(build.is_hit, (found.excerpt or "").split("\n")))


def _report(label: str, results: Sequence[tuple[bool, bool]]) -> None:
    errors, excerpts = (sum(column) / len(results) for column in zip(*results, strict=True))
    print(f"{label:<34} error {errors:.1%}  excerpt {excerpts:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the weights that alloclog uses")
    arguments = parser.parse_args()
    builds = read_builds(arguments.logs)
    choices = [choice_of(build) for build in builds]
    fold_of = {project: number % FOLDS for number, project in enumerate(sorted({build.project for build in builds}))}
    without_fold = [
        fit(choice for build, choice in zip(builds, choices, strict=True) if fold_of[build.project] != fold)
        for fold in range(FOLDS)
    ]
    fitted = fit(choices)
    for size in (DEFAULT_TAIL, WHOLE):
        held_out = [hits(build, size, without_fold[fold_of[build.project]]) for build in builds]
        _report(f"{size // 1024} KiB, cross-validated", held_out)
        _report(f"{size // 1024} KiB, fitted on all", [hits(build, size, fitted) for build in builds])
    if arguments.write:
        rows = "".join(f'    "{name}": {weight},\n' for name, weight in fitted.items())
        head = '"""What each feature adds to the score of a line. Written by `tools/fit_errors.py`."""'
        Path(weights.__file__).write_text(f"{head}\n\nWEIGHTS = {{\n{rows}}}\n")


if __name__ == "__main__":
    main()
