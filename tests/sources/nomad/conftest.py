import re
import uuid

import pytest

from tests.support.labs import shared
from tools.lab.nomad import NomadLab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A server and a client, shared by a module's tests."""
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), event_buffer_size=2000))


@pytest.fixture(scope="module")
def short_lab(tmp_path_factory):
    """A server with no client, and so no unprompted events, whose buffer holds ten frames."""
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), client=False, event_buffer_size=10))


@pytest.fixture(scope="module")
def quiet_lab(tmp_path_factory):
    """A server with no client, whose buffer holds all that a test writes."""
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), client=False, event_buffer_size=2000))


@pytest.fixture(scope="module")
def acl_lab(tmp_path_factory):
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), acl=True))


@pytest.fixture
def name(request):
    """For a job or a namespace that no other test uses."""
    return re.sub(r"[^a-z]+", "-", request.node.name[5:30].lower()) + uuid.uuid4().hex[:6]
