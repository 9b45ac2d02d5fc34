"""The way from a source to the store: spool, batches, supervision, files."""
