"""Decides whether a change of Nomad's namespaces can have hidden any work.

Nomad replays only the events of namespaces that exist, and tells only the index of the last change to them. Work in a
namespace that has since been deleted therefore leaves one trace: raft indexes for which no frame comes.
"""

from dataclasses import dataclass, field

from listener.sources.nomad.follow.api import ALL, Reply
from listener.sources.nomad.follow.continuity import Cursor
from listener.streams.decoding import mappings
from listener.streams.intake import position_of


@dataclass(frozen=True)
class Namespaces:
    index: int = 0
    """Of the last change to the table."""
    created: dict[str, int] = field(default_factory=dict)
    """The index at which each was created."""
    writes: frozenset[int] = frozenset()
    """The indexes at which these were created or last modified."""

    @classmethod
    def of(cls, reply: Reply) -> "Namespaces":
        items = mappings(reply.body)
        created = {str(item.get("Name")): position_of(item.get("CreateIndex")) for item in items}
        writes = {*created.values(), *(position_of(item.get("ModifyIndex")) for item in items)}
        return cls(reply.index, created, frozenset(writes))

    def is_one_change_after(self, before: "Namespaces") -> bool:
        deleted = before.created.keys() - self.created.keys()
        written = {index for index in self.writes if index > before.index}
        return not written if deleted else written == {self.index}


class NamespaceChanges:
    """What happened to the namespaces between a cursor and the present."""

    def __init__(self, cursor: Cursor, now: Namespaces) -> None:
        reach = cursor.places[ALL].reach
        self._now = now
        self._first_created = min((at for at in now.created.values() if at > cursor.namespaces), default=None)
        self._known_one_deleted = sum(at <= cursor.namespaces for at in now.created.values()) < cursor.namespace_count
        # The cursors of release 0.2.0 don't say when the namespaces were last confirmed.
        self._confirmed = cursor.namespaces_confirmed or reach
        self._reach = reach
        self._explained = set(now.writes)
        self._last_frame = 0

    def replay_from(self, head: int) -> int | None:
        """The index from which frames are needed that the last subscription may have passed already."""
        suspect = self._confirmed + 1 if self._transient_fits(head) else None
        return min(filter(None, (self._first_created, suspect)), default=None)

    def saw_frame(self, index: int) -> None:
        self._explained.add(index)
        self._last_frame = max(self._last_frame, index)

    def awaits_frames(self, head: int) -> bool:
        """Whether frames that are yet to be replayed could clear the suspicion."""
        return self._last_frame < min(head, self._now.index) and self.may_hide_work(head)

    def may_hide_work(self, head: int) -> bool:
        """`head` is the index of the last write to the recorded tables, in any namespace."""
        return self._transient_fits(head) or (
            self._known_one_deleted and self._work_and_deletion_fit(self._reach, head)
        )

    def _transient_fits(self, head: int) -> bool:
        """Whether there was room to create a namespace, use it and delete it."""
        return self._work_and_deletion_fit(self._next_unexplained(self._confirmed), head)

    def _work_and_deletion_fit(self, after: int, head: int) -> bool:
        work = self._next_unexplained(after)
        return work <= head and self._next_unexplained(work) <= self._now.index

    def _next_unexplained(self, after: int) -> int:
        after += 1
        while after in self._explained:
            after += 1
        return after
