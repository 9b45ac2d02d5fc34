"""The SQL of retention: what is old, what is still needed, how it is removed, and how much room it takes."""
