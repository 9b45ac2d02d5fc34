import json
import re

import pytest

from listener.model.entries import Revision
from listener.sources.nomad.intake import NomadIntake
from listener.streams.masks import Masker, MaskSettings
from tests.support.recordings import records

FAILURES = ["nomad/failures-1.3", "nomad/failures-1.7", "nomad/failures-1.11"]
DISPATCHED = "FVBzM2NyM3QtY2FuYXJ5LXBheWxvYWQ="


def revisions(name, key=b"key", **settings):
    intake = NomadIntake(Masker(key, MaskSettings(**settings)), live=False)
    entries = [entry for frame in records(name) for entry in intake.frame(frame)]
    assert all(isinstance(entry, Revision) for entry in entries)
    return entries


def canaries(name, **settings):
    text = b"".join(revision.payload for revision in revisions(name, **settings)).decode()
    return set(re.findall(rf"s3cr3t[\w-]*|{DISPATCHED}", text))


def masked_task(task):
    job = {"ID": "a", "TaskGroups": [{"Tasks": [task]}]}
    return NomadIntake(Masker(b"key"), live=False).listed("Job", job)[0].payload.decode()


@pytest.mark.parametrize("name", FAILURES)
def test_only_meta_under_a_harmless_key_survives(name):
    assert DISPATCHED in json.dumps(records(name))
    assert canaries(name) == {"s3cr3t-canary-taskmeta", "s3cr3t-canary-groupmeta"}


@pytest.mark.parametrize("name", FAILURES)
def test_no_canary_survives_strict(name):
    assert not canaries(name, strict=True)


def test_registry_credentials_are_masked():
    assert "s3cr3t" in json.dumps(records("nomad/docker-1.11"))
    assert not canaries("nomad/docker-1.11")


def test_listeners_with_different_keys_agree_on_digests():
    one, other = (revisions(FAILURES[-1], key) for key in (b"one", b"other"))
    assert [revision.digest for revision in one] == [revision.digest for revision in other]


def test_masking_twice_changes_nothing():
    for revision in revisions(FAILURES[-1]):
        (again,) = NomadIntake(Masker(b"other"), live=False).listed(revision.kind, json.loads(revision.payload))
        assert again.payload == revision.payload


@pytest.mark.parametrize(
    "task",
    [
        {"Config": {"auth": [{"username": "hunter2", "password": "hunter2"}]}},
        {"Config": {"logging": [{"config": [{"splunk-token": "hunter2"}]}]}},
        {"Config": {"mount": [{"options": {"o": "username=a,password=hunter2"}}]}},
        {"Config": {"entrypoint": ["sh", "-c", "echo hunter2"], "env": ["A=hunter2"]}},
        {"Services": [{"Tags": ["traefik.http.middlewares.a.basicauth.users=hunter2"]}]},
        {"Services": [{"Checks": [{"Path": "/up?token=hunter2", "Body": "hunter2", "Header": {"A": ["hunter2"]}}]}]},
        {"Artifacts": [{"GetterSource": "git@example.com:a.git?sshkey=hunter2", "GetterOptions": {"a": "hunter2"}}]},
        {"Env": "hunter2", "Meta": ["hunter2"], "Config": "hunter2", "Templates": [[{"EmbeddedTmpl": ["hunter2"]}]]},
    ],
)
def test_a_tasks_secrets_are_masked(task):
    assert "hunter2" not in masked_task(task)


def test_ordinary_settings_stay_readable():
    config = {"image": "registry:5000/a:1@sha256:01", "command": "/bin/a", "ports": ["http"], "auth_soft_fail": True}
    assert "masked" not in masked_task({"Config": config, "Meta": {"team": "a"}, "Services": [{"Tags": ["v=1"]}]})
