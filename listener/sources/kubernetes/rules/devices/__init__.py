"""The rules for devices and NUMA zones."""
