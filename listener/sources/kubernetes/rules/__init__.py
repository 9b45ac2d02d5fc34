"""The pure rules for Kubernetes: what a revision says, and what state and cause follow from it."""
