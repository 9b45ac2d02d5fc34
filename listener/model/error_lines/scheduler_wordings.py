"""Rewrites the schedulers' messages that vary with the state of the cluster, so that one fault has one wording."""

import re

from listener.model.error_lines.patterns import pattern

_WRAPPERS = pattern(
    r"^Exit Code: -?\d+, (?:Signal: \d+, )?Exit Message: |rpc error: code = \w+ desc = |Error response from daemon: "
    r'|^(?:Back-off pulling|Failed to pull) image "[^"]*": (?:ErrImagePull: )?'
    r"|getter subprocess failed: exit status \d+: "
)
_NO_NODE_AVAILABLE = pattern(r"\d+/\d+ nodes are available: (.*?)(?:\.(?: |$)|$)")
_COUNTED = pattern(r"(?:^|, )\d+ ")
# These rule out the nodes that the pod was never meant for, and change as nodes come and go.
_OTHER_NODES = pattern(r"were unschedulable|had (?:untolerated )?taint|match (?:Pod's )?node (?:affinity|selector)")
_GROUP = pattern(r"(?:^|; )group [^:]+: ")
_RULED_OUT = pattern(r" (?:on )?\d+ nodes?(?:, |$)")
_LOW_ON = pattern(r"The node was low on resource: [\w-]+|Preempted by|Preempted in order to admit")
_VOLUMES = pattern(r"unmounted volumes=\[([^\]]*)\](?:, [a-z ]+ volumes=\[[^\]]*\])*")
_PULL = pattern(r"(?i)\bpull|\bmanifest for|(?:no such|create) image")
_IMAGE = pattern(
    r"(?i)(?:(?:image|pull|reference) [\"`']|(?:manifest for|no such image:|create image:|access denied for) )"
    r"([\w.:/@-]*\w)"
)
_REGISTRY_DOWN = pattern(
    r"connection refused|no such host|i/o timeout|TLS handshake timeout|x509: [a-z ]+|toomanyrequests"
    r"|no space left on device|50\d [A-Z][a-z]+"
)


def reworded(error: str) -> str:
    if unavailable := _NO_NODE_AVAILABLE.search(error):
        reasons = set(filter(None, _COUNTED.split(unavailable[1])))
        telling = {reason for reason in reasons if not _OTHER_NODES.search(reason)}
        selectors = {reason for reason in reasons if "match" in reason}
        return "no node is available: " + ", ".join(sorted(telling or selectors or reasons))
    if _GROUP.match(error) and _RULED_OUT.search(error):
        reasons = {reason for group in _GROUP.split(error) for reason in _RULED_OUT.split(group) if reason}
        return ", ".join(sorted({reason for reason in reasons if "exhausted" in reason} or reasons))
    if opening := _LOW_ON.match(error):
        return opening[0]
    error = _VOLUMES.sub(lambda found: f"unmounted volumes {' '.join(sorted(found[1].split()))}", error)
    return _WRAPPERS.sub("", error)


def image_in(error: str) -> str | None:
    """The image that an error is about."""
    named = _IMAGE.search(error) if _PULL.search(error) else None
    return named[1] if named else None


def registry_fault(error: str, image: str) -> str | None:
    """A registry that does not answer is one fault, whichever image is asked of it."""
    if not (down := _REGISTRY_DOWN.search(error)):
        return None
    host, slash, _ = image.partition("/")
    return f"pulling from {host if slash and re.search('[.:]|localhost', host) else 'docker.io'}: {down[0]}"
