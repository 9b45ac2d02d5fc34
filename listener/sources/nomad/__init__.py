"""All knowledge of Nomad."""
