import secrets

import pytest

from tests.support.labs import shared
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import KubernetesLab


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """One control plane for all tests, which keep apart by namespace."""
    yield from shared(KubernetesLab(tmp_path_factory.mktemp("kubernetes")))


@pytest.fixture
async def namespace(lab):
    await lab.start()
    return await lab.namespace(f"test-{secrets.token_hex(4)}")


@pytest.fixture
async def kubelet(lab, namespace):
    async with Kubelet(lab, f"node-{namespace}") as kubelet:
        yield kubelet
