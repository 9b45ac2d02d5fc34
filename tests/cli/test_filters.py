"""`ls` and the reports forgive spaces, and say which names and zones they could not take for granted."""

from tests.support import payloads


async def test_a_misspelt_name_is_told_on_standard_error(history, alloclog):
    await history.add("kubernetes", payloads.pod(1, 0, "Failed", name="nightly-backup"))
    assert "nightly-backup" in alloclog("ls", "--job", "nightly-backup ").stdout
    for command in (["ls"], ["incidents"], ["report", "failures-by-job"]):
        done = alloclog(*command, "--job", "nigthly-backup", "--namespace", "NS", "--format", "json")
        assert "No job named 'nigthly-backup' is recorded. Did you mean 'nightly-backup'?" in done.stderr
        assert "No namespace named 'NS' is recorded. Did you mean 'ns'?" in done.stderr
        assert done.stdout.strip() == "[]"


async def test_a_time_that_is_read_as_local_says_so(history, alloclog):
    await history.add("kubernetes", payloads.pod(1, 0, "Failed"))
    done = alloclog("ls", "--since", "2020-03-01 03:12", "--until", "1s", env={"TZ": "JST-9"})
    assert done.stderr.splitlines() == [
        "'2020-03-01 03:12' is read as local time (JST), which is 2020-02-29 18:12:00 UTC."
    ]
