"""alloclog: a flight recorder for cluster schedulers."""

__version__ = "0.3.0"
