"""`printed.json` holds what real runtimes and tools printed, and `written.json` logs written in the style of others.

Each has a part of its right error, or null if it has no real one. These values are model-labelled.
"""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from listener.model.error_lines import Finding, find_in_logs, find_in_message, template
from listener.model.error_lines.weights import WEIGHTS
from tests.streams.strategies import seeded
from tests.support.recordings import wild
from tools import fit_errors

CASES = {
    name: (case.pop("error"), case)
    for file in ("printed.json", "written.json")
    for name, case in json.loads(Path(__file__).with_name(file).read_text()).items()
}
FAULTS = [name for name, (error, _) in CASES.items() if error]
STAMP = "2026-03-02T10:15:29Z"
BEFORE = (
    f"{STAMP} ERROR connection refused, retrying\n{STAMP} INFO connected\n{STAMP} WARN the error budget is low\n"
    + '10.0.0.1 - - [02/Mar/2026:10:15:29 +0000] "GET /failed HTTP/1.1" 500 12\n' * 30
)
AFTER = f"{STAMP} INFO closing the pool\nCleaning up...\nuploaded 2 artifacts\nJob failed\nexit status 1\n"


def assert_found(error, streams):
    found = find_in_logs(streams)
    assert found.is_real == (error is not None), found
    assert (error or "") in found.error


@pytest.mark.parametrize("name", CASES)
def test_the_error_is_found_in_two_streams_and_in_one(name):
    error, streams = CASES[name]
    assert_found(error, streams)
    assert_found(error, {"output": "".join(streams.values())})
    assert find_in_logs(dict(reversed(streams.items()))) == find_in_logs(streams)


@pytest.mark.parametrize("name", FAULTS)
def test_noise_around_an_error_does_not_hide_it(name):
    error, streams = CASES[name]
    text = "".join(streams.values())
    assert_found(error, {"output": BEFORE + text + AFTER})
    assert_found(error, {"stdout": text, "stderr": "a.py:1: UserWarning: could not find a faster parser\n"})
    assert_found(error, {"stdout": BEFORE + AFTER, "stderr": text})


def test_the_excerpt_of_a_trace_shows_where_it_was_raised_and_what_it_came_from():
    assert find_in_logs(CASES["python chained"][1]).excerpt.splitlines() == [
        "ValueError: invalid literal for int() with base 10: 'many'",
        '  File "/app/job.py", line 4, in <module>',
        "RuntimeError: settings are unusable",
    ]


def test_a_service_without_an_error_shows_its_last_line():
    assert find_in_logs({"output": BEFORE + f"{STAMP} INFO loading shard 7\n"}).error.endswith("loading shard 7")


@pytest.mark.parametrize("streams", [{}, {"stdout": "", "stderr": " \n"}, {"output": "\x1b[0m\n"}])
def test_an_empty_log_has_no_error(streams):
    assert find_in_logs(streams) == Finding(None, None, False)


def test_a_json_escape_gives_no_colour_line_break_or_nul():
    line = json.dumps({"level": "error", "msg": "\x1b[31mbad\0row\nmore", "error": "disk\rfull"})
    assert find_in_logs({"output": line}).error == "bad\ufffdrow: disk"


LINES = sorted({line for _, streams in CASES.values() for text in streams.values() for line in text.splitlines()})


@seeded
@given(st.lists(st.sampled_from(LINES) | st.text(), max_size=12))
def test_any_log_gives_one_line_and_an_excerpt_in_its_order(lines):
    text = "\n".join(lines).replace("\x1b", "").replace("\0", "")
    found = find_in_logs({"output": text})
    if text.strip():
        assert len(found.error.splitlines()) == 1
        remaining = (line.rstrip()[:500] for line in text.splitlines())
        assert all(line in remaining for line in found.excerpt.split("\n"))
        assert found.excerpt.count("\n") < 5


@pytest.mark.parametrize("unit", ["a", "a.", "1 ", " ", "[", '{"a":', 'msg="\\', "a=", "\x1b]", "error: ", "/a", "e\n"])
def test_a_mebibyte_of_anything_gives_a_bounded_answer(unit):
    text = unit * (2**20 // len(unit)) + "}"
    found = find_in_logs({"output": text})
    assert len(found.error or "") <= 500
    assert len(found.excerpt or "") <= 5 * 501
    assert len(find_in_message(text).error or "") <= 500
    assert len(template(text)) <= 2000


def test_real_builds_get_a_line_that_people_marked():
    builds = fit_errors.read_builds(wild() / "logs" / "logchunks.ndjson.zst")
    errors, excerpts = zip(*(fit_errors.hits(build, fit_errors.DEFAULT_TAIL, WEIGHTS) for build in builds), strict=True)
    assert sum(errors) / len(builds) >= 0.65
    assert sum(excerpts) / len(builds) >= 0.85


def test_fitting_favours_what_the_marked_lines_share():
    fitted = fit_errors.fit([[({"marked": 1, "both": 1}, True), ({"other": 1, "both": 1}, False)]])
    assert fitted["marked"] > 1 > -1 > fitted["other"]
    assert "both" not in fitted


def test_the_excerpt_of_a_trace_shows_the_programs_own_frame_rather_than_a_librarys():
    own, library = (
        '  File "/app/job.py", line 3, in <module>',
        '  File "/usr/lib/python3.11/socket.py", line 836, in connect',
    )
    error = "ConnectionRefusedError: [Errno 111] Connection refused"
    for frames, shown in (([own, library], own), ([library], library)):
        log = "\n".join(["Traceback (most recent call last):", *frames, error])
        assert find_in_logs({"stderr": log}).excerpt.splitlines() == [shown, error]
