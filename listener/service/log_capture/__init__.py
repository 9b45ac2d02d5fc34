"""Captures the log tails of failed runs, on the reader's side of the spool, so that it needs no database."""

from listener.service.log_capture.capturer import Capturer

__all__ = ["Capturer"]
