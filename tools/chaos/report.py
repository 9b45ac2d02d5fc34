"""Reads the views at the end of a run, and prints how they compare with the records."""

import os
import pickle
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools.chaos import views
from tools.chaos.checks import Comparison
from tools.chaos.plan import Episode
from tools.chaos.stage import Stage


async def report(stage: Stage, episodes: Sequence[Episode], directory: Path) -> list[str]:
    """Returns the violations. If there are any, the evidence is left in the directory."""
    comparisons = {
        record.cluster: Comparison(
            record,
            await views.read(stage.database_url, record.cluster),
            episodes,
            (stage.began, stage.ended),
            redundant=len(stage.listeners) > 1,
        )
        for record in stage.records
    }
    evidence = pickle.dumps(comparisons)
    found = {cluster: comparison.findings() for cluster, comparison in comparisons.items()}
    print(f"\n{'':36}" + "".join(f"{cluster:>18}" for cluster in found))
    for figure in next(iter(found.values())).figures:
        print(f"{figure:36}" + "".join(f"{each.figures[figure]!s:>18}" for each in found.values()))
    violations = [f"{cluster}: {violation}" for cluster, each in found.items() for violation in each.violations]
    for listener in stage.listeners:
        log = (listener.directory / "listener.log").read_text()
        if "Traceback" in log or "failed unexpectedly" in log:
            violations.append(f"{listener.directory.name} logged an error of its own")
    if violations:
        (directory / "comparisons.pickle").write_bytes(evidence)
        _dump(stage, directory / "database.dump")
    return violations


def _dump(stage: Stage, path: Path) -> None:
    command = [f"{stage.postgres.programs}/pg_dump", "--format=custom", f"--file={path}", stage.database_url]
    subprocess.run(command, env={"PATH": os.defpath}, check=False)
