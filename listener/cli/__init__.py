"""The `alloclog` command."""

import contextlib
import os
import sys
from typing import Literal

from cyclopts import App, CycloptsError, Parameter

from listener import __version__
from listener.cli import commands, db_commands, report_commands
from listener.cli.terminal import say
from listener.model.errors import AlloclogError

app = App(
    name="alloclog",
    help="A flight recorder for Nomad, Kubernetes and Mesos: every allocation's history, kept in PostgreSQL.",
    version=__version__,
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)
commands.register(app)
report_commands.register(app)
db_commands.register(app)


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
