"""Python's garbage collector, set for ingest."""

import gc


def collect_seldom() -> None:
    """A batch makes many thousands of objects and no cycles. Searching after every 700 takes a third of the time."""
    gc.freeze()
    gc.set_threshold(200_000, 5, 5)
