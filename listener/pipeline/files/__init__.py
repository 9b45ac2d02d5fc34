"""Reads the records of a saved file, whatever its form. Knows no scheduler."""

from listener.pipeline.files.reader import RecordFile
from listener.pipeline.files.records import Damaged, Record

__all__ = ["Damaged", "Record", "RecordFile"]
