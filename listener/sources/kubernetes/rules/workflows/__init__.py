"""Pods of workflow tools: which job, run and step each belongs to."""
