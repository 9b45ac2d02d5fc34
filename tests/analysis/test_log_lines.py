import pytest

from listener.analysis.postmortem.log_lines import telling_line

# What comes before the telling line, the line, and what follows it.
ENDINGS = {
    "go": (
        "starting\n",
        "panic: runtime error: invalid memory address",
        "\n[signal SIGSEGV: segmentation violation]\n\ngoroutine 7 [running]:\n"
        + "main.(*Server).load(0xc000010000?, {0x4b, 0x3})\n\t/app/main.go:12 +0x1d\n" * 9
        + "created by main.main in goroutine 1\n\t/app/main.go:5 +0x2\nexit status 2\n",
    ),
    "java": (
        'Exception in thread "main" java.lang.RuntimeException: no pool\n\tat a.B.c(B.java:1)\n',
        "Caused by: java.net.ConnectException: Connection refused",
        "\n\tat a.B.d(B.java:2)\n\t... 12 more\n",
    ),
    "node": (
        "    throw error;\n",
        "Error: connect ECONNREFUSED",
        "\n    at connect (node:net:1:2) {\n  errno: -111,\n  code: 'ECONNREFUSED',\n  syscall: 'connect',\n"
        "  address: '127.0.0.1',\n  port: 5432\n}\n\nNode.js v20.1.0\n",
    ),
    "rust": ("thread 'main' panicked at src/main.rs:2:5:\n", "no config", "\nnote: run with `RUST_BACKTRACE=1`\n"),
    "python": ('Traceback (most recent call last):\n  File "a.py", line 1\n    main()\n', "KeyError: 'region'", "\n"),
    "ruby": ("", "a.rb:1:in 'f': no user (RuntimeError)", "\n\tfrom a.rb:3:in '<main>'\n"),
    "farewell": ("", "12:00:01 FATAL no such table", "\nclosing the pool\nbye\n"),
    "progress": ("10%\r50%\r", "disk full", "\r\n"),
    "old error": ("ERROR retrying\n" + "copied\n" * 9, "giving up", "\n"),
    "only frames": ("\tat a.B.c(B.java:1)\n\t", "at a.B.d(B.java:2)", "\n"),
}


@pytest.mark.parametrize(("before", "line", "after"), ENDINGS.values(), ids=ENDINGS)
def test_the_error_is_found_above_what_follows_it(before, line, after):
    assert telling_line(before + line + after, crashed=True) == line


def test_a_killed_program_is_not_said_to_have_died_of_an_error_that_it_logged():
    assert telling_line("ERROR cache miss\nloading shard 7\n", crashed=False) == "loading shard 7"


def test_a_log_of_only_colours_has_no_line():
    assert telling_line("\x1b[0m\n", crashed=True) is None
