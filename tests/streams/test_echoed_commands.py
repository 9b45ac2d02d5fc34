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
    ],
)
def test_a_command_that_a_message_quotes_keeps_only_its_first_word(message):
    arguments = "--password=hunter2 -v"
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
    ],
)
def test_a_command_of_one_word_stays_readable(message):
    assert not MASK.search(MASKER.text(message))
