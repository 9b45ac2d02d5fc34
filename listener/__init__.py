"""alloclog: a flight recorder for cluster schedulers."""

__version__ = "0.2.0"
