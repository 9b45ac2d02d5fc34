"""One step through a cluster's oldest revisions. It leaves the database as a rebuild would.

Work goes from the top down: an owner with all that it owns, if all of that is over; else the lives that it has had
before under the same name, and its past instances; else its allocations one by one. Other revisions go once nothing
kept rests on them.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from listener.model.dossier import FOREVER, Dossier, Extraction, Rules
from listener.model.entries import Form
from listener.model.rows import Document, Instance, JobVersion, Row
from listener.store import tombstones
from listener.store.retention import finding
from listener.store.retention.finding import UNKNOWN, Allocation
from listener.store.retention.removing import Removal
from listener.store.revisions import RevisionKey, key_of
from listener.store.tombstones import BRIEF, LASTING, Tombstone
from listener.upkeep.retention.evidence import Evidence, concerns, id_of, withdraw
from listener.upkeep.retention.jobs_and_nodes import OtherObjects, Waiting
from listener.upkeep.retention.rollouts import Rollouts, are_rollouts


class Step:
    def __init__(self, rules: Rules, version: int, waiting: Waiting, cutoff: datetime, remove: Removal) -> None:
        self._store = remove.store
        self._evidence = Evidence(remove, rules, version)
        self._waiting = waiting
        self._cutoff = self._reached = cutoff
        self._gone: set[str] = set()
        self._remove = remove

    async def run(self, page: Sequence[RevisionKey], reached: datetime) -> None:
        """An object is removed whole only if all its revisions, and all that refer to it, were stored by `reached`."""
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
        # An owner can have one itself, as a Job has in a workflow's run.
        standings |= await finding.standings(*self._store, tops - standings.keys())
        tops = {standings.get(top, UNKNOWN).owner or top for top in tops}
        dossiers = await self._evidence.load(tops)
        rows = {subject: self._evidence.diagnose(dossier) for subject, dossier in dossiers.items()}
        # What has no rows of its own, and owns nothing, is only the sum of revisions that can go one by one.
        owned = {standing.owner for standing in standings.values()}
        rolling = {subject for subject in dossiers if are_rollouts(rows[subject]) and subject not in owned}
        owners = {s: dossier for s, dossier in dossiers.items() if s not in rolling and (rows[s] or s in owned)}
        await self._remove_owners(owners, rows)
        await self._remove_lives({s: dossier for s, dossier in owners.items() if id_of(s) not in self._gone}, rows)
        for subject in owners:
            if id_of(subject) not in self._gone and len(_instances(rows[subject])) > 1:
                await self._remove_past_instances(subject, owners, rows)
        await self._remove_expired([a for a in allocations.values() if a.expired and a.id not in self._gone], rows)
        self._gone |= await Rollouts(self._remove, self._evidence, reached).run(rolling)
        await OtherObjects(self._remove, self._evidence, self._waiting, reached).run(others, self._gone)

    async def _remove_owners(self, owners: dict[str, Dossier], rows: dict[str, list[Row]]) -> None:
        quiet = await finding.quiet(*self._store, [id_of(subject) for subject in owners], self._reached)
        standings = await finding.standings(*self._store, owners)
        instances = {subject: _instances(rows[subject]) for subject in owners if id_of(subject) in quiet}
        over = await finding.outcomes(*self._store, _union(instances.values()), self._reached)

        def is_over(subject: str) -> bool:
            standing = standings.get(subject, UNKNOWN)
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
        ended = _union(instances[subject] for subject in chosen)
        indirect = await finding.allocations(*self._store, ended, self._reached, by="job_instance_id")
        await self._remove_allocations(
            {*indirect.values(), *(allocations[id_of(m)] for m in leaving if id_of(m) in allocations)}
        )
        await self._remove_members([m for m in leaving if id_of(m) not in allocations], owners)
        finals = {subject for subject in chosen if any(over[own] for own in instances[subject])}
        lasts = {subject: LASTING if standings.get(subject, UNKNOWN).expected else BRIEF for subject in chosen}
        await tombstones.add(*self._store, [Tombstone(id_of(s), lasts[s], s in finals) for s in chosen])
        await self._remove.instances(ended, self._cutoff)
        await self._remove_whole(chosen, [row for subject in chosen for row in rows[subject]])

    async def _remove_lives(self, owners: dict[str, Dossier], rows: dict[str, list[Row]]) -> None:
        """Prune the earlier lives of a job whose name is in use again: all that came before its last old deletion."""
        bounds = [(dossier.kind, dossier.id, Form.DELETED, FOREVER) for dossier in owners.values()]
        prefixes = await self._evidence.extract(await finding.prefixes(*self._store, bounds, self._reached))
        for subject, extractions in prefixes.items():
            if extractions[-1].revision.form >= Form.DELETED:
                await self._remove_part(subject, extractions, owners, rows)

    async def _remove_past_instances(
        self, subject: str, owners: dict[str, Dossier], rows: dict[str, list[Row]]
    ) -> None:
        """Prune the old runs of a job that is submitted again and again: the revisions of each one's versions."""
        over = await finding.outcomes(*self._store, _instances(rows[subject]), self._cutoff)
        if not over:
            return
        keys = await finding.revisions_of(*self._store, [id_of(subject)])
        old = set(await finding.revisions_of(*self._store, [id_of(subject)], stored_by=self._reached))
        extractions = (await self._evidence.extract(keys)).get(subject, [])
        versions = {row.id: row.job_instance_id for row in rows[subject] if isinstance(row, JobVersion)}
        by_instance: dict[str | None, list[Extraction]] = {}
        for each in extractions:
            shown = next((row.id for row in each.rows if isinstance(row, Document)), "")
            by_instance.setdefault(versions.get(shown), []).append(each)
        for instance_id, own in by_instance.items():
            if instance_id in over and all(
                each.revision.form < Form.DELETED and key_of(each.revision) in old for each in own
            ):
                await self._remove_part(subject, own, owners, rows)

    async def _remove_part(
        self, subject: str, extractions: list[Extraction], owners: dict[str, Dossier], rows: dict[str, list[Row]]
    ) -> None:
        """Remove these revisions of an owner with their instances, if those are over and the rest reads as before."""
        [dossier] = (await self._evidence.load([subject])).values()
        for fact in (fact for each in extractions for fact in each.facts if fact.subject == subject):
            withdraw(dossier, fact)
        kept = self._evidence.diagnose(dossier)
        if not kept or any(row not in rows[subject] for row in kept):
            return
        lost = [row for row in rows[subject] if row not in kept]
        instances = _instances(lost)
        if instances != (await finding.outcomes(*self._store, instances, self._cutoff)).keys():
            return
        placements = await finding.placements(*self._store, instances)
        if placements != await finding.quiet(*self._store, placements, self._cutoff):
            return
        allocations = await finding.allocations(*self._store, instances, self._cutoff, by="job_instance_id")
        await self._remove_allocations(allocations.values())
        members = (await finding.members(*self._store, [subject])).get(subject, [])
        await self._remove_members([member for member in members if id_of(member) in placements], owners)
        await self._remove.instances(instances, self._cutoff)
        await self._remove.rows(lost)
        await self._evidence.drop(extractions)
        rows[subject] = kept

    async def _remove_expired(self, expired: list[Allocation], rows: dict[str, list[Row]]) -> None:
        """An instance that no owner accounts for, such as a bare pod, goes with the last of its allocations."""
        instances = {allocation.instance_id for allocation in expired if allocation.instance_id}
        owned = {own: subject for subject, found in rows.items() for own in _instances(found) & instances}
        over = (await finding.outcomes(*self._store, instances - owned.keys(), self._reached)).keys()
        last = await finding.allocations(*self._store, over, self._reached, by="job_instance_id")
        recorded = {key.id for key in await finding.revisions_of(*self._store, {id_of(s) for s in owned.values()})}
        unrecorded = [own for own, subject in owned.items() if id_of(subject) not in recorded]
        staying = await finding.witnesses(*self._store, instances - over, unrecorded, [a.id for a in expired])
        await self._remove_allocations({*last.values(), *(a for a in expired if a.id not in staying)})
        await self._remove.instances(over, self._cutoff)

    async def _remove_allocations(self, allocations: Collection[Allocation]) -> None:
        await tombstones.add(*self._store, [Tombstone(a.id, LASTING, a.final, a.namespace) for a in allocations])
        await self._remove.allocations([allocation.id for allocation in allocations])
        self._gone.update(allocation.id for allocation in allocations)

    async def _remove_members(self, subjects: Collection[str], owners: dict[str, Dossier]) -> None:
        """Remove what belongs to an owner besides its allocations, such as evaluations."""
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
        await self._evidence.drop([each for found in (await self._evidence.extract(own)).values() for each in found])
        self._gone |= ids


def _union(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)


def _instances(rows: Iterable[Row]) -> set[str]:
    return {row.id for row in rows if isinstance(row, Instance)}
