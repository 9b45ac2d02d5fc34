"""The samples that a listener has credited to runs, until they are spooled. It reads no clock."""

from collections import defaultdict

from msgspec import Struct

from listener.model.entries import Measurement
from listener.model.times import MINUTE, SECOND, Micros
from listener.model.usage import summaries
from listener.model.usage.readings import Reading, RunSpan

# Each write replaces a whole summary, so an old run's samples are gathered: for a tenth of its age, up to this.
_LONGEST_HOLD = 5 * MINUTE
# A driver's first look at a process comes before the program has loaded. It has no earlier CPU time to compare with,
# so it reports none, and one driver repeats that look for five seconds.
_FIRST_LOOK = 7 * SECOND


class _Account(Struct, gc=False):
    taken: int
    """Goes on from the stored count. Merging takes the greater, so listeners never add up each other's samples."""
    last_at: Micros = 0
    unspooled: Measurement | None = None


class Ledger:
    def __init__(self) -> None:
        self._accounts: defaultdict[str, dict[str, _Account]] = defaultdict(dict)
        self._due: defaultdict[int, list[_Account]] = defaultdict(list)
        """By the second in which they are."""

    def credit(self, run: RunSpan, reading: Reading, now: Micros) -> None:
        account = self._accounts[run.allocation_id].setdefault(run.run_id, _Account(run.taken))
        if reading.at == account.last_at or (reading.cpu == 0 and reading.at < run.started_at + _FIRST_LOOK):
            return
        account.taken += 1
        summary = summaries.of_reading(run, reading, account.taken)
        if run.finished_at or not account.last_at:
            self._due[0].append(account)
        elif account.unspooled is None:
            self._due[(now + min((reading.at - run.started_at) // 10, _LONGEST_HOLD)) // SECOND].append(account)
        account.last_at = reading.at
        account.unspooled = summaries.merged(account.unspooled, summary) if account.unspooled else summary

    def hasten(self, allocation_id: str) -> None:
        """Something has happened to the allocation, and someone may soon ask why."""
        if accounts := self._accounts.get(allocation_id):
            self._due[0] += [account for account in accounts.values() if account.unspooled]

    def forget(self, before: Micros) -> None:
        """The runs whose last sample is older, and spooled. Their counts are read again if need be."""
        for allocation_id, accounts in list(self._accounts.items()):
            for run_id in [key for key, own in accounts.items() if own.last_at < before and not own.unspooled]:
                del accounts[run_id]
            if not accounts:
                del self._accounts[allocation_id]

    def take(self, now: Micros | None = None, most: int | None = None) -> list[Measurement]:
        """The summaries that are due; without a time, all."""
        found: list[Measurement] = []
        for second in sorted(second for second in self._due if now is None or second <= now // SECOND):
            accounts = self._due[second]
            while accounts and len(found) != most:
                account = accounts.pop()
                if account.unspooled:
                    found.append(account.unspooled)
                    account.unspooled = None
            if not accounts:
                del self._due[second]
        return found
