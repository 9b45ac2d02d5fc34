"""The project's own recordings of real servers, and other people's files."""

import json
import os
from pathlib import Path

import pytest
import zstandard

RECORDINGS = Path(__file__).parent.parent / "recordings"
NAMES = sorted(
    f"{path.parent.name}/{path.name.removesuffix('.ndjson.zst')}" for path in RECORDINGS.glob("*/*.ndjson.zst")
)


def path_of(name):
    return RECORDINGS / f"{name}.ndjson.zst"


def records(name):
    with zstandard.open(path_of(name), "rt") as lines:
        return [json.loads(line) for line in lines]


def expected(name):
    return json.loads((RECORDINGS / f"{name}.expected.json").read_text())


def wild():
    """Files under other licences, which are kept beside the checkout."""
    directory = RECORDINGS.parents[2] / "shared" / "wild"
    if not directory.is_dir() and not os.environ.get("CI"):
        pytest.skip("../shared/wild is absent")
    return directory
