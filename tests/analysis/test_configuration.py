"""Which edits of a ConfigMap `why` tells of, and which an incident takes for its suspect."""

import itertools
import json
from datetime import UTC, datetime

import pytest

from listener.model.entries import Listing
from listener.sources.kubernetes.intake import KubernetesIntake
from listener.streams.masks import Masker, MaskSettings
from tests.analysis.asking import text, why
from tests.support.history import KEY, stamped
from tests.support.recordings import records
from tests.upkeep.support import assert_true_to_its_revisions, column, everything, now, prune

START = 1_768_464_000
ALL_KEYS = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
ONE_KEY = {"env": [{"name": "R", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "REGION"}}}]}
MOUNTED = [{"name": "all", "configMap": {"name": "settings"}}]
CHANGES = "SELECT key, change, extract(epoch FROM changed_at)::int - 1768464000 FROM config_changes ORDER BY 3, 1"


def time(second):
    return datetime.fromtimestamp(START + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Story:
    """A service `api` that refers to the ConfigMap `settings`. Times are seconds."""

    def __init__(self, uses=ALL_KEYS, volumes=()):
        self._spec = {"containers": [{"name": "main", "image": "api:1", **uses}], "volumes": list(volumes)}
        self._values, self._events, self._pods = {}, [], itertools.count()
        self.edit(0, WORKERS="4", REGION="eu")

    def edit(self, second, *, uid="first", change="MODIFIED", **values):
        self._values = {key: value for key, value in (self._values | values).items() if value is not None}
        writer = {"manager": "kubectl", "time": time(second), "fieldsV1": {"f:data": {}}}
        metadata = {"name": "settings", "uid": uid, "managedFields": [writer]}
        self._events.append((second, change, {"kind": "ConfigMap", "metadata": metadata, "data": self._values}))

    def pod(self, start, *crashes, until=None, back=False):
        """It starts again a second after each crash but the last, and after that too if it comes `back`."""
        name = f"api-{next(self._pods)}"
        owner = {"kind": "ReplicaSet", "name": "api", "uid": "api", "controller": True}
        metadata = {"name": name, "uid": name, "creationTimestamp": time(start), "ownerReferences": [owner]}

        def publish(second, restarts, state, **more):
            own = {"name": "main", "restartCount": restarts, "state": state, "containerID": f"c://{restarts}-{name}"}
            status = {"phase": "Running", "startTime": time(start), "containerStatuses": [own]}
            spec = self._spec | {"nodeName": "node-1", "restartPolicy": "Always"}
            item = {"kind": "Pod", "metadata": metadata | more, "spec": spec, "status": status}
            self._events.append((second, "DELETED" if more else "MODIFIED", item))

        starts = [start, *(crash + 1 for crash in crashes)]
        for restarts, (began, ended) in enumerate(itertools.zip_longest(starts, crashes)):
            running = {"startedAt": time(began)}
            if ended or back or not crashes:
                publish(began, restarts, {"running": running})
            if ended:
                end = {"exitCode": 1, "finishedAt": time(ended), "containerID": f"c://{restarts}-{name}"}
                publish(ended, restarts, {"terminated": running | end})
        if until:
            publish(until, 0, {"running": {"startedAt": time(start)}}, deletionTimestamp=time(until))

    def run(self, start, code):
        """A pod of a batch job, which takes five seconds."""
        name = f"api-{next(self._pods)}"
        owner = {"kind": "Job", "name": "api", "uid": "api", "controller": True}
        metadata = {"name": name, "uid": name, "creationTimestamp": time(start), "ownerReferences": [owner]}
        end = {"exitCode": code, "startedAt": time(start), "finishedAt": time(start + 5), "containerID": f"c://{name}"}
        own = {"name": "main", "restartCount": 0, "state": {"terminated": end}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [own]}
        spec = self._spec | {"nodeName": "node-1", "restartPolicy": "Never"}
        self._events.append((start + 5, "ADDED", {"kind": "Pod", "metadata": metadata, "spec": spec, "status": status}))

    def entries(self):
        documents = []
        for position, (_, change, item) in enumerate(sorted(self._events, key=lambda event: event[0]), 1):
            metadata = item["metadata"] | {"namespace": "shop", "resourceVersion": str(position)}
            documents.append({"type": change, "object": item | {"metadata": metadata}})
        return stamped("kubernetes", documents)

    def broken_at(self, second):
        self.pod(10, until=second)
        self.pod(second, second + 2, second + 5)
        return self


def pod_replaced_after_the_edit():
    story = Story().broken_at(1038)
    story.edit(1000, WORKERS="many")
    return story, "WORKERS changed at 2026-01-15 08:16:40 UTC, 40 s before the first failure", True


def edit_that_lay_unread_for_days():
    story = Story().broken_at(400_000)
    story.edit(1000, WORKERS=None)
    return story, "WORKERS removed at 2026-01-15 08:16:40 UTC, 4 d 14 h before", True


def edit_that_is_undone_since():
    story = Story().broken_at(1038)
    story.edit(1000, WORKERS="many")
    story.edit(1100, WORKERS="4")
    story.pod(1110)
    story.pod(5000)
    return story, "before the first failure, and restored at 2026-01-15 08:18:20 UTC", True


def mounted_file_changes_under_the_only_pod():
    story = Story({}, MOUNTED)
    story.pod(10, 1050, 1053)
    story.edit(1000, WORKERS="many")
    return story, "WORKERS changed at 2026-01-15 08:16:40 UTC, 50 s before", True


def config_map_is_made_again_with_one_other_value():
    story = Story().broken_at(1038)
    story.edit(999, change="DELETED")
    story.edit(1000, uid="second", WORKERS="many")
    return story, "ConfigMap settings: WORKERS changed at", True


def batch_job_fails_from_the_edit_on():
    story = Story()
    story.edit(1000, WORKERS="many")
    for start in range(30, 1300, 100):
        story.run(start, int(start > 1000))
    return story, "WORKERS changed at 2026-01-15 08:16:40 UTC, 35 s before", True


def batch_job_fails_once_after_the_edit():
    story = Story()
    story.edit(1000, WORKERS="8")
    for start in range(30, 1600, 100):
        story.run(start, int(start == 1030))
    return story, "WORKERS changed", False


def variable_changes_under_a_pod_that_then_crashes():
    story = Story()
    story.pod(10, 1050, back=True)
    story.edit(1000, WORKERS="8")
    return story, None, False


def another_key_changes():
    story = Story(ONE_KEY).broken_at(1038)
    story.edit(1000, WORKERS="many")
    return story, None, False


def edit_comes_after_the_first_failure():
    story = Story().broken_at(1038)
    story.edit(1042, WORKERS="many")
    return story, None, False


def edit_is_undone_before_anyone_reads_it():
    story = Story().broken_at(5000)
    story.edit(1000, WORKERS="many")
    story.edit(2000, WORKERS="4")
    return story, None, False


def others_do_well_with_the_new_value():
    story = Story().broken_at(1038)
    story.edit(1000, WORKERS="8")
    for start in (1039, 1040, 9000):
        story.pod(start)
    return story, "WORKERS changed", False


def pod_recovers_with_the_new_value():
    story = Story()
    story.pod(10, until=1038)
    story.edit(1000, WORKERS="8")
    story.pod(1038, 1040, back=True)
    story.edit(2000, uid="first", REGION="us")
    return story, "WORKERS changed", False


def key_changes_all_day():
    story = Story().broken_at(1038)
    for second in range(100, 1001, 100):
        story.edit(second, WORKERS=str(second))
    return story, "WORKERS changed", False


def job_failed_alike_before_the_edit():
    story = Story().broken_at(1038)
    story.pod(500, 502)
    story.edit(1000, WORKERS="many")
    return story, None, False


@pytest.mark.parametrize(
    "tell",
    [
        *(pod_replaced_after_the_edit, edit_that_lay_unread_for_days, edit_that_is_undone_since),
        *(mounted_file_changes_under_the_only_pod, config_map_is_made_again_with_one_other_value),
        *(variable_changes_under_a_pod_that_then_crashes, another_key_changes, edit_comes_after_the_first_failure),
        *(edit_is_undone_before_anyone_reads_it, others_do_well_with_the_new_value, pod_recovers_with_the_new_value),
        *(key_changes_all_day, job_failed_alike_before_the_edit),
        *(batch_job_fails_from_the_edit_on, batch_job_fails_once_after_the_edit),
    ],
)
async def test_an_edit_is_told_if_it_was_read_and_blamed_if_the_numbers_bear_that_out(history, tell):
    story, told, is_suspect = tell()
    await history.store("kubernetes", story.entries())
    shown = await text(history, "api")
    assert told in shown if told else "before the first failure" not in shown
    [(kind, suspect)] = await history.tuples("SELECT suspect_kind, suspect FROM incidents()")
    assert kind == ("change" if is_suspect else None), suspect
    assert not is_suspect or suspect.startswith(
        ("ConfigMap settings: WORKERS changed", "ConfigMap settings: WORKERS rem")
    )


async def test_every_way_to_refer_to_something_is_named(history):
    sources = [{"configMap": {"name": name}} for name in ("kube-root-ca.crt", "projected")] + [
        {"secret": {"name": "p"}}
    ]
    volumes = [
        {"name": "a", "configMap": {"name": "files", "items": [{"key": "a.conf", "path": "a"}]}},
        {"name": "b", "secret": {"secretName": "tls"}},
        {"name": "c", "projected": {"sources": sources}},
    ]
    story = Story(ONE_KEY | {"envFrom": [{"secretRef": {"name": "login"}}]}, volumes)
    story.pod(10)
    await history.store("kubernetes", story.entries())
    names = "ConfigMap files (a.conf); ConfigMap projected; ConfigMap settings (REGION)"
    assert f"\nReads    {names}; Secret login; Secret p; Secret tls\n" in await text(history, "api")


async def test_what_nomads_templates_read_is_named_though_they_are_masked(history):
    template = """PASSWORD=hunter2 secret "hunter2/text" {{/* key "hunter2/comment" */}}
        {{ print "key `hunter2/quoted`" }}
        {{ with nomadVar "nomad/jobs/api" }}{{ .user }}{{ end }} {{- range nomadVarList "teams" }}{{ end }}
        {{ with secret (printf "kv/%s?version=hunter2" (env "X")) }}{{ end }} {{ keyOrDefault "api/pool" "hunter2" }}"""
    frames = records("nomad/failures-1.11")
    for event in (event for frame in frames for event in frame.get("Events") or [] if event["Topic"] == "Job"):
        task = event["Payload"]["Job"]["TaskGroups"][0]["Tasks"][0]
        other = {"EmbeddedTmpl": '[[ nomadVar "shared" ]] {{ key "hunter2" }}', "LeftDelim": "[[", "RightDelim": "]]"}
        task["Templates"] = [{"EmbeddedTmpl": template, "DestPath": "local/env"}, other]
        task["Secrets"] = [{"Name": "login", "Provider": "nomad", "Path": "logins/api"}]
    entries = stamped("nomad", frames)
    assert not any(b"hunter2" in entry.payload for entry in entries)
    await history.store("nomad", entries)
    assert [f"{each.kind} {each.name}" for each in (await why(history, "crash-loop")).configuration.references] == [
        *("Consul key api/pool", "Nomad variable logins/api", "Nomad variable nomad/jobs/api", "Nomad variable shared"),
        *("Nomad variables under teams", "Vault secret kv/%s"),
    ]


async def test_a_real_recording_has_its_edits_and_names_what_it_lacks(history):
    await history.add("kubernetes", *records("kubernetes/kubelet-1.34-shop"))
    sql = "SELECT namespace, name, key, to_char(changed_at, 'HH24:MI:SS') FROM config_changes ORDER BY changed_at"
    assert await history.tuples(sql) == [("prod", "api-config", "POOL", at) for at in ("22:29:32", "22:31:15")]
    assert "check whether ConfigMap api-config changed" in (await why(history, "shop/api")).next_step


def kept(*items, keep=()):
    intake = KubernetesIntake(Masker(KEY, MaskSettings(keep=keep)), live=False)
    return [json.loads(entry.payload) for item in items for entry in intake.saved({"kind": "ConfigMap"} | item)]


def test_only_keys_and_fingerprints_are_kept_and_keep_uncovers_only_short_lines():
    metadata = {"name": "a", "labels": {"a": "hunter2"}, "annotations": {"backup": "hunter2"}}
    data = {"POOL": "10", "TOKEN": "hunter2", "app.conf": "a\nhunter2", "big": "hunter2" * 100_000, "empty": ""}
    item = {"metadata": metadata, "data": data, "binaryData": {"store": "hunter2=="}}
    for keep, pool in (((), "[masked:"), (("*",), "10")):
        [stored] = kept(json.loads(json.dumps(item)), keep=keep)
        assert "hunter2" not in str(stored)
        assert len(str(stored)) < 400
        assert stored["data"]["POOL"].startswith(pool)
    [stored] = kept({"api_version": "v1", "metadata": {"name": "a"}, "data": {"max_pool": "1"}})
    assert list(stored["data"]) == ["max_pool"]


def test_heartbeats_are_not_stored():
    def beats(annotation, data):
        return [{"metadata": {"name": "a", "annotations": {annotation: str(n)}}, "data": data(n)} for n in range(4)]

    assert kept(*beats("control-plane.alpha.kubernetes.io/leader", lambda _: {})) == []
    assert kept(*beats("cluster-autoscaler.kubernetes.io/last-updated", lambda n: {"status": str(n)})) == []
    assert len(kept(*beats("control-plane.alpha.kubernetes.io/leader", lambda n: {"POOL": str(n // 2)}))) == 2


async def test_a_replacement_in_a_gap_is_one_change_in_any_order(history):
    story = Story()
    story.edit(50, uid="second", WORKERS="8")
    first = story.entries()
    story.edit(70, uid="second", WORKERS="9")
    last = story.entries()[-1]
    last.position = 20
    await history.store("kubernetes", [last, *first[::-1], Listing("ConfigMap", 10, (START + 60) * 10**6, ["second"])])
    assert await history.tuples(CHANGES) == [("WORKERS", "changed", 50), ("WORKERS", "changed", 70)]
    assert await column(history, "SELECT valid_to IS NULL FROM config_versions ORDER BY valid_from") == [
        False,
        False,
        True,
    ]


async def test_old_edits_are_pruned_under_an_older_pod_and_the_state_in_force_stays(history):
    story = Story()
    story.pod(10)
    for second in (100, 200, 300):
        story.edit(second, WORKERS=str(second))
    *old, newest = story.entries()
    await history.store("kubernetes", old)
    cutoff = await now(history)
    await history.store("kubernetes", [newest])
    await prune(history, "kubernetes", cutoff)
    assert await history.tuples(CHANGES) == [("WORKERS", "changed", 300)]
    assert len((await everything(history))["config_versions"]) == 2
    await assert_true_to_its_revisions(history, "kubernetes")
