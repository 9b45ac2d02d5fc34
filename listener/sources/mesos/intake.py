"""The operator API's events and answers as revisions.

Mesos has no versions. A task's revision is placed by its own statuses, so all listeners store it alike. What has no
time of its own (an agent, a framework, the mere presence of a task) is placed by when it was seen.
"""

from collections.abc import Callable, Collection
from functools import partial

from listener.model import times
from listener.model.entries import Entry, Form, Listing, Revision
from listener.model.times import Micros
from listener.sources.mesos import legacy
from listener.sources.mesos.known_tasks import Key, KnownTask, KnownTasks
from listener.sources.mesos.masking import mask
from listener.sources.mesos.rules import fields
from listener.sources.mesos.rules.fields import AGENT, FRAMEWORK, TASK, text, value_of
from listener.streams.decoding import Document, UnreadableError, decode, mapping, mappings, storable
from listener.streams.intake import Intake, LastDigests
from listener.streams.masks import Masker

# Oldest first, so that the last task of a reused id is the newest. An agent calls its lists by other names.
_TASK_LISTS = (
    *("completed_tasks", "terminated_tasks", "unreachable_tasks", "orphan_tasks", "pending_tasks", "queued_tasks"),
    *("launched_tasks", "tasks"),
)
_PARTS = ("get_tasks", "get_agents", "get_frameworks")
# These change with every offer and acknowledgement.
_VOLATILE = (
    *("allocated_resources", "offered_resources", "offers", "inverse_offers"),
    *("status_update_state", "status_update_uuid"),
)
_TYPES = ("SUBSCRIBED", "HEARTBEAT", "GET_", "TASK_", "AGENT_", "FRAMEWORK_")


