"""Bounds on what a cluster or a file can make alloclog hold in memory."""

# The largest record seen from a real server is a Nomad frame of 1.9 MB for a plan of 1,000 allocations.
MAX_RECORD_BYTES = 128 * 2**20
# Real objects nest about 15 levels deep.
MAX_NESTING = 100
# Recordings compress about 100 to 1, and a zstd file of one repeated byte 30,000 to 1. The ratio counts only once
# a file has expanded past the allowance.
MAX_EXPANSION = 5000
EXPANSION_ALLOWANCE_BYTES = 256 * 2**20
# What the anchors and aliases of one YAML document may add up to. kubectl writes none.
MAX_ALIAS_BYTES = 4 * 2**20
