"""Apache Mesos, by the operator API of its masters."""
