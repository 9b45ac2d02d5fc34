"""All knowledge of Kubernetes."""
