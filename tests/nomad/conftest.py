import asyncio
import re
import uuid

import pytest

from tools.lab.nomad import NomadLab


def _shared(tmp_path_factory, **options):
    lab = NomadLab(tmp_path_factory.mktemp("nomad"), **options)
    try:
        asyncio.run(lab.start())
        yield lab
    finally:
        lab.close()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A server and a client, shared by a module's tests."""
    yield from _shared(tmp_path_factory, event_buffer_size=2000)


@pytest.fixture(scope="module")
def short_lab(tmp_path_factory):
    """A server with no client, and so no unprompted events, whose buffer holds ten frames."""
    yield from _shared(tmp_path_factory, client=False, event_buffer_size=10)


@pytest.fixture(scope="module")
def acl_lab(tmp_path_factory):
    yield from _shared(tmp_path_factory, acl=True)


@pytest.fixture
def name(request):
    """For a job or a namespace that no other test uses."""
    return re.sub(r"[^a-z]+", "-", request.node.name[5:30].lower()) + uuid.uuid4().hex[:6]
