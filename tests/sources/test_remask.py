"""Secrets in every scheduler's objects, as they come in and as an earlier release stored them."""

import json

import pytest
import zstandard
from msgspec.structs import replace

from listener.model.entries import Form, Revision
from listener.sources import SCHEDULERS
from listener.streams.intake import digest_of
from tests.sources.secret_objects import KEEPS, SAMPLE, SECRET, masker, revisions, texts
from tests.streams.masks.canaries import TOKENS
from tests.support.history import MASKER, recording
from tests.support.recordings import NAMES


def stored(kind, payload, form=Form.FULL):
    return Revision(kind, "id", 1, form, digest_of(payload), 0, payload)


@pytest.mark.parametrize("keep", KEEPS)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_no_form_of_secret_reaches_a_payload(scheduler, keep):
    payloads = b"".join(revision.payload for revision in revisions(scheduler, keep, texts() + TOKENS)).decode()
    assert [secret for secret in (SECRET, *TOKENS) if secret[-20:] in payloads] == []
    assert "shop" in payloads


@pytest.mark.parametrize("keep", KEEPS)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_what_an_earlier_release_stored_gets_the_digest_of_today_s_intake(scheduler, keep):
    payloads = json.loads(zstandard.decompress(SAMPLE.read_bytes()))[f"{scheduler}/{keep}"]
    assert SECRET in "".join(payloads)
    for today, payload in zip(revisions(scheduler, keep, texts()), payloads, strict=True):
        old = replace(today, payload=payload.encode(), digest=digest_of(payload.encode()))
        # Whether or not `keep` is still set.
        for now in {keep, "nothing"}:
            new = SCHEDULERS[scheduler].remask(old, masker(now))
            assert new.digest == today.digest == digest_of(new.payload)
            assert SCHEDULERS[scheduler].remask(new, masker(now)) is new


@pytest.mark.parametrize("name", [name for name in NAMES if "bulk" not in name])
def test_a_revision_with_today_s_masks_stays_the_same_object(name):
    scheduler = SCHEDULERS[name.partition("/")[0]]
    found = [entry for entry in recording(name) if isinstance(entry, Revision)]
    assert found
    assert all(scheduler.remask(revision, MASKER) is revision for revision in found)


def test_a_first_flag_that_the_first_release_left_readable_is_masked():
    def pod(command):
        return json.dumps({"spec": {"containers": [{"command": command}]}}).encode()

    new = SCHEDULERS["kubernetes"].remask(stored("Pod", pod(["--port=80"])), MASKER)
    assert json.loads(new.payload) == json.loads(pod(MASKER.command(["--port=80"])))


@pytest.mark.parametrize("payload", [b"", b"[1]", b"null", b"\xff", b'{"name":"a","namespace":null}', b"[" * 9999])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_an_absent_or_odd_revision_stays(scheduler, payload):
    for kind in ("Job", "Pod", "Unknown"):
        revision = stored(kind, payload, Form.ABSENT)
        assert SCHEDULERS[scheduler].remask(revision, MASKER) is revision
