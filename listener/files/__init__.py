"""Reads the records of a saved file, whatever its form. Knows no scheduler."""

from listener.files.reader import RecordFile
from listener.files.records import Damaged, Record

__all__ = ["Damaged", "Record", "RecordFile"]
