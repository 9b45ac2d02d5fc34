"""What `alloclog run` keeps running: a recorder for each cluster, log capture, the webhook, upkeep and metrics."""
