"""Parts that many payloads share are masked once."""

from listener.sources.kubernetes.masking import mask
from listener.streams.masks import Masker


def masked(value, masker):
    container = {"name": "main", "args": ["--level", value], "env": [{"name": "A", "value": value}]}
    pod = {"spec": {"containers": [container]}}
    mask("Pod", pod, masker)
    return pod


def test_a_container_is_masked_alike_whatever_came_before():
    masker = Masker(b"key")
    values = ["hunter2", "hunter3", 1, 1.0, True, 2**70, "\ud800", ["hunter2"], "x" * 5000, *map(str, range(300))]
    for value in [*values, *reversed(values)]:
        pod = masked(value, masker)
        assert pod == masked(value, Masker(b"key"))
        assert "hunter" not in repr(pod)
