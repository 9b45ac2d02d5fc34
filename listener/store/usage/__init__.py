"""Measured usage: the summaries of runs, and what the sampler needs to know of running work."""
