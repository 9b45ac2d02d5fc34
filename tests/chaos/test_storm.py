import subprocess
import sys

import pytest

from tools.programs import CHECKOUT

# Its five faults hit the listener, the database and both schedulers, and one outruns both histories.
SEED = 28


@pytest.mark.slow
def test_a_short_storm_loses_nothing_outside_the_gaps_that_it_forces():
    command = [sys.executable, "-m", "tools.chaos", "--seed", str(SEED), "--faults", "5"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    gaps = next(line for line in done.stdout.splitlines() if line.startswith("gaps")).split()[1:]
    assert all(map(int, gaps)), done.stdout
