"""Which of Kubernetes' revisions may show a failed run, or explain one that looks harmless by itself."""

import re

from listener.model.entries import Form, Revision
from listener.streams.log_hints import LogHints

_FAILED_EXIT = re.compile(rb'"exitCode":(?!0[,}])')
_TROUBLE = (b'"lastState":{"terminated"', b'"phase":"Failed"', b'"DisruptionTarget"')
_KILLS = (b"failed liveness probe", b"failed startup probe", b"FailedPostStartHook")


def _is_suspect(revision: Revision) -> bool:
    payload = revision.payload
    if revision.form >= Form.DELETED:
        return False
    if revision.kind == "Pod":
        # A pod that its Job deletes for running out of time looks like any deleted pod.
        leaving = b'"deletionTimestamp"' in payload and b'"kind":"Job"' in payload
        return leaving or any(sign in payload for sign in _TROUBLE) or _FAILED_EXIT.search(payload) is not None
    if revision.kind == "Event":
        return any(sign in payload for sign in _KILLS)
    return revision.kind == "Job" and b'"DeadlineExceeded"' in payload


LOG_HINTS = LogHints(_is_suspect, for_each_run=True, outlives_stop=False)
