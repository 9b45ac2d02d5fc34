"""Keeps each run's excerpt in step with its log tails."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from listener.model.entries import Excerpt, LogTail
from listener.model.error_lines import find_in_logs
from listener.model.signatures import Patterns, signed_excerpt
from listener.pipeline.scrubber import Scrubber
from listener.store import excerpts
from listener.store.transactions import Connection, parts

# A tail may be a megabyte.
_RUNS_AT_A_TIME = 100


async def from_tails(
    connection: Connection, cluster: str, tails: Collection[LogTail], scrubber: Scrubber, patterns: Patterns
) -> None:
    """For tails that were just stored or changed. Their runs' other streams are read too, whenever those came."""
    for runs in parts(sorted({(tail.allocation_id, tail.run_id) for tail in tails}), _RUNS_AT_A_TIME):
        stored = await excerpts.read_tails(connection, cluster, runs)
        found = [Excerpt(run_id, own, *find_in_logs(streams)) for (own, run_id), streams in stored.items()]
        await excerpts.add(connection, cluster, _scrubbed(found, scrubber, patterns), replace=True)


async def without_tails(
    connection: Connection,
    cluster: str,
    found: Sequence[Excerpt],
    scrubber: Scrubber,
    patterns: Patterns,
    *,
    replace: bool,
) -> None:
    """For excerpts that have outlived their tails. They get today's masks and signatures."""
    await excerpts.add(connection, cluster, _scrubbed(found, scrubber, patterns), replace=replace)


def _scrubbed(found: Sequence[Excerpt], scrubber: Scrubber, patterns: Patterns) -> list[Excerpt]:
    """Dropping colour codes, or decoding a structured line, can uncover what the masks did not see in the log."""

    def scrub(text: str | None) -> str | None:
        return text and scrubber.redact_text(scrubber.masker.text(text))

    return [signed_excerpt(replace(each, error=scrub(each.error), text=scrub(each.text)), patterns) for each in found]
