"""The pure rules for Nomad: what a revision says, and what state and cause follow from it."""
