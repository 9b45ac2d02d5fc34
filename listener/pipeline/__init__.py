"""Turns entries into rows: the spool, batches, and the derivation of rows from revisions."""
