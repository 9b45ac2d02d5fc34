"""One step through a cluster's oldest revisions. It leaves the database as a rebuild would.

Work goes from the top down: an owner with all that it owns, if all of that is over; else the lives that it has had
before under the same name; else its allocations one by one. Other revisions go once nothing kept rests on them.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from listener.model.dossier import Dossier
from listener.model.entries import Form
from listener.model.facts import Extraction
from listener.model.rows import Instance, JobVersion, Row
from listener.model.rules import FOREVER, Rules
from listener.model.times import Micros
from listener.pipeline.retention.evidence import Evidence, concerns, holds, id_of, spans, withdraw
from listener.store import tombstones
from listener.store.retention import finding, keys
from listener.store.retention.finding import Allocation, Standing
from listener.store.retention.keys import RevisionKey
from listener.store.retention.removing import Removal
from listener.store.tombstones import BRIEF, LASTING, Tombstone

Waiting = dict[str, set[str]]
"""For the id of something kept, the old objects that are kept only for what they say of it."""

_UNKNOWN = Standing(None, False, False, False)


class Step:
    def __init__(self, remove: Removal, rules: Rules, waiting: Waiting, cutoff: datetime) -> None:
        self._store = remove.store
        self._evidence = Evidence(*remove.store, rules)
        self._waiting = waiting
        self._cutoff = self._reached = cutoff
        self._gone: set[str] = set()
        self._remove = remove

    async def run(self, page: list[RevisionKey], reached: datetime) -> None:
        """Nothing goes whole before the steps have reached all of it, and so have met all that speaks of it."""
        self._reached = reached
        allocations = await finding.allocations(*self._store, {key.id for key in page}, reached)
        others = await self._evidence.extract([key for key in page if key.id not in allocations])
        subjects = {key.subject for key in page}
        for subject, extractions in others.items():
            for extraction in extractions:
                subjects.update(fact.subject for fact in extraction.facts)
                for other in concerns(extraction):
                    self._waiting.setdefault(other, set()).add(id_of(subject))
        spoken_of = {other for found in others.values() for extraction in found for other in concerns(extraction)}
        more = await finding.allocations(*self._store, spoken_of - allocations.keys(), reached)
        expired = [own for own, allocation in more.items() if allocation.expired]
        subjects.update(key.subject for key in await finding.revisions_of(*self._store, expired))
        allocations |= more

        standings = await finding.standings(*self._store, subjects)
        alive = {own for own, allocation in allocations.items() if not allocation.expired}
        tops = {
            standing.owner or subject
            for subject, standing in standings.items()
            if id_of(subject) not in alive and (standing.owner or id_of(subject) not in allocations)
        }
        dossiers = await self._evidence.load(tops)
        rows = {subject: self._evidence.diagnose(dossier) for subject, dossier in dossiers.items()}
        # What has no rows of its own, and owns nothing, is only the sum of revisions that can go one by one.
        owned = {standing.owner for standing in standings.values()}
        owners = {subject: dossier for subject, dossier in dossiers.items() if rows[subject] or subject in owned}
        await self._remove_owners(owners, rows)
        await self._remove_lives({s: dossier for s, dossier in owners.items() if id_of(s) not in self._gone}, rows)
        await self._thin([a for a in allocations.values() if a.expired and a.id not in self._gone], rows)
        released = {own for gone in self._gone for own in self._waiting.pop(gone, ())}
        await self._remove_others(others, released)

    async def _remove_owners(self, owners: dict[str, Dossier], rows: dict[str, list[Row]]) -> None:
        quiet = await finding.quiet(*self._store, [id_of(subject) for subject in owners], self._reached)
        standings = await finding.standings(*self._store, owners)
        instances = {subject: _instances(rows[subject]) for subject in owners if id_of(subject) in quiet}
        over = await finding.outcomes(*self._store, _union(instances.values()), self._reached)

        def is_over(subject: str) -> bool:
            standing = standings.get(subject, _UNKNOWN)
            launches = any(isinstance(row, JobVersion) and row.job_instance_id is None for row in rows[subject])
            ended = [row.active is False for row in rows[subject] if isinstance(row, Instance)]
            # A job that has ended may stay listed for good.
            alive = standing.expected and (launches or not ended or not all(ended))
            return not (alive or standing.hosts or standing.owner) and instances[subject] <= over.keys()

        chosen = [subject for subject in instances if is_over(subject)]
        members = await finding.members(*self._store, chosen)
        ids = {id_of(member) for found in members.values() for member in found}
        allocations = await finding.allocations(*self._store, ids, self._reached)
        done = {own for own, allocation in allocations.items() if allocation.expired}
        done |= await finding.quiet(*self._store, ids - allocations.keys(), self._reached)
        chosen = [subject for subject in chosen if all(id_of(member) in done for member in members.get(subject, ()))]
        leaving = [member for subject in chosen for member in members.get(subject, ())]
        await self._remove_allocations([allocations[id_of(m)] for m in leaving if id_of(m) in allocations])
        await self._remove_members([m for m in leaving if id_of(m) not in allocations], owners)
        finals = {subject for subject in chosen if any(over[own] for own in instances[subject])}
        lasts = {subject: LASTING if standings.get(subject, _UNKNOWN).expected else BRIEF for subject in chosen}
        await tombstones.add(*self._store, [Tombstone(id_of(s), lasts[s], s in finals) for s in chosen])
        await self._remove.instances(_union(instances[subject] for subject in chosen))
        await self._remove_whole(chosen, [row for subject in chosen for row in rows[subject]])

    async def _remove_lives(self, owners: dict[str, Dossier], rows: dict[str, list[Row]]) -> None:
        """A name can be used again, for ever. What came before its last old deletion is then history by itself."""
        bounds = [(dossier.kind, dossier.id, Form.DELETED, FOREVER) for dossier in owners.values()]
        prefixes = await self._evidence.extract(await finding.prefixes(*self._store, bounds, self._reached))
        for subject, extractions in prefixes.items():
            [dossier] = (await self._evidence.load([subject])).values()
            for fact in (fact for each in extractions for fact in each.facts if fact.subject == subject):
                withdraw(dossier, fact)
            kept = self._evidence.diagnose(dossier)
            if (
                not kept
                or any(row not in rows[subject] for row in kept)
                or extractions[-1].revision.form < Form.DELETED
            ):
                continue
            lost = [row for row in rows[subject] if row not in kept]
            instances = _instances(lost)
            if instances != (await finding.outcomes(*self._store, instances, self._cutoff)).keys():
                continue
            placements = await finding.placements(*self._store, instances)
            if placements != await finding.quiet(*self._store, placements, self._cutoff):
                continue
            allocations = await finding.allocations(*self._store, instances, self._cutoff, by="job_instance_id")
            await self._remove_allocations(allocations.values())
            members = (await finding.members(*self._store, [subject])).get(subject, [])
            await self._remove_members([member for member in members if id_of(member) in placements], owners)
            await self._remove.instances(instances)
            await self._remove.rows(lost)
            await self._drop(extractions)

    async def _thin(self, expired: list[Allocation], rows: dict[str, list[Row]]) -> None:
        """An instance that no owner accounts for, such as a bare pod, goes with the last of its allocations."""
        instances = {allocation.instance_id for allocation in expired if allocation.instance_id}
        owned = {own: subject for subject, found in rows.items() for own in _instances(found) & instances}
        over = (await finding.outcomes(*self._store, instances - owned.keys(), self._reached)).keys()
        last = await finding.allocations(*self._store, over, self._reached, by="job_instance_id")
        recorded = {key.id for key in await finding.revisions_of(*self._store, {id_of(s) for s in owned.values()})}
        unrecorded = [own for own, subject in owned.items() if id_of(subject) not in recorded]
        staying = await finding.witnesses(*self._store, instances - over, unrecorded, [a.id for a in expired])
        await self._remove_allocations({*last.values(), *(a for a in expired if a.id not in staying)})
        await self._remove.instances(over)

    async def _remove_others(self, page: dict[str, list[Extraction]], released: set[str]) -> None:
        """Nodes, Events, evaluations and the like, and the superseded revisions of anything but an allocation."""
        ids = ({id_of(subject) for subject in page} | released) - self._gone
        quiet = await finding.quiet(*self._store, ids, self._reached)
        left = await finding.revisions_of(*self._store, ids)
        standings = await finding.standings(*self._store, {key.subject for key in left})
        ended = {key.subject for key in left if key.id in quiet and not standings.get(key.subject, _UNKNOWN).expected}
        passed = {keys.key_of(extraction.revision) for found in page.values() for extraction in found}
        objects = await self._evidence.extract([key for key in left if key in passed or key.subject in ended])
        newest = {key.subject: key for key in left}

        everything = [extraction for found in objects.values() for extraction in found]
        allocations = await finding.allocations(*self._store, _union(map(concerns, everything)), self._reached)
        dossiers = await self._evidence.load(fact.subject for extraction in everything for fact in extraction.facts)
        tied = {s for s, each in (await finding.standings(*self._store, dossiers)).items() if each.owns or each.owner}
        shown = {s for s, dossier in dossiers.items() if s in tied or self._evidence.diagnose(dossier)}
        stored = await keys.stored(*self._store, (row for extraction in everything for row in extraction.rows))
        spanning = [extraction.revision.observed_at for extraction in everything if spans(extraction)]
        first_work = await finding.first_work(*self._store, max(spanning)) if spanning else {}

        whole, dropped, bounds = set(), [], []
        for subject, extractions in objects.items():
            if _union(map(concerns, extractions)) & allocations.keys():
                continue
            held = [(e, fact.subject) for e in extractions for fact in e.facts if holds(dossiers[fact.subject], fact)]
            needed_from = _needed_from(extractions, first_work)
            revision = extractions[-1].revision
            standing = standings.get(subject, _UNKNOWN)
            is_needed = standing.hosts or subject in shown or any(about in shown for _, about in held)
            if subject in ended and not is_needed and needed_from > revision.observed_at:
                whole.add(revision.id)
                dropped += extractions
            elif any(map(spans, extractions)):
                bounds.append((revision.kind, revision.id, Form.FULL, needed_from))
            else:
                useful = {id(extraction) for extraction, _ in held}
                dropped += [
                    each
                    for each in extractions
                    if id(each) not in useful
                    and each.revision.form < Form.DELETED
                    and keys.key_of(each.revision) != newest[subject]
                    and not any(keys.identity(row) in stored for row in each.rows)
                ]
        # The last of each prefix stays: it is the state in force when the kept history begins.
        prefixes = await self._evidence.extract(await finding.prefixes(*self._store, bounds, self._reached))
        dropped += [extraction for found in prefixes.values() for extraction in found[:-1]]
        await tombstones.add(*self._store, [Tombstone(own, BRIEF) for own in whole])
        await self._drop(dropped)
        for extraction in dropped:
            for other in concerns(extraction) if extraction.revision.id in whole else ():
                self._stop_waiting(other, extraction.revision.id)

    def _stop_waiting(self, other: str, own: str) -> None:
        waiting = self._waiting.get(other, set())
        waiting.discard(own)
        if not waiting:
            self._waiting.pop(other, None)

    async def _remove_allocations(self, allocations: Collection[Allocation]) -> None:
        await tombstones.add(*self._store, [Tombstone(a.id, LASTING, a.final, a.namespace) for a in allocations])
        await self._remove.allocations([allocation.id for allocation in allocations])
        self._gone.update(allocation.id for allocation in allocations)

    async def _remove_members(self, subjects: Collection[str], owners: dict[str, Dossier]) -> None:
        """What an owner has besides allocations."""
        standings = await finding.standings(*self._store, subjects)
        dossiers = await self._evidence.load(standings)
        rows = [
            row for s, d in dossiers.items() for row in self._evidence.diagnose(d, owners.get(standings[s].owner or ""))
        ]
        await tombstones.add(*self._store, [Tombstone(id_of(subject), BRIEF) for subject in subjects])
        await self._remove_whole(subjects, rows)

    async def _remove_whole(self, subjects: Collection[str], diagnosed: list[Row]) -> None:
        ids = {id_of(subject) for subject in subjects}
        own = [key for key in await finding.revisions_of(*self._store, ids) if key.subject in subjects]
        await self._remove.rows(diagnosed)
        await self._remove.dossiers(subjects)
        await self._drop([each for found in (await self._evidence.extract(own)).values() for each in found])
        self._gone |= ids

    async def _drop(self, extractions: Collection[Extraction]) -> None:
        """Remove revisions, with the rows and the facts that they gave."""
        await self._remove.revisions([keys.key_of(extraction.revision) for extraction in extractions])
        await self._remove.rows(row for extraction in extractions for row in extraction.rows)
        facts = [fact for extraction in extractions for fact in extraction.facts]
        dossiers = await self._evidence.load(fact.subject for fact in facts)
        changed = {fact.subject: dossiers[fact.subject] for fact in facts if holds(dossiers[fact.subject], fact)}
        for fact in facts:
            withdraw(dossiers[fact.subject], fact)
        await self._remove.dossiers(changed)
        await self._evidence.save(changed.values())


def _union(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)


def _instances(rows: Iterable[Row]) -> set[str]:
    return {row.id for row in rows if isinstance(row, Instance)}


def _needed_from(extractions: Iterable[Extraction], first_work: dict[str | None, Micros]) -> Micros:
    """When the oldest kept allocation began that the object's spans may bear on: of its node, or else of any."""
    rows = [row for extraction in extractions for row in spans(extraction)]
    nodes = {node for row in rows if (node := getattr(row, "node", None))}
    return min((first_work.get(node, FOREVER) for node in (nodes or first_work if rows else ())), default=FOREVER)
