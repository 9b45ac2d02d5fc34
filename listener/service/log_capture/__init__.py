"""Captures the log tails of failed runs, and records why where there is none."""

from listener.service.log_capture.capture import attach

__all__ = ["attach"]
