"""Many short faults, one episode after another."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from tools.chaos.checks import RECOVERY_SECONDS, clock
from tools.chaos.faults import Injector
from tools.chaos.plan import Episode
from tools.chaos.report import report
from tools.chaos.stage import staged


async def storm(directory: Path, episodes: Sequence[Episode], seed: int, listeners: int) -> list[str]:
    """Returns the violations."""
    async with staged(directory, seed, listeners) as stage:
        for episode in episodes:
            await Injector(stage, episode).run()
            for fault in episode.faults:
                whose = f" (listener {episode.victim + 1})" if listeners > 1 else ""
                print(f"{clock(fault.start)} {fault.end - fault.start:5.1f} s  {fault.name}{whose}")
            print(f"{clock(episode.recovered)} caught up", flush=True)
        await stage.settle()

        names = Counter(fault.name for episode in episodes for fault in episode.faults)
        print(f"\n{names.total()} faults in {len(episodes)} episodes and {stage.ended - stage.began:.0f} s")
        for name, count in sorted(names.items()):
            print(f"{count:5}  {name}")
        faults = [fault for episode in episodes for fault in episode.faults]
        long, struck = sum(bool(fault.outruns) for fault in faults), sum(fault.struck for fault in faults)
        print(f"{long} faults were long, and {struck} single requests were failed")
        waits = [episode.recovered - episode.healed for episode in episodes]
        print(f"The views caught up {median(waits):.1f} s after an episode (median), and {max(waits):.1f} s at worst")
        slow = [f"slow: catching up took {wait:.0f} s" for wait in waits if wait > RECOVERY_SECONDS]
        return slow + await report(stage, episodes, directory)
