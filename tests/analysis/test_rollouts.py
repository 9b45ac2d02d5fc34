"""Rollouts in recordings of real servers, and in histories too long or too broken to record."""

import copy
import itertools

import pytest

from listener.model.entries import Listing
from tests.analysis.asking import text, why
from tests.pipeline.test_order import assert_order_is_irrelevant
from tests.support.history import recording, stamped
from tests.support.recordings import records
from tests.upkeep.support import assert_true_to_its_revisions, column, now, prune

PLAYED, SHOP = "kubernetes/rollouts-1.34", "kubernetes/kubelet-1.34-shop"
OUTCOMES = """
    SELECT version, state, is_rollback, restored_version FROM rollouts WHERE cluster = 'test' AND job = $1
    ORDER BY version::int"""
FIRST, UNDO = ("1", "succeeded", False, None), ("3", "succeeded", True, "1")


def of_kind(event, *kinds):
    return event["object"]["kind"] in kinds


def last_versions(events):
    """What `kubectl get` would show at the end."""
    newest = {event["object"]["metadata"]["uid"]: event for event in events}
    return [event["object"] for event in newest.values() if event["type"] != "DELETED"]


@pytest.mark.parametrize("release", ["1.3", "1.7", "1.11"])
async def test_nomads_revert_is_told_in_every_release(history, release):
    await history.store("nomad", recording(f"nomad/failures-{release}"))
    rows = [("0", "succeeded", False, None), ("1", "failed", False, None), ("2", "succeeded", True, "0")]
    assert await history.tuples(OUTCOMES, "deployment-revert") == rows
    for job in ("job-stop", "job-purge"):
        assert await history.tuples(OUTCOMES, job) == [("0", "cancelled", False, None)]
    assert await history.tuples("SELECT id FROM rollouts WHERE (finished_at >= started_at) IS NOT TRUE") == []
    assert (await why(history, "deployment-revert")).summary.startswith("version 1 failed and was rolled back: ")
    assert (await why(history, "node-drain")).rollout is None


async def test_a_real_kubelets_rollback_and_a_version_that_never_became_ready(history):
    await history.store("kubernetes", recording(SHOP))
    told = await text(history, "shop/web")
    assert "version 2 failed and was rolled back: " in told
    assert told.splitlines()[0].endswith("; version 1 is serving")
    assert "\nRollout  version 2 began 2026-12-29 22:38:17 UTC, failed at 22:39:18 (its progress deadline" in told
    assert "\nRollout  version 1 began 2026-12-29 22:42:52 UTC, failed at 22:43:54" in await text(
        history, "shop/neverready"
    )
    assert (await why(history, "shop/api")).rollout is None
    # The rollback inherits the condition ProgressDeadlineExceeded, which still names the bad ReplicaSet.
    assert await history.tuples("SELECT state FROM rollouts WHERE namespace = 'prod' AND is_rollback") == [
        ("cancelled",)
    ]


async def test_kubectls_undo_of_each_kind_reads_the_same_in_any_order(history):
    await assert_order_is_irrelevant(history, "kubernetes", recording(PLAYED), range(2))
    for job, outcome in {"web": "failed", "db": "cancelled", "agent": "cancelled"}.items():
        assert await history.tuples(OUTCOMES, job) == [FIRST, ("2", outcome, False, None), UNDO]


async def test_a_snapshot_claims_no_outcome_or_time_that_it_cannot_show(history):
    await history.add("kubernetes", *last_versions(records(PLAYED)))
    for job in ("web", "db", "agent"):
        assert [row[:3] for row in await history.tuples(OUTCOMES, job)] == [("2", None, False), UNDO[:3]]
    assert await column(history, "SELECT DISTINCT started_at FROM rollouts WHERE is_rollback") == [None]
    assert await history.one("SELECT count(*) FROM rollouts_during('2026-12-30') WHERE is_rollback") == (3,)


async def test_without_controller_revisions_a_version_is_a_hash(history):
    await history.add("kubernetes", *(e for e in records(PLAYED) if not of_kind(e, "ControllerRevision")))
    assert await history.tuples(OUTCOMES, "db") == []
    assert len(await column(history, "SELECT id FROM job_versions WHERE job = 'db'")) == 2
    assert "main.image shop:1 -> shop:2" in await text(history, "db")


