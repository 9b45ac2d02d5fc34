import pytest

from listener.model.differences import MASK
from listener.streams.masks import Masker

MASKER = Masker(b"key")


@pytest.mark.parametrize(
    "message",
    [
        'rpc error: desc = binary "/bin/db {}" could not be found',
        "failed to launch command with executor: file /bin/db {} not found under path /var/alloc",
        'unable to start container process: exec: "db {}": executable file not found in $PATH: unknown',
        'exec: "/bin/db {}": stat /bin/db {}: no such file or directory: unknown',
        'caused "exec: \\"db {}\\": executable file not found in $PATH": unknown',
        'Liveness probe failed: command "sh {}" timed out after 1s',
        'Exec lifecycle hook ([sh {}]) for Container "main" in Pod "p" failed',
        'Readiness probe failed: command timed out: "redis-cli {}" timed out after 1s',
        'msg="command timed out: \\"redis-cli {}\\" timed out after 1s"',
        "Exec lifecycle hook ([sh {}]) for Container \"m\" failed - error: command 'sh {}' exited with 1: no",
        "PostStartHookError: command 'sh {}' exited with 126: ",
        'failed to start command path="/bin/db" --- args=["/bin/db" "{}"]: fork/exec /bin/db: permission denied',
        'failed to create container configuration: command contains extra white space: "db {}"',
        "crun: executable file `db {}` not found in $PATH: No such file or directory",
        'invalid environment variable: contains null byte (\\x00): "SETTING={}": unknown',
        "Failed to run 'docker -H unix:///var/run/docker.sock run {}': exited with status 125",
        # An Event's note is cut at 1,024 bytes.
        'Liveness probe failed: command timed out: "sh {}',
        'Liveness probe failed: command "sh {}',
        "Exec lifecycle hook ([sh {}",
        'unable to start container process: exec: "db {}',
    ],
)
@pytest.mark.parametrize("arguments", ["--password=hunter2 -v", "-c a\n'hunter2' b"])
def test_a_command_that_a_message_quotes_keeps_only_its_first_word(message, arguments):
    masked = MASKER.text(message.replace("{}", arguments))
    assert masked == message.replace("{}", MASKER.value(arguments))
    assert MASKER.text(masked) == masked
    assert b"hunter2" not in MASKER.finish({"status": [{"message": message.replace("{}", arguments)}]})


@pytest.mark.parametrize(
    "message",
    [
        'binary "/bin/db" could not be found',
        "file /bin/db not found under path /var/alloc",
        'exec: "/bin/db": stat /bin/db: no such file or directory',
        "the request timed out",
        'command timed out: "/bin/check" timed out after 1s',
        "command 'gcc -c a.c' failed\nthen this happened\ncommand 'true' exited with 1: ",
        "Failed to run 'docker -H unix:///var/run/docker.sock pull app:1': exited with status 1",
    ],
)
def test_a_command_of_one_word_stays_readable(message):
    assert not MASK.search(MASKER.text(message))


def test_a_hook_with_a_long_script_is_masked_both_times():
    script = "echo hunter2; " * 1000
    message = (
        f"Exec lifecycle hook ([sh {script}]) for Container \"m\" failed - error: command 'sh {script}' exited with 1"
    )
    assert MASKER.text(message) == message.replace(script, MASKER.value(script))
