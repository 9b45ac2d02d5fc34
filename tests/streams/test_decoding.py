import contextlib
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from listener.streams.decoding import MAX_NESTING, UnreadableError, decode, encode
from tests.streams.strategies import seeded, slots, values


def assert_fits_jsonb(payload):
    for holder, key in slots([json.loads(payload.decode(), parse_constant=pytest.fail)]):
        for part in (key, holder[key]):
            if isinstance(part, str):
                assert b"\0" not in part.encode()
            elif isinstance(part, float):
                assert math.isfinite(part)
            elif isinstance(part, int):
                assert abs(part) < 10**5000


@seeded
@given(values())
def test_any_json_becomes_storable_and_then_stays_as_it_is(value):
    payload = encode(decode(json.dumps(value).encode()))
    assert_fits_jsonb(payload)
    assert json.loads(encode(decode(payload))) == json.loads(payload)


@seeded
@given(st.binary() | st.lists(st.sampled_from([*'[]{}",:\\-.e9\0', "NaN", "\\ud800"])).map("".join).map(str.encode))
def test_any_bytes_are_read_or_refused(record):
    with contextlib.suppress(UnreadableError):
        assert_fits_jsonb(encode(decode(record)))


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999", "9" * 200_000], ids=lambda text: text[:9])
def test_an_absurd_number_is_kept_as_text(number):
    assert decode(f"[{number}]".encode()) == [number]


def test_nanoseconds_stay_exact():
    assert encode(decode(b"[1766666666123456789]")) == b"[1766666666123456789]"


def test_a_text_that_spells_out_nul_is_not_changed():
    assert json.loads(encode(["\\u0000", "\\\0"])) == ["\\u0000", "\\\ufffd"]


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200_000])
def test_deep_nesting_is_refused(depth):
    with pytest.raises(UnreadableError, match="nested deeper"):
        encode(decode(b"[" * depth + b"]" * depth))


def test_an_error_does_not_quote_the_record():
    with pytest.raises(UnreadableError) as raised:
        decode(b'{"password": hunter2}')
    assert "hunter2" not in str(raised.value)
