"""Answers drawn from the stored history, as data."""
