"""Which of Nomad's revisions may show a failed run."""

import re

from listener.model.entries import Revision
from listener.streams.log_hints import LogHints

# A run that exited with 0 has failed only if it was told to stop, or had to keep running.
_TROUBLE = re.compile(rb'"(?:exit_code":"(?!0")|Type":"(?:Killing|Restarting|Not Restarting)")')


def _is_suspect(revision: Revision) -> bool:
    payload = revision.payload
    return revision.kind == "Allocation" and b'"Terminated"' in payload and _TROUBLE.search(payload) is not None


LOG_HINTS = LogHints(_is_suspect, for_each_run=False, outlives_stop=True)
