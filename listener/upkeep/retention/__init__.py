"""Removes old history in small steps, so that what is kept shows, rebuilds and exports as it did before."""
