"""Bounds on what a cluster or a file can make alloclog hold in memory."""

# The largest record seen from a real server is a Nomad frame of 1.9 MB for a plan of 1,000 allocations.
MAX_RECORD_BYTES = 128 * 2**20
# Real objects nest about 15 levels deep.
MAX_NESTING = 100
