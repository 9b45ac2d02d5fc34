"""Real schedulers, shared by all live tests, which keep apart by names."""

import secrets

import pytest

from tests.support.command import Alloclog
from tests.support.labs import shared
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import KubernetesLab
from tools.lab.nomad import NomadLab


@pytest.fixture(scope="session")
def nomad(tmp_path_factory):
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), event_buffer_size=5000))


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    yield from shared(KubernetesLab(tmp_path_factory.mktemp("kubernetes"), controllers=True))


@pytest.fixture(scope="module")
def shared_alloclog(postgres, tmp_path_factory):
    """For a listener that a module's tests share."""
    url = postgres.create_database(migrated=True)
    with Alloclog(tmp_path_factory.mktemp("alloclog") / "data", url) as command:
        yield command
    postgres.drop_database(url)


@pytest.fixture
def name():
    """For a job or a namespace that no other test uses."""
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
async def namespace(kubernetes, name):
    return await kubernetes.namespace(name)


@pytest.fixture
async def kubelet(kubernetes, name):
    async with Kubelet(kubernetes, f"node-{name}") as kubelet:
        yield kubelet
