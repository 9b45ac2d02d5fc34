"""Which of Mesos's revisions may show a failed run."""

import re

from listener.model.entries import Revision
from listener.sources.mesos.fields import TASK
from listener.streams.log_hints import LogHints

_TROUBLE = re.compile(rb'"state":"TASK_(?:FAILED|KILLED|LOST|GONE)')


def _is_suspect(revision: Revision) -> bool:
    return revision.kind == TASK and _TROUBLE.search(revision.payload) is not None


LOG_HINTS = LogHints(_is_suspect, for_each_run=True, outlives_stop=True)
