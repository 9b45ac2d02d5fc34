"""Tables, views and the PostgreSQL that holds them. No scheduler's rules."""
