"""`python -m tools.chaos`. Exits 1 on a violation, and then keeps its directory."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from listener.streams.tasks import leaf
from tools.chaos.outage import outage
from tools.chaos.plan import plan
from tools.chaos.stage import StuckError
from tools.chaos.storm import storm

_SHOWN = 40


def main() -> int:
    options = _options()
    directory = Path(tempfile.mkdtemp(prefix="alloclog-chaos-"))
    print(f"Seed {options.seed}; logs are in {directory}", flush=True)
    if options.run == "outage":
        run = outage(directory, options.seed, options.seconds)
    else:
        run = storm(
            directory, list(plan(options.seed, options.faults, options.listeners)), options.seed, options.listeners
        )
    try:
        violations = asyncio.run(run)
    except* StuckError as stuck:
        violations = [f"stuck: {leaf(stuck)}"]
    if not violations:
        shutil.rmtree(directory)
        print("\nNo violation")
        return 0
    (directory / "violations.txt").write_text("".join(f"{violation}\n" for violation in violations))
    print("", *violations[:_SHOWN], f"{len(violations)} violations; all is kept in {directory}", sep="\n")
    return 1


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.chaos", description=__doc__)
    parser.add_argument("run", nargs="?", choices=("storm", "outage"), default="storm")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=_positive, default=200, help="of a storm (default: 200)")
    parser.add_argument("--listeners", type=int, choices=(1, 2), default=1, help="of a storm (default: 1)")
    parser.add_argument("--seconds", type=_positive, default=600, help="of an outage (default: 600)")
    return parser.parse_args()


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be a whole number above zero")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
