"""Nodes, Events, evaluations, claims and the like, and the superseded revisions of anything but an allocation."""

from collections.abc import Iterable
from datetime import datetime

from listener.model.dossier import FOREVER, PRESENCE, Extraction
from listener.model.entries import Form
from listener.model.rows import ConfigState, Event, Row
from listener.model.times import Micros
from listener.store import derived, tombstones
from listener.store.retention import finding, keys
from listener.store.retention.finding import UNKNOWN
from listener.store.retention.removing import Removal
from listener.store.revisions import key_of
from listener.store.tombstones import BRIEF, Tombstone
from listener.upkeep.retention.evidence import Evidence, concerns, holds, id_of, spans

Waiting = dict[str, set[str]]
"""For an id, the old objects that refer to it. They are looked at again when it is pruned."""


class OtherObjects:
    def __init__(self, remove: Removal, evidence: Evidence, waiting: Waiting, reached: datetime) -> None:
        self._remove = remove
        self._store = remove.store
        self._evidence = evidence
        self._waiting = waiting
        self._reached = reached

    async def run(self, page: dict[str, list[Extraction]], gone: set[str]) -> None:
        released = {own for other in gone for own in self._waiting.pop(other, ())} - gone
        ids = ({id_of(subject) for subject in page} | released) - gone
        quiet = await finding.quiet(*self._store, ids, self._reached)
        # For an object that is still alive, only its revisions on this page are read, however many follow.
        passed = await keys.remaining(*self._store, [key_of(e.revision) for found in page.values() for e in found])
        left = {key for key in passed if key.id in ids} | {*await finding.revisions_of(*self._store, quiet | released)}
        standings = await finding.standings(*self._store, {key.subject for key in left})
        ended = {key.subject for key in left if key.id in quiet and not standings.get(key.subject, UNKNOWN).expected}
        objects = await self._evidence.extract(
            [k for k in left if k in passed or k.subject in ended or k.id in released]
        )
        superseded = {key for key, is_newest in passed.items() if not is_newest}

        everything = [extraction for found in objects.values() for extraction in found]
        kept = (await finding.allocations(*self._store, _concerned(everything), self._reached)).keys()
        dossiers = await self._evidence.load(fact.subject for extraction in everything for fact in extraction.facts)
        tied = {s for s, each in (await finding.standings(*self._store, dossiers)).items() if each.owns or each.owner}
        shown = {s for s, dossier in dossiers.items() if s in tied or self._evidence.diagnose(dossier)}
        stored = await keys.stored(*self._store, (row for extraction in everything for row in extraction.rows))
        spanning = [extraction.revision.observed_at for extraction in everything if _bears_on_work(extraction)]
        first_work = await finding.first_work(*self._store, max(spanning)) if spanning else {}

        whole: dict[str, list[Extraction]] = {}
        dropped: list[Extraction] = []
        restored: list[Row] = []
        bounds = []
        for subject, extractions in objects.items():
            revision, needed_from = extractions[-1].revision, _needed_from(extractions, first_work)
            held = [(e, fact.subject) for e in extractions for fact in e.facts if holds(dossiers[fact.subject], fact)]
            of_kept = not kept.isdisjoint(_concerned(extractions))
            is_needed = of_kept or standings.get(subject, UNKNOWN).hosts or any(about in shown for _, about in held)
            if subject in ended and subject not in shown and not is_needed and needed_from > revision.observed_at:
                whole[subject] = extractions
            elif any(map(_shares, extractions)):
                # It outlives some of the allocations that it served, and must not bring their rows back in a rebuild.
                for each in extractions if revision.id in released else ():
                    if concerns(each) & gone and kept.isdisjoint(concerns(each)):
                        dropped.append(each)
                    else:
                        restored += _shares(each)
            elif any(map(spans, extractions)):
                bounds.append((revision.kind, revision.id, Form.FULL, needed_from))
            elif not of_kept:
                useful = {each for each, _ in held}
                dropped += [
                    each
                    for each in extractions
                    if key_of(each.revision) in superseded and each not in useful and _is_superseded(each, stored)
                ]
        # The last of each prefix stays: it is the state in force when the kept history begins.
        prefixes = await self._evidence.extract(await finding.prefixes(*self._store, bounds, self._reached))
        dropped += [extraction for found in prefixes.values() for extraction in found[:-1]]
        await tombstones.add(*self._store, [Tombstone(id_of(subject), BRIEF) for subject in whole])
        await self._remove.dossiers(whole)
        await self._evidence.drop([*dropped, *(extraction for found in whole.values() for extraction in found)])
        await derived.write_rows(*self._store, restored, self._evidence.version)
        for subject, extractions in whole.items():
            for other in _concerned(extractions) & self._waiting.keys():
                self._waiting[other].discard(id_of(subject))
                if not self._waiting[other]:
                    del self._waiting[other]


def _concerned(extractions: Iterable[Extraction]) -> set[str]:
    return {other for extraction in extractions for other in concerns(extraction)}


def _shares(extraction: Extraction) -> list[Row]:
    """The revision's rows that belong to allocations, as a claim's grants do."""
    return [row for row in extraction.rows if "allocation_id" in row.table.key]


def _is_superseded(extraction: Extraction, stored: set[tuple[object, ...]]) -> bool:
    """Views date an end by the bare revision: one of a deletion, or one that no longer says anything."""
    is_bare = not extraction.rows and [fact.series for fact in extraction.facts] == [PRESENCE.name]
    is_shown = any(keys.identity(row) in stored for row in extraction.rows)
    return not (is_bare or is_shown or extraction.revision.form >= Form.DELETED)


def _bears_on_work(extraction: Extraction) -> list[Row]:
    """The revision's spans, or its node's event if that is evidence, as a reboot is for the runs that it ended."""
    events: list[Row] = [
        row for row in extraction.rows if isinstance(row, Event) and row.node and not row.of_allocation
    ]
    # Settings go by age alone, or one old allocation would keep every edit in its cluster.
    of_nodes = [row for row in spans(extraction) if not isinstance(row, ConfigState)]
    return of_nodes or (events if extraction.facts else [])


def _needed_from(extractions: Iterable[Extraction], first_work: dict[str | None, Micros]) -> Micros:
    """When the oldest kept allocation began that the object may bear on: of its node, or else of any."""
    rows = [row for extraction in extractions for row in _bears_on_work(extraction)]
    nodes: Iterable[str | None] = {node for row in rows if (node := getattr(row, "node", None))} or first_work
    return min((first_work.get(node, FOREVER) for node in nodes if rows), default=FOREVER)
