"""All I/O with a Nomad cluster: credentials, requests, streams, logs and checks."""
