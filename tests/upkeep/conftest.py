import pytest

from listener.store import compression


@pytest.fixture(autouse=True)
def fresh_schedules():
    """Or what earlier tests stored decides in which test a dictionary is trained, and adds to its sizes."""
    compression._schedules.clear()
