"""Tokens, policies and TLS."""

import shutil
import uuid
from pathlib import Path

import pytest

from listener.streams.feed import LogRequest
from tests.sources.nomad.followers import IMPATIENT, attempting, follower_of, recording
from tests.support.logs import log_of
from tests.support.waiting import until
from tools.lab.nomad import NomadLab

POLICY = (Path(__file__).parents[3] / "config" / "nomad-policy.hcl").read_text()


async def secret(lab, name, rules=POLICY):
    return (await lab.create_token(name, rules))["SecretID"]


def without(capability):
    return "\n".join(line for line in POLICY.splitlines() if f'"{capability}",' not in line)


async def test_the_shipped_policy_is_enough_for_everything(acl_lab, name):
    token = await secret(acl_lab, name)
    async with recording(acl_lab.url, token=token) as feed:
        await acl_lab.create_namespace(name)
        await acl_lab.run(name, "echo boom >&2; exit 1", namespace=name)
        failed, *_ = await until(lambda: feed.allocations(name, "failed"))
    follower = follower_of(acl_lab.url, token=token)
    assert "stderr" in await log_of(follower, LogRequest(failed["ID"], "", name, "main", "run", 100))
    assert [finding for finding in await follower.check() if not finding.ok] == []
    assert (any(feed.reports), feed.listings("Job")[0].namespaces, len(feed.spans)) == (False, None, 1)


async def test_a_missing_token_is_named(acl_lab):
    async with attempting(acl_lab.url) as feed:
        await feed.problem("without a token: set NOMAD_TOKEN")
    assert None not in feed.reports


async def test_an_unknown_token_is_named_but_not_shown(acl_lab):
    token = str(uuid.uuid4())
    async with attempting(acl_lab.url, token=token) as feed:
        assert token not in await feed.problem("refuses the token")
    findings = await follower_of(acl_lab.url, token=token).check()
    assert [(finding.subject, finding.ok) for finding in findings] == [("address", True), ("token", False)]


@pytest.mark.parametrize("capability", ["read-job", "list-jobs"])
async def test_a_missing_capability_is_named(acl_lab, name, capability):
    token = await secret(acl_lab, name, without(capability))
    async with attempting(acl_lab.url, timing=IMPATIENT, token=token) as feed:
        await feed.problem(f"the {capability} capability")
    assert None not in feed.reports


async def test_without_read_logs_only_logs_are_missing(acl_lab, name):
    await acl_lab.run(name, "echo hello")
    done = await acl_lab.wait_for(name, "complete")
    follower = follower_of(acl_lab.url, token=await secret(acl_lab, name, without("read-logs")))
    assert await log_of(follower, LogRequest(done["ID"], "", "default", "main", "run", 100)) == "refused"
    (finding,) = [finding for finding in await follower.check() if not finding.ok]
    assert (finding.subject, "read-logs" in finding.detail) == ("logs", True)


async def test_a_token_for_one_namespace_is_told_to_name_it_and_then_works(acl_lab, name):
    await acl_lab.create_namespace(name)
    token = await secret(acl_lab, name, POLICY.replace('namespace "*"', f'namespace "{name}"'))
    async with attempting(acl_lab.url, timing=IMPATIENT, token=token) as feed:
        await feed.problem("the token may lack read-job in some namespace")
    assert None not in feed.reports
    async with recording(acl_lab.url, feed, token=token, namespaces=(name,)):
        await acl_lab.run(name, namespace=name)
        await until(lambda: feed.allocations(name, "complete"))
    assert feed.listings("Allocation")[0].namespaces == [name]


async def test_a_listing_does_not_claim_a_namespace_that_was_hidden_from_it(acl_lab, name):
    await acl_lab.create_namespace(name)
    token = await secret(acl_lab, name, POLICY + f'namespace "{name}" {{ capabilities = ["read-job"] }}')
    async with recording(acl_lab.url, token=token) as feed:
        claimed = feed.listings("Job")[0].namespaces
    assert ("default" in claimed, name in claimed) == (True, False)
    assert feed.listings("Allocation")[0].namespaces is None


async def test_a_rotated_token_file_is_taken_up_without_a_gap(acl_lab, name, tmp_path):
    old, path = await acl_lab.create_token(name, POLICY), tmp_path / "token"
    path.write_text(old["SecretID"] + "\n")
    async with recording(acl_lab.url, token_file=str(path)) as feed:
        await acl_lab.delete(f"/v1/acl/token/{old['AccessorID']}")
        await feed.problem("refuses the token")
        await acl_lab.run(name)
        path.write_text(await secret(acl_lab, name))
        await until(lambda: feed.allocations(name, "complete"))
        await feed.caught_up()
    assert (len(feed.spans), feed.reports[-1]) == (1, None)


async def test_mutual_tls_works_and_each_mistake_in_it_is_named(tmp_path):
    async def problem(address=None, **changes):
        (finding,) = await follower_of(address or lab.url, **settings | changes).check()
        return finding.detail

    async with NomadLab(tmp_path / "lab", client=False, tls=True) as lab:
        identity = {"client_cert": str(lab.client_identity.certificate), "client_key": str(lab.client_identity.key)}
        settings = {"ca_cert": str(lab.ca_cert), **identity}
        (directory := tmp_path / "authorities").mkdir()
        shutil.copy(lab.ca_cert, directory / "any-name.pem")
        await lab.run("job")
        for trust in (
            {"ca_cert": str(lab.ca_cert), "tls_server_name": "server.global.nomad"},
            {"ca_path": str(directory)},
            {"skip_verify": True},
        ):
            async with recording(lab.url, **identity, **trust) as feed:
                assert feed.has_job("job")
        assert "`ca_cert`" in await problem(ca_cert=None)
        assert "`tls_server_name`" in await problem(tls_server_name="server.other.nomad")
        assert "client certificate" in await problem(client_cert=None, client_key=None)
        assert "use https://" in await problem(lab.url.replace("https:", "http:"))
