import os
import subprocess

import pytest

from tests.service.replay import ReplayNomad
from tests.service.support import SmallDisk
from tests.support.labs import shared
from tools.lab.nomad import NomadLab


@pytest.fixture
async def nomad():
    async with ReplayNomad() as server:
        yield server


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A real Nomad with no client, shared by a module's tests."""
    yield from shared(NomadLab(tmp_path_factory.mktemp("nomad"), client=False, event_buffer_size=2000))


@pytest.fixture
def small_disk(tmp_path):
    """Makes one file system of so many MiB."""
    disks = []

    def make(size):
        try:
            disks.append(SmallDisk(tmp_path / "disk", size))
        except (OSError, subprocess.SubprocessError):
            if os.environ.get("CI"):
                raise
            pytest.skip("a file system of the test's own needs Linux user namespaces")
        return disks[-1]

    yield make
    for disk in disks:
        disk.close()
