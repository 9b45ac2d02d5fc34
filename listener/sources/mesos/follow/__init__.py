"""All I/O with a Mesos cluster: credentials, requests, streams, logs and checks."""
