"""The `alloclog` command."""

import contextlib
import os
import sys
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

from listener import __version__
from listener.cli.terminal import say
from listener.model.errors import AlloclogError

# A command's module, with its options, is imported only when the command is asked for, so that `--help` is quick.
_COMMANDS = (
    ("run", "run:run", "Follow clusters and record them, until stopped."),
    ("check", "run:check", "Try the database, each stream and log access, and say what to fix."),
    ("import", "files:import_files", "Store recorded streams, saved objects or an export."),
    ("export", "files:export", "Write the stored history to standard output, as JSON lines that `import` reads."),
    ("incidents", "report:incidents", "List what broke: each error once, with the jobs that it hit and its suspect."),
    ("why", "why:why", "Tell why a job failed or what an incident is, and what to do next."),
    ("history", "why:history", "Show each stored revision of an allocation, a job or a node, and what it changed."),
    ("logs", "why:logs", "Print the captured log tails of failed runs, oldest first."),
    ("ls", "queries:ls", "List allocations, newest first."),
    ("tail", "tail:tail", "Print changes of allocations as they are stored, until stopped."),
    (
        "report",
        "report:report",
        "Show a report, such as overdue work, reliability, rollouts or usage. Without a name, list the reports.",
    ),
    ("sql", "queries:sql", "Run one read-only query, with the views on the search path."),
    ("status", "queries:status", "Show for each cluster and stream: connection, lag, spool, gaps and rejects."),
    ("serve", "serve:serve", "Show the history in a browser, and as a JSON API, until stopped."),
)
_DB_COMMANDS = (
    (
        "url",
        "db:url",
        "Print the database's URL. The private one stays up for a minute, and for as long as a client uses it.",
    ),
    (
        "upgrade",
        "db:upgrade",
        "Create the schema, or bring it and old history up to date, as `run` and `import` do by themselves.",
    ),
    ("rebuild", "db:rebuild", "Derive all rows again from the stored revisions, by this release's rules."),
    ("prune", "db:prune", "Remove old history now, as `run` does by itself. Live work is never touched."),
    ("grant", "db:grant", "Give an existing role read-only access to the views and the masked revisions."),
    (
        "redact",
        "db:redact",
        "Mask a leaked string, read from standard input, in all that is stored now or later.",
    ),
    (
        "retire",
        "db:retire",
        "Mark a cluster as gone for good: keep its history, and end its live work, nodes and open gaps.",
    ),
    ("forget", "db:forget", "Delete all that is stored of a cluster, and its spool in the data directory."),
    (
        "distribute",
        "db:distribute",
        "Spread the tables over Citus workers, with each cluster's history on one worker. Safe to repeat.",
    ),
)

app = App(
    name="alloclog",
    help="A flight recorder for Nomad, Kubernetes and Mesos: every allocation's history, kept in PostgreSQL.",
    version=__version__,
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)
_db = App(name="db", help="Look after the database.")
app.command(_db)
for group, commands in ((app, _COMMANDS), (_db, _DB_COMMANDS)):
    for order, (name, function, summary) in enumerate(commands):
        group.command(f"listener.cli.{function}", name=name, help=summary, sort_key=order)


@app.command(sort_key=99)
def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and options, as in `source <(alloclog completion bash)`."""
    print(app.generate_completion(shell=shell))


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = app(print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        say(f"alloclog: {' '.join(str(error).split())}")
        return 2
    except AlloclogError as error:
        say(f"alloclog: {error}")
        return error.exit_status
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it flushes at exit.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        say(f"alloclog: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return status if isinstance(status, int) else 0
