"""What allocations hold and nodes offer."""

from listener.model.rows import Row

ROWS: tuple[type[Row], ...] = ()
