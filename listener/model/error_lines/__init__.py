"""Finds the error of a failure in its logs or its message, and reduces it to a template. All of it is pure."""

from listener.model.error_lines.finding import Finding
from listener.model.error_lines.logs import find_in_logs
from listener.model.error_lines.messages import find_in_message
from listener.model.error_lines.templates import template

__all__ = ["Finding", "find_in_logs", "find_in_message", "template"]
