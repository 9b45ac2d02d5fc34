import pytest

from listener.model.error_lines import Finding, find_in_message


@pytest.mark.parametrize(
    "message",
    [
        None,
        " \n",
        "Exit Code: 1",
        'Exit Code: 3, Exit Message: "Docker container exited with non-zero exit code: 3"',
        'Exit Code: 1, Exit Message: "exit status 1"',
        "Exit Code: 3: Docker container exited with non-zero exit code: 3",
        "Command exited with status 1",
        "Container exited with status 137",
        "TASK_FAILED",
        "Error",
        "Error (exit code 1)",
        "exited with code 42",
        '[{"key":"StartedAt","value":"2026-03-02T10:15:30Z","type":3}]',
    ],
)
def test_an_exit_code_is_no_error(message):
    assert find_in_message(message) == Finding(None, None, False)


@pytest.mark.parametrize(
    "message",
    [
        "Exit Code: 137, Signal: 9",
        "killed by signal 11",
        "Command terminated with signal Floating point exception",
        "the scheduler never showed how this run ended",
        "Job failed",
    ],
)
def test_a_signal_or_a_bare_failure_is_an_error_but_no_real_one(message):
    assert find_in_message(message) == Finding(message, None, False)


@pytest.mark.parametrize(
    "message",
    [
        "shard 7: checksum mismatch",
        'Exit Code: 137, Exit Message: "OOM Killed"',
        "alloc is lost since its node is down",
    ],
)
def test_one_line_that_says_more_is_real(message):
    assert find_in_message(message) == Finding(message, None, True)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ("Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'a'\nbye\n", "KeyError: 'a'"),
        ('{"level":"error","msg":"cannot start","error":"port is taken"}', "cannot start: port is taken"),
        ("fatal: \x1b[31mbad row\x1b[0m\n", "fatal: bad row"),
    ],
)
def test_a_termination_message_is_read_as_a_log(message, error):
    assert find_in_message(message) == Finding(error, None, True)


def test_a_long_message_keeps_the_reason_at_its_end():
    error = find_in_message("failed to create task: " * 40 + "read-only file system").error
    assert len(error) == 500
    assert error.endswith("read-only file system")
