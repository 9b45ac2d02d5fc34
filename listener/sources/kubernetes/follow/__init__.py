"""All I/O with a Kubernetes cluster: credentials, requests, streams, logs and checks."""
