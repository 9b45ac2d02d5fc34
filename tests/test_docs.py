"""Holds the manual to the product: its commands parse, its snippets load and run, and its links lead somewhere."""

import re
import shlex
import sys
import textwrap
from pathlib import Path

import pytest
from cyclopts import CycloptsError, MissingArgumentError

from listener import settings
from listener.cli import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path: path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PROSE = {path: FENCED.sub("", text) for path, text in PAGES.items()}


def blocks(*languages):
    found = [block for text in PAGES.values() for block in FENCED.findall(text)]
    return [textwrap.dedent(code) for language, code in found if language in languages]


def calls(line):
    """The arguments of each `alloclog` in a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word in ("|", "&&", "<", ">", "<(", ")"):
            commands.append([])
        elif commands[-1] or not re.match(r"\w+=", word):
            commands[-1].append(word)
    return [words[1:] for words in commands if words[:1] == ["alloclog"]]


def shown_calls():
    indented = [line for text in PROSE.values() for line in re.findall(r"(?m)^ {4}\S.*", text)]
    lines = [line for code in blocks("sh") for line in code.replace("\\\n", "").splitlines()]
    return [arguments for line in lines + indented for arguments in calls(line)]


def refusal(arguments):
    try:
        app.parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        return error
    return None


def test_every_command_that_is_shown_parses():
    found = shown_calls()
    assert ["import", "-", "--cluster", "production"] in found
    assert [(arguments, str(error)) for arguments in found if (error := refusal(arguments))] == []


def test_every_command_that_a_sentence_names_exists_with_its_options():
    spans = [span for text in PROSE.values() for span in re.findall(r"`(alloclog [^`]+)`", text)]
    found = [arguments for span in spans for arguments in calls(re.sub(r"[\[\]\\]", "", span))]
    assert ["db", "rebuild", "--cluster", "NAME"] in found
    errors = [(arguments, error) for arguments in found if (error := refusal(arguments))]
    assert [(arguments, str(error)) for arguments, error in errors if not isinstance(error, MissingArgumentError)] == []


def test_every_toml_block_loads_as_a_config(tmp_path):
    assert blocks("toml")
    for code in blocks("toml"):
        (tmp_path / "c.toml").write_text(code)
        settings.load(str(tmp_path / "c.toml"))


async def test_every_query_runs(history):
    """The cookbook's answers are checked in tests/reports. What sets up a server can't run here."""
    queries = [code for code in blocks("sql") if re.match("SELECT (?!citus_)", code)]
    queries += [arguments[1] for arguments in shown_calls() if arguments[0] == "sql"]
    assert queries
    for sql in queries:
        await history.rows(re.sub(r"\$__time\w+\(\)", "now()", sql))


@pytest.fixture
def terminal(database_url, tmp_path, monkeypatch, capsys):
    """Runs a command line in the checkout, and returns what a terminal of 120 columns shows of its standard output."""
    environment = {"ALLOCLOG_DATABASE_URL": database_url, "ALLOCLOG_DATA_DIR": str(tmp_path / "data")}
    for name, value in (environment | {"COLUMNS": "120", "NO_COLOR": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(ROOT)

    def run(line):
        [arguments] = calls(line)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        status, printed = app(arguments, exit_on_error=False), capsys.readouterr()
        assert not status, printed.err
        return printed.out

    return run


def test_each_console_block_shows_what_its_command_prints(terminal):
    """A block is one command and its output, of which a last line `...` leaves out the rest.

    The recording is an export from the lab's Nomad, which played tools/bad_night.py and a job that hangs. All its times
    were then moved back by the same amount, into a night that is long over.
    """
    [setup] = re.findall(r"(?m)^alloclog import .*", PAGES[ROOT / "docs" / "on-call.md"])
    terminal(setup)
    sessions = [code.replace("\\\n", "").removeprefix("$ ").partition("\n") for code in blocks("console")]
    assert {calls(command)[0][0] for command, _, _ in sessions} >= {"incidents", "why", "report", "sql"}
    for command, _, shown in sessions:
        printed = terminal(command)
        if shown.endswith("\n...\n"):
            printed = "".join(printed.splitlines(keepends=True)[: shown.count("\n") - 1]) + "...\n"
        assert printed == shown, command


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", PROSE[page])
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, text in PROSE.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert broken == []


def test_every_path_that_is_named_exists():
    pattern = r"`((?:listener|tests|tools|config|migrations)/[\w/.-]*)`"
    named = {path for text in PROSE.values() for path in re.findall(pattern, text) if "NNNN" not in path}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in PAGES[ROOT / "README.md"]
    ] == []
