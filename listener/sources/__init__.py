"""One package for each scheduler."""
