"""What the three kinds of workload share: their fields, their removal, and how a rollout is cut short."""

import msgspec
from msgspec import Struct

from listener.model.dossier import Dossier, Extraction, Slot
from listener.model.entries import Form
from listener.model.rows import Rollout
from listener.model.times import Micros, from_text, latest
from listener.model.words import RolloutState
from listener.sources.kubernetes.rules.payloads import Condition, Metadata, Number, Payload
from listener.sources.kubernetes.rules.runs import Seen
from listener.streams.values import count, integer


class Progress(Condition):
    last_update_time: str | None = None


class RollingUpdate(Payload):
    partition: Number = None


class Strategy(Payload):
    type: str | None = None
    rolling_update: RollingUpdate | None = None


class Spec(Payload):
    replicas: Number = None
    paused: bool | None = None
    update_strategy: Strategy | None = None


class Status(Payload):
    """A count of zero is left out."""

    observed_generation: Number = None
    replicas: Number = None
    updated_replicas: Number = None
    ready_replicas: Number = None
    available_replicas: Number = None
    update_revision: str | None = None
    desired_number_scheduled: Number = None
    updated_number_scheduled: Number = None
    number_available: Number = None
    conditions: list[Progress] | None = None


class Workload(Payload):
    metadata: Metadata
    spec: Spec | None = None
    status: Status | None = None

    @property
    def replicas(self) -> int:
        wanted = integer(self.spec.replicas) if self.spec else None
        return 1 if wanted is None else wanted

    @property
    def is_outdated(self) -> bool:
        """Its controller has yet to look at this spec, so the status tells of the one before."""
        return count(self.status.observed_generation if self.status else 0) < (count(self.metadata.generation) or 1)


class Report(Struct, array_like=True):
    """What a workload's status said of its rollout at one moment."""

    seen: Seen
    at: Micros | None
    reason: str | None = None
    is_outdated: bool = False


class Removal(Struct, array_like=True):
    seen: Seen
    at: Micros | None
    """None if a list merely lacked it."""


GONE = Slot("gone", Removal)
LAST_SEEN = Slot("last-seen", tuple[int, int])

decode = msgspec.json.Decoder(Workload).decode


def read(out: Extraction) -> Workload | None:
    """Notes whether the workload exists, and returns it unless the revision is an absence."""
    revision = out.revision
    seen = (revision.epoch, revision.position)
    if revision.form is Form.ABSENT:
        out.expect(None, None)
        out.note(GONE, Removal(seen, None), out.last)
        return None
    workload = decode(revision.payload)
    metadata = workload.metadata
    out.expect(metadata.namespace, metadata.name)
    out.note(LAST_SEEN, seen, out.last)
    if revision.form is Form.DELETED:
        out.note(GONE, Removal(seen, from_text(metadata.deletion_timestamp) or revision.observed_at), out.last)
    return workload


def pod_counts(updated: int, available: int, wanted: int) -> str:
    return f"{updated} of {wanted} pod{'' if wanted == 1 else 's'} updated, and {available} available"


def finish(rollout: Rollout, state: RolloutState | None, at: Micros | None, reason: str | None = None) -> None:
    rollout.state, rollout.reason = state, reason
    rollout.finished_at = latest(at, rollout.started_at) if at else None


def cut_short(rollout: Rollout, workload: Dossier, following: Rollout | None, *, saw_handover: bool) -> None:
    """End a rollout that was unfinished when last seen, if it can't be going on. In a gap it may have ended any way."""
    removal = workload.get(GONE)
    if following and saw_handover and following.version == rollout.version + 1:
        reason = f"replaced by version {following.version} before it finished"
        finish(rollout, RolloutState.CANCELLED, following.started_at, reason)
    elif following:
        finish(rollout, None, None)
    elif removal and removal.seen >= (workload.get(LAST_SEEN) or (0, 0)):
        if removal.at:
            finish(rollout, RolloutState.CANCELLED, removal.at, f"the {workload.kind} was deleted")
        else:
            finish(rollout, None, None)
