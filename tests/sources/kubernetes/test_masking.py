import json

import pytest

from listener.model.entries import Revision
from listener.sources.kubernetes.intake import KubernetesIntake
from listener.streams.masks import Masker, MaskSettings
from tests.support.payloads import kubernetes
from tests.support.recordings import records

FAILURES = "kubernetes/failures-1.34"


def revisions(name, key=b"key", **settings):
    intake = KubernetesIntake(Masker(key, MaskSettings(**settings)), live=False)
    entries = [entry for event in records(name) for entry in intake.change(event)]
    assert all(isinstance(entry, Revision) for entry in entries)
    return entries


def masked_pod(spec=None, **metadata):
    pod = {"kind": "Pod", "metadata": {"name": "a", **metadata}, "spec": spec}
    return KubernetesIntake(Masker(b"key"), live=False).saved(pod)[0].payload.decode()


@pytest.mark.parametrize("strict", [False, True])
def test_no_canary_survives(strict):
    assert "s3cr3t" in json.dumps(records(FAILURES))
    assert not [revision.id for revision in revisions(FAILURES, strict=strict) if b"s3cr3t" in revision.payload]


def test_listeners_with_different_keys_agree_on_digests():
    one, other = (revisions(FAILURES, key) for key in (b"one", b"other"))
    assert [revision.digest for revision in one] == [revision.digest for revision in other]


def test_masking_twice_changes_nothing():
    for revision in revisions(FAILURES):
        (again,) = KubernetesIntake(Masker(b"other"), live=False).saved(json.loads(revision.payload))
        assert again.payload == revision.payload


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["sh", "-c", "echo hunter2"], "args": ["--password=hunter2"]},
        {"livenessProbe": {"httpGet": {"path": "/?hunter2", "httpHeaders": [{"name": "A", "value": "hunter2"}]}}},
        {"lifecycle": {"preStop": {"exec": {"command": ["a", "hunter2"]}}}},
        {"env": {"A": "hunter2"}, "args": "hunter2", "startupProbe": {"exec": ["hunter2"]}},
        {"env": [{"A": "hunter2"}]},
        {"env": ["A=hunter2"]},
    ],
)
def test_a_containers_secrets_are_masked_whatever_the_shape(container):
    for spec in ({"initContainers": [container]}, {"containers": container}, [{"containers": [container]}]):
        assert "hunter2" not in masked_pod(spec)


@pytest.mark.parametrize(
    "value",
    ['{"env": [{"value": "hunter2"}]}', '"{\\"args\\": [\\"hunter2\\"]}"', "a:\n- args:\n  - hunter2", "pwd=hunter2"],
)
def test_an_annotation_that_embeds_secrets_is_masked(value):
    assert "hunter2" not in masked_pod(annotations={"example.com/spec": value})


def test_ordinary_fields_stay_readable():
    labels = {"app.kubernetes.io/name": "auth", "secrets.example.com/role": "a", "pod-template-hash": "5e78"}
    env = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "a", "key": "token"}}}]
    spec = {"containers": [{"image": "a:1@sha256:01", "env": env}], "tolerations": [{"key": "gpu", "value": "a"}]}
    assert "masked" not in masked_pod(spec, labels=labels, annotations={"tolerations": '[{"key": "gpu"}]'})


@pytest.mark.parametrize("kind", ["Job", "ReplicaSet"])
async def test_editing_keep_or_the_key_makes_no_new_version(history, kind):
    container = {"name": "main", "args": ["--level=2"], "env": [{"name": "MODE", "value": "reader"}]}
    metadata = {"annotations": {"deployment.kubernetes.io/revision": "1"} if kind == "ReplicaSet" else {}}
    maskers = [Masker(b"key"), Masker(b"key", MaskSettings(keep=("*",))), Masker(b"other")]
    for version, masker in enumerate(maskers, 1):
        spec = {"template": {"spec": {"containers": [json.loads(json.dumps(container))]}}}
        change = kubernetes(kind, version, "owner", version, spec=spec, metadata=metadata)
        await history.store("kubernetes", KubernetesIntake(masker, live=False).change(change))
    assert await history.tuples("SELECT version FROM job_versions") == [("1",)]
