"""Real records with values swapped at random: each is stored, or rejected for its shape, and nothing else happens."""

import random

import pytest

from tests.support.history import VIEWS, stamped
from tests.support.recordings import records

pytestmark = pytest.mark.slow_after_first

ODD = [None, "", "x", "\0", -1, 0, 2**63, 10**30, 1e308, True, [], {}, [None], {"": None}, "0001-01-01T00:00:00Z"]
ODD += ["9999-12-31T23:59:59Z", "Failed", "lost", "a/b"]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key not in ("managedFields", "Metrics", "Attributes", "NodeResources"):
            yield value, key
            yield from places(item)


@pytest.mark.parametrize("name", ["nomad/failures-1.11", "kubernetes/failures-1.34", "kubernetes/kubelet-1.34"])
@pytest.mark.parametrize("seed", range(3))
async def test_no_value_trips_the_rules_or_the_views(history, name, seed):
    chance, documents = random.Random(seed), [document for document in records(name) if document]
    for document in documents:
        for holder, key in chance.sample(found := list(places(document)), min(3, len(found))):
            holder[key] = chance.choice(ODD)
    scheduler = name.partition("/")[0]
    await history.store(scheduler, stamped(scheduler, documents))
    errors = await history.tuples("SELECT error FROM rejects WHERE error LIKE '%unexpected%' OR error LIKE '%range%'")
    assert errors == []
    counts = {view: (await history.one(f"SELECT count(v::text) FROM {view} v"))[0] for view in VIEWS}
    assert counts["allocations"] > 10
