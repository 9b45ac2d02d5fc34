"""Hostile JSON, and real records with one part replaced."""

import copy

import msgspec
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=HealthCheck)

texts = st.lists(
    st.sampled_from(
        [
            *'\0\ud800\udfff\\"é😀 \n=:/?@-,)a1',
            *("\\u0000", "://", "--", "token", "sha256:", "git@", "[masked:0000:00000000]", "2026-01-01T00:00:00Z"),
        ]
    ),
    max_size=12,
).map("".join)
scalars = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats(-1e308, 1e308) | texts


def values(keys=texts):
    return st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=5), max_leaves=12
    )


def slots(value):
    """Every (container, key) within a value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def mutations(record):
    """The record with each of its parts, in turn, replaced by values of other types. Each is a fresh copy."""
    record = copy.deepcopy(record)
    for holder, key in list(slots(record)):
        original = holder[key]
        for other in (None, -(10**19), "x\0", [[1], None], {"x": {}}):
            holder[key] = other
            yield msgspec.json.decode(msgspec.json.encode(record))
        holder[key] = original
