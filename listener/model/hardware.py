"""Devices, their taints, and NUMA zones."""

from listener.model.rows import Row

ROWS: tuple[type[Row], ...] = ()
