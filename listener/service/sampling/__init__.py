"""Measures running work: whom to ask when, which run an answer is of, and when it is spooled."""
