"""Settings that live outside a job's spec. Each revision gives a row, and the views compare them."""

from listener.model.rows import Json, Row, Table
from listener.model.times import Micros


class ConfigState(Row, kw_only=True):
    table = Table("config_states", ("id", "order"))

    id: str
    order: bytes
    rank: bytes
    kind: str
    namespace: str | None
    name: str | None
    observed_at: Micros
    created_at: Micros | None = None
    written_at: Micros | None = None
    """When its values were last written, if the scheduler says so."""
    data: Json | None = None
    """The masked values by key; None once it is gone."""


ROWS = (ConfigState,)
