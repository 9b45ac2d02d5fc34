from decimal import Decimal

import pytest

from listener.model.resources import (
    InvalidResourceError,
    Reservation,
    Resource,
    Unit,
    checked,
    fixed_point,
    ranges_of,
    reservation_stack,
)
from listener.sources.kubernetes.rules.quantities import quantity

QUANTITIES = {
    "100m": "0.1",
    "4u": "0.000004",
    "5n": "0.000000005",
    "1E": 10**18,
    "1E6": 10**6,
    "1E-3": "0.001",
    "1.3E+6": 1_300_000,
    "3Ei": 3458764513820540928,
    "9Ei": 2**63 - 1,
    "12E": 12 * 10**18,
    "0.5Mi": 524288,
    "100.035Ki": "102435.84",
    ".001": "0.001",
    "1.G": 10**9,
    "3.001n": "0.000000004",
    "-0.9n": "-0.000000001",
    "+2k": 2000,
    "1e-999": "0.000000001",
    "Mi": 0,
    "123456789012345678901234567890.5": "123456789012345678901234567890.5",
    3: 3,
    0.25: "0.25",
    1e-7: "0.0000001",
}
STATIC, DYNAMIC = Reservation("static", "a"), Reservation("dynamic", "a", "me")
VOLUME = {"persistence": {"id": "v"}, "volume": {"container_path": "data"}}


@pytest.mark.parametrize(("text", "value"), QUANTITIES.items())
def test_a_quantity_is_read_exactly(text, value):
    assert quantity(text) == Decimal(value)


@pytest.mark.parametrize("text", ["1K", "0.1mi", "1e1.5", "1 Gi", "", "1e99999", "9" * 999, "\u0663", None, True, [1]])
def test_what_is_no_quantity_is_not_guessed_at(text):
    assert quantity(text) is None


def test_a_scalar_has_three_decimals_and_rounds_half_away_from_zero():
    values = (0.1 + 0.2, 0.0005, 2.0625, 1.2344, 0)
    assert [fixed_point(value) for value in values] == [Decimal(text) for text in ("0.3", ".001", "2.063", "1.234", 0)]
    for value in (-1, 0.0004, float("nan"), float("inf")):
        with pytest.raises(InvalidResourceError):
            fixed_point(value)


def test_ranges_and_sets_count_their_values():
    assert ranges_of([81, 443, 80, 80]) == ((80, 81), (443, 443))
    assert checked(Resource("ports", Unit.COUNT, ranges=((5, 9), (1, 4)))).amount == 9
    assert checked(Resource("ids", Unit.COUNT, ranges=((0, 2**64 - 1),))).amount == 2**64
    assert checked(Resource("zones", Unit.COUNT, items=("a", "b"))).amount == 2


def test_the_old_and_new_forms_of_a_reservation_become_one():
    old = Reservation(principal="me")
    assert reservation_stack(None, None, []) == reservation_stack("*", None, []) == ()
    assert reservation_stack("a", None, []) == reservation_stack("a", None, [STATIC]) == (STATIC,)
    assert reservation_stack("a", old, []) == reservation_stack("a", old, [DYNAMIC]) == (DYNAMIC,)
    assert reservation_stack(None, None, [DYNAMIC]) == (DYNAMIC,)


@pytest.mark.parametrize(
    ("role", "old", "stack"),
    [
        ("*", Reservation(), []),
        ("a", DYNAMIC, []),
        ("b", None, [STATIC]),
        ("a", Reservation(), [STATIC]),
        ("a", None, [DYNAMIC]),
        ("a", Reservation(principal="you"), [DYNAMIC]),
        ("a/b", None, [STATIC, Reservation("dynamic", "a/b")]),
    ],
)
def test_forms_of_a_reservation_that_disagree_are_refused(role, old, stack):
    with pytest.raises(InvalidResourceError):
        reservation_stack(role, old, stack)


@pytest.mark.parametrize(
    "fields",
    [
        {"ranges": ((2, 1),)},
        {"ranges": ((1, 5), (5, 6))},
        {"items": ("a", "a")},
        {"reservations": (Reservation(None, "a"),)},
        *({"reservations": (Reservation("static", role),)} for role in (None, "*", "a//b", "a/..", "-a", "a b")),
        {"reservations": (DYNAMIC, Reservation("static", "a/b"))},
        {"reservations": (STATIC, Reservation("dynamic", "ab"))},
        {"shared": True},
        {"disk": VOLUME},
        {"disk": {"persistence": {"id": "v"}}, "reservations": (STATIC,)},
        {"disk": VOLUME, "reservations": (STATIC,), "revocable": True},
        {"disk": {"source": {"type": "RAW", "path": {}}}},
        {"disk": {}, "name": "memory"},
    ],
)
def test_an_invalid_resource_is_flagged_and_has_no_amount(fields):
    resource = checked(Resource(**{"name": "disk", "unit": Unit.BYTES, "amount": 1} | fields))
    assert resource.problem
    assert resource.amount is None


def test_a_shared_volume_under_a_refined_reservation_is_valid():
    stack = (STATIC, Reservation("dynamic", "a/b"))
    volume = Resource("disk", Unit.BYTES, 1, reservations=stack, shared=True, disk=VOLUME)
    assert checked(volume) == volume
