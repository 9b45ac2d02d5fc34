"""Measures the real `alloclog run`. docs/performance.md has the method and the figures."""
