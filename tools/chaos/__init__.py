"""Injects faults around real servers and listeners, and compares the views with an independent record."""
