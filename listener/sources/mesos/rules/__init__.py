"""The pure rules for Mesos: what a revision says, and what state and cause follow from it."""
