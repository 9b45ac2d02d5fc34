import hashlib
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from listener.streams.framing import LineSplitter, Oversized
from tests.streams.strategies import seeded


@seeded
@given(st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b"{}", "é".encode(), b"x" * 7])), st.lists(st.integers(0, 99)))
def test_lines_do_not_depend_on_the_chunking(parts, cuts):
    stream = b"".join(parts) + b"\n"
    splitter = LineSplitter(limit=10)
    lines = [line for a, b in pairwise([0, *sorted(cuts), None]) for line in splitter.feed(stream[a:b])]
    assert lines == [
        Oversized(len(line), hashlib.sha256(line).hexdigest()) if len(line) > 10 else line.strip()
        for line in stream.split(b"\n")
        if len(line) > 10 or line.strip()
    ]


def test_a_line_of_megabytes_survives_cuts_inside_characters():
    line = "€".encode() * 2**20
    stream, splitter = line + b"\n{}\n", LineSplitter()
    assert [got for at in range(0, len(stream), 2**16) for got in splitter.feed(stream[at : at + 2**16])] == [
        line,
        b"{}",
    ]


def test_a_servers_bare_last_words_are_kept():
    splitter = LineSplitter()
    assert splitter.feed(b"{}\nevent dropped from buffer") == [b"{}"]
    assert splitter.unfinished == b"event dropped from buffer"