async def test_a_rollout_whose_workload_went_unseen_has_no_outcome(history):
    events = list(itertools.takewhile(lambda e: "CrashLoopBackOff" not in str(e), records(PLAYED)))
    await history.add("kubernetes", *events)
    running = await column(history, "SELECT id FROM rollouts WHERE state = 'running' ORDER BY id")
    lists = [Listing(kind, 10**6, 1_798_700_000_000_000, []) for kind in ("Deployment", "StatefulSet", "DaemonSet")]
    await history.store("kubernetes", lists)
    assert running
    assert await column(history, "SELECT id FROM rollouts WHERE state IS NULL ORDER BY id") == running


class LongLife:
    """Repeats the recorded objects with other numbers."""

    def __init__(self):
        self._shapes = {event["object"]["kind"]: event["object"] for event in records(PLAYED)}
        self._position = itertools.count(1)
        self.events = []

    def add(self, kind, uid, *, change="MODIFIED", metadata=(), **fields):
        item = copy.deepcopy(self._shapes[kind]) | fields
        own = {"uid": uid, "name": uid, "namespace": "shop", "creationTimestamp": "2026-12-30T05:00:00Z"}
        item["metadata"] = own | {"resourceVersion": str(next(self._position))} | dict(metadata)
        self.events.append({"type": change, "object": item})

    def deploy(self, number):
        notes = {"deployment.kubernetes.io/revision": str(number), "deployment.kubernetes.io/desired-replicas": "2"}
        owned = {"annotations": notes, "ownerReferences": [{"kind": "Deployment", "name": "web", "uid": "web"}]}
        self.add("ReplicaSet", f"web-{number}", metadata=owned, status={"replicas": 2})
        for available in (0, 2):
            status = {"observedGeneration": number, "replicas": 2, "updatedReplicas": 2, "availableReplicas": available}
            self.add("Deployment", "web", metadata={"annotations": notes, "generation": number}, status=status)
        return lambda: self.add("ReplicaSet", f"web-{number}", change="DELETED", metadata=owned)

    def revise(self, number, digest, generations):
        owned = {"ownerReferences": [{"kind": "StatefulSet", "name": "db", "uid": "db"}]}
        self.add("ControllerRevision", digest, metadata=owned, revision=number)
        for generation, ready in itertools.product(generations, (1, 2)):
            status = {"observedGeneration": generation, "updateRevision": digest, "updatedReplicas": 2}
            self.add("StatefulSet", "db", metadata={"generation": generation}, status=status | {"readyReplicas": ready})


async def test_more_rollouts_and_scalings_than_a_dossier_keeps_read_the_same_in_any_order(history):
    life = LongLife()
    for number in range(1, 13):
        life.deploy(number)
    for number, digest in enumerate(("db-a", "db-b", "db-a")):
        life.revise(number + 1, digest, range(35 * number + 1, 35 * number + 36))
    entries = stamped("kubernetes", life.events)
    for place, entry in enumerate(entries):
        entry.observed_at += place * 1000
    await assert_order_is_irrelevant(history, "kubernetes", entries, range(2))
    assert await history.tuples(OUTCOMES, "web") == [(str(n), "succeeded", False, None) for n in range(1, 13)]
    assert await history.tuples(OUTCOMES, "db") == [FIRST, ("2", "succeeded", False, None), UNDO]


async def test_the_old_rollouts_of_a_living_deployment_are_pruned_with_their_replica_sets(history):
    life = LongLife()
    removals = [life.deploy(number) for number in range(1, 13)]
    for remove in removals[:-1]:
        remove()
    await history.add("kubernetes", *life.events)
    await prune(history, "kubernetes", await now(history))
    assert await history.tuples(OUTCOMES, "web") == [("12", "succeeded", False, None)]
    assert await history.one("SELECT count(*) FROM revisions WHERE id = 'web'") == (2,)
    await assert_true_to_its_revisions(history, "kubernetes")
