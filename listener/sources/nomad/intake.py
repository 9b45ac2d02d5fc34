"""Nomad's stream frames and API replies as revisions."""

from listener.model.entries import Entry, Form, Revision
from listener.model.times import SECOND, from_nanos, plausible
from listener.sources.nomad import masking, templates
from listener.streams.decoding import Document, UnreadableError, mapping, mappings, storable
from listener.streams.intake import Intake, LastDigests, position_of
from listener.streams.masks import Masker

KINDS = ("Allocation", "Job", "Evaluation", "Deployment", "Node")
"""Also the names of the stream's topics."""

_SUMMARY_FIELDS = frozenset({"JobSummary", "JobModifyIndex", "Datacenters", "TaskGroups"})


def object_id(kind: str, item: Document) -> str | None:
    """A job's ID is unique only within its namespace."""
    own = item.get("ID")
    if not isinstance(own, str) or not own:
        return None
    return storable(f"{item.get('Namespace') or 'default'}/{own}" if kind == "Job" else own)


def _kind_of(item: Document) -> str | None:
    if "ID" not in item:
        return None
    if "TaskGroup" in item and "JobID" in item:
        return "Allocation"
    if "TriggeredBy" in item:
        return "Evaluation"
    if "JobID" in item and "TaskGroups" in item:
        return "Deployment"
    if "Datacenter" in item and "Status" in item:
        return "Node"
    return "Job" if "JobID" not in item and _SUMMARY_FIELDS & item.keys() else None


def _form_of(kind: str, item: Document) -> Form:
    if kind == "Allocation":
        stub = "JobVersion" in item and not item.get("AllocModifyIndex")
    elif kind == "Job":
        stub = "TaskGroups" not in item
    else:
        stub = kind == "Node" and "Meta" not in item
    return Form.STUB if stub else Form.FULL


class NomadIntake(Intake):
    def __init__(self, masker: Masker, *, live: bool) -> None:
        super().__init__(masker, live=live)
        self._nodes = LastDigests()

    def frame(self, frame: Document) -> list[Entry]:
        events = frame.get("Events") or []
        if not isinstance(events, list):
            return [self.reject("Nomad frame: Events is not a list", frame)]
        return [entry for event in events for entry in self._event(event, position_of(frame.get("Index")))]

    def listed(self, kind: str, item: object) -> list[Entry]:
        """An object or a stub from the HTTP API."""
        return self._object(kind, item, position_of(mapping(item).get("ModifyIndex")), deleted=False)

    def saved(self, document: Document, list_kind: str | None = None) -> list[Entry] | None:
        if "Events" in document and "Index" in document:
            return self.frame(document)
        if "Topic" in document and "Payload" in document:
            return self._event(document, 0)
        if kind := _kind_of(document):
            return self.listed(kind, document)
        if "Allocations" in document and "Summary" in document:
            # `nomad job status -json` prints these, and not the job itself.
            parts = {
                "Allocation": document["Allocations"],
                "Evaluation": document.get("Evaluations"),
                "Deployment": document.get("LatestDeployment"),
            }
            return [
                entry
                for kind, part in parts.items()
                if part
                for item in (part if isinstance(part, list) else [part])
                for entry in self.listed(kind, item)
            ]
        # `nomad job inspect` wraps a job, and a job's versions come as a list beside their differences.
        jobs = mappings(document.get("Versions")) or mappings([document.get("Job")])
        if jobs and all(_kind_of(job) == "Job" for job in jobs):
            return [entry for job in jobs for entry in self.listed("Job", job)]
        return None

    def _event(self, event: object, index: int) -> list[Entry]:
        # An event's Type names the raft operation, not the object: go by Topic.
        if not isinstance(event, dict) or not isinstance(kind := event.get("Topic"), str):
            return [self.reject("Nomad event: it has no Topic", event)]
        if kind not in KINDS:
            self.dropped[kind] += 1
            return []
        payload = mapping(event.get("Payload"))
        if not isinstance(item := payload.get(kind), dict):
            return [self.reject(f"Nomad event: its Payload holds no {kind}", event)]
        operation = event.get("Type")
        if kind == "Job":
            # Before 1.11 nothing flags a purge, but a plain stop sets Stop and a new ModifyIndex, and a purge neither.
            unchanged = position_of(item.get("ModifyIndex")) < (index or position_of(event.get("Index")))
            deleted = bool(payload.get("Deleted")) or (
                operation in ("JobDeregistered", "JobBatchDeregistered") and unchanged
            )
        else:
            deleted = kind == "Node" and operation == "NodeDeregistration"
        if kind == "Node" and not deleted:
            # Every allocation update repeats its node, unchanged but for LastAllocUpdateIndex.
            index = position_of(item.get("ModifyIndex"))
        return self._object(kind, item, index or position_of(event.get("Index")), deleted=deleted)

    def _object(self, kind: str, item: object, position: int, *, deleted: bool) -> list[Entry]:
        if not isinstance(item, dict):
            return [self.reject(f"Nomad {kind}: not an object", item)]
        entries: list[Entry] = []
        # The API embeds an allocation's job. As a revision of its own it is stored once, and may be an old version.
        if kind == "Allocation" and (job := item.pop("Job", None)):
            if not self._live and isinstance(job, dict):
                job.pop("Status", None)  # As it was at the placement, and a file may hold nothing newer.
            entries += self.listed("Job", job)
        if kind == "Node":
            item.pop("LastAllocUpdateIndex", None)
            updated = item.get("StatusUpdatedAt")
            self._saw(plausible(updated * SECOND) if isinstance(updated, int) else None)
        self._saw(from_nanos(item.get("ModifyTime")), from_nanos(item.get("SubmitTime")))
        if kind == "Job":
            templates.note_references(item)
        try:
            masking.mask(kind, item, self.masker)
            form = Form.DELETED if deleted else _form_of(kind, item)
            revision = self._revision(kind, object_id(kind, item), position, form, item)
        except (UnreadableError, RecursionError) as error:
            return [*entries, self.reject(f"Nomad {kind}: {error}", item)]
        return entries if self._repeats_node(revision) else [*entries, revision]

    def _repeats_node(self, revision: Revision) -> bool:
        if revision.kind != "Node":
            return False
        if revision.form is not Form.FULL:
            self._nodes.forget(revision.id)
            return False
        return self._nodes.repeats(revision.id, revision.digest)