class MesosIntake(Intake):
    def __init__(self, masker: Masker, *, live: bool, frameworks: Collection[str] = ()) -> None:
        super().__init__(masker, live=live)
        self.known_tasks = KnownTasks()
        self.agents: dict[str, Document] = {}
        self.frameworks: dict[str, str | None] = {}
        """The name of each that has not been removed."""
        self.recovering: set[str] = set()
        """Agents that have yet to tell a new leader of their tasks."""
        self._resumed = False
        """Whether tasks may be on record as gone, or out of contact, that this intake has never seen."""
        self._wanted = frameworks
        self._covered: set[str] = set()
        self._digests = {AGENT: LastDigests(), FRAMEWORK: LastDigests()}
        self._agent_news: dict[str, int] = {}
        """The position of each agent's last event since agents were listed."""
        self.last_tick = 0
        self._in_stream = False

    def saved(self, document: Document, list_kind: str | None = None) -> list[Entry] | None:
        if legacy.is_state(document):
            return self._guarded("state", document, lambda: self._snapshot(legacy.converted(document)))
        name = text(document.get("type")) or ""
        typed = name.isupper() and document.keys() <= {"type", name.lower()}
        if typed and (self._in_stream or name.startswith(_TYPES)):
            self._in_stream = True
            return self.event(document)
        # What is left of an answer that `jq` took out of its envelope.
        if any(isinstance(document.get(part), dict) for part in _PARTS):
            return self._guarded("state", document, lambda: self._snapshot(document))
        return None

    def event(self, event: Document) -> list[Entry]:
        name = text(event.get("type")) or "event"
        return self._guarded(name, event, lambda: self._event(name, mapping(event.get(name.lower()))))

    def resume(self, cursor: str) -> None:
        self.known_tasks.resume(cursor)
        self._resumed = True

    def begin_epoch(self) -> None:
        """Nothing that was spooled in an earlier epoch counts as seen in this one."""
        self._digests = {AGENT: LastDigests(), FRAMEWORK: LastDigests()}
        self._agent_news.clear()
        self.last_tick = 0

    def tick(self, at: Micros | None = None) -> int:
        """A position after all that was seen so far, for something seen now or at the given time."""
        self.last_tick = max(self.last_tick + 1, (at or self.now()) if self._live else self.newest + 1)
        return self.last_tick

    def listed_agents(self, answer: Document, position: int) -> list[Entry]:
        """All the agents that the master had at that position. Events that came while it answered are newer."""
        active = mappings(answer.get("agents"))
        recovered = [{"agent_info": info, "recovered": True} for info in mappings(answer.get("recovered_agents"))]
        listed = [(storable(_agent_id(agent) or ""), agent) for agent in recovered + active]
        ids = {own for own, _ in listed}
        newer = {own for own, at in self._agent_news.items() if at > position}
        self._agent_news.clear()
        self.recovering.clear()
        entries = [entry for own, agent in listed if own not in newer for entry in self._agent(agent, position)]
        if self._live:
            for gone in self.agents.keys() - ids - newer:
                del self.agents[gone]
                self._digests[AGENT].forget(gone)
            entries.append(Listing(AGENT, position, position, sorted(ids)))
        return entries

    def listings(self, position: int) -> list[Listing]:
        """The tasks and frameworks that the snapshot at that position held, or that were added since."""
        covered = sorted(self._covered) if self._wanted else None
        held = {TASK: [known.id for known in self.known_tasks.unended()], FRAMEWORK: list(self.frameworks)}
        return [Listing(kind, position, position, ids, covered) for kind, ids in held.items()]

    def _guarded(self, what: str, record: object, work: Callable[[], list[Entry]]) -> list[Entry]:
        try:
            return work()
        except UnreadableError as error:
            return [self.reject(f"Mesos {what}: {error}", record)]
        except RecursionError:
            return [self.reject(f"Mesos {what}: it is nested too deeply", record)]

    def _event(self, name: str, body: Document) -> list[Entry]:
        match name:
            case "SUBSCRIBED":
                # It is whole, so a part that is left out is empty.
                return self._snapshot({part: {} for part in _PARTS} | mapping(body.get("get_state")))
            case "GET_STATE":
                return self._snapshot(body)
            case "GET_TASKS" | "GET_AGENTS" | "GET_FRAMEWORKS":
                return self._snapshot({name.lower(): body})
            case "TASK_ADDED":
                task = mapping(body.get("task"))
                return self._task(_key(task), task, returning=True)
            case "TASK_UPDATED":
                return self._update(body)
            case "AGENT_ADDED":
                return self._agent(mapping(body.get("agent")))
            case "AGENT_REMOVED":
                agent_id = storable(value_of(body, "agent_id") or "")
                known = self.agents.get(agent_id) or {"agent_info": {"id": body.get("agent_id")}}
                return self._agent(known, form=Form.DELETED)
            case "FRAMEWORK_ADDED" | "FRAMEWORK_UPDATED":
                return self._framework(mapping(body.get("framework")), Form.FULL)
            case "FRAMEWORK_REMOVED":
                return self._framework(body, Form.DELETED)
        if name != "HEARTBEAT":
            self.dropped[storable(name)[:100]] += 1
        return []

    def _snapshot(self, state: Document) -> list[Entry]:
        by_list, agents, frameworks = (mapping(state.get(part)) for part in _PARTS)
        tasks = [task for name in _TASK_LISTS for task in mappings(by_list.get(name))]
        active, completed = mappings(frameworks.get("frameworks")), mappings(frameworks.get("completed_frameworks"))
        self._saw(*(fields.timestamp(status) for task in tasks for status in mappings(task.get("statuses"))))
        for holder in (*mappings(agents.get("agents")), *active, *completed):
            self._saw_times(holder)
        entries = self.listed_agents(agents, self.tick()) if "get_agents" in state else []
        keyed = []
        for task in tasks:
            try:
                keyed.append((_key(task), task))
            except UnreadableError as error:
                entries.append(self.reject(f"Mesos task: {error}", task))
        in_contact = {known.id for known in self.known_tasks.unended() if known.state in fields.LIVE}
        if "get_tasks" in state:
            self.known_tasks.restart(keyed)
        before, self.frameworks = self.frameworks, {}
        for form, listed in ((Form.DELETED, completed), (Form.FULL, active)):
            for framework in listed:
                entries += self._guarded("framework", framework, partial(self._framework, framework, form))
        for gone in before.keys() - self.frameworks.keys():
            self._digests[FRAMEWORK].forget(gone)
        for key, task in keyed:
            returning = self._resumed and self.known_tasks.name(key, task) not in in_contact
            entries += self._guarded("task", task, partial(self._task, key, task, returning=returning))
        self._resumed = True
        return entries

    def _update(self, update: Document) -> list[Entry]:
        """Changes the task as the master does."""
        status = mapping(update.get("status"))
        key = _key({**status, "framework_id": update.get("framework_id")})
        if not (state := text(status.get("state"))):
            raise UnreadableError("its status has no state")
        known = self.known_tasks.newest(key)
        ids = {"framework_id": update["framework_id"], "task_id": status["task_id"], "agent_id": status.get("agent_id")}
        task = decode(known.payload) if known else ids
        statuses = mappings(task.get("statuses"))
        if any((old.get("state"), old.get("timestamp")) == (state, status.get("timestamp")) for old in statuses[:-1]):
            return []
        if statuses and statuses[-1].get("state") == state:
            statuses.pop()
        task |= {"state": text(update.get("state")) or state, "statuses": [*statuses, status]}
        key = known.key if known else key
        entries = self._task(key, task, returning=False)
        # No event tells that an agent has become unreachable: only its tasks do.
        if fields.reason(status).startswith("AGENT_REMOVED") and (agent := self.agents.get(storable(key.agent))):
            entries += self._agent(agent | {"active": False, "deactivated": False})
        return entries

    def _task(self, key: Key, task: Document, *, returning: bool) -> list[Entry]:
        if self._wanted and key.framework not in self._covered:
            return []
        statuses, state = mappings(task.get("statuses")), text(task.get("state")) or "TASK_STAGING"
        for status in statuses:
            status.pop("data", None)  # The stream has it, and a snapshot does not.
        newest = times.latest(*map(fields.timestamp, statuses))
        self._saw(newest)
        # The clocks of master and agent differ, so a later status can bear an earlier time.
        position = (newest or 0) + 2 * len(statuses) + (state not in fields.LIVE)
        allocation_id = self.known_tasks.name(key, task)
        revision = self._masked(TASK, allocation_id, position, Form.FULL, task)
        before = self.known_tasks.get(allocation_id)
        self.known_tasks.hold(KnownTask(key, allocation_id, state, position, revision.payload), task)
        if not (returning and statuses and state in fields.LIVE) or (before and before.state in fields.LIVE):
            return [revision]
        # A task that returns with its agent shows its old statuses, so only the time of this sighting is news.
        stub = {field: task.get(field) for field in ("framework_id", "task_id", "agent_id", "state")}
        position = max(self.tick(), position + 1, before.position + 1 if before else 0)
        return [revision, self._masked(TASK, allocation_id, position, Form.STUB, stub)]

    def _agent(self, agent: Document, position: int | None = None, form: Form = Form.FULL) -> list[Entry]:
        def entries() -> list[Entry]:
            self._saw_times(agent)
            revision = self._masked(AGENT, _agent_id(agent), position or self.tick(), form, agent)
            if position is None:
                self._agent_news[revision.id] = revision.position
            self.agents[revision.id] = agent
            (self.recovering.add if agent.get("recovered") else self.recovering.discard)(revision.id)
            if form is Form.DELETED:
                del self.agents[revision.id]
                self.recovering.discard(revision.id)
            return self._if_changed(revision)

        return self._guarded("agent", agent, entries)

    def _framework(self, framework: Document, form: Form) -> list[Entry]:
        self._saw_times(framework)
        info = mapping(framework.get("framework_info"))
        framework_id, name = value_of(info, "id") or "", text(info.get("name"))
        revision = self._masked(FRAMEWORK, framework_id, self.tick(), form, framework)
        if form is Form.DELETED:
            self.frameworks.pop(revision.id, None)
            self.known_tasks.remove_framework(framework_id)
        else:
            self.frameworks[revision.id] = name
        if name in self._wanted:
            self._covered.add(framework_id)
        return self._if_changed(revision) if name in self._wanted or not self._wanted else []

    def _saw_times(self, holder: Document) -> None:
        self._saw(*(fields.time_of(holder, field) for field in fields.TIMES))

    def _masked(self, kind: str, object_id: object, position: Micros, form: Form, document: Document) -> Revision:
        for field in _VOLATILE:
            document.pop(field, None)
        mask(kind, document, self.masker)
        return self._revision(kind, object_id, position, form, document)

    def _if_changed(self, revision: Revision) -> list[Entry]:
        digests = self._digests[revision.kind]
        if revision.form is Form.DELETED:
            digests.forget(revision.id)
        elif digests.repeats(revision.id, revision.digest):
            return []
        return [revision]


def _agent_id(agent: Document) -> str | None:
    return value_of(mapping(agent.get("agent_info")), "id")


def _key(task: Document) -> Key:
    framework, task_id = value_of(task, "framework_id"), value_of(task, "task_id")
    if not framework or not task_id:
        raise UnreadableError("it lacks the id of its task or its framework")
    return Key(framework, task_id, value_of(task, "agent_id") or "")
