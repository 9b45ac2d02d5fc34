"""The neutral records and the words of the public contract."""
