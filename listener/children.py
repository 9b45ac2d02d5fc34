"""How alloclog starts a part of itself as another process."""

import sys
from pathlib import Path

_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from {} import main; main(*sys.argv[2:])"


def command_for(module: str, *arguments: str) -> list[str]:
    """Calls the module's `main`. Nothing is imported from the working directory, and a bare checkout works too."""
    return [sys.executable, "-P", "-c", _PROGRAM.format(module), str(Path(__file__).parents[1]), *arguments]
