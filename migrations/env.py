"""Alembic's entry point. alloclog applies migrations itself, and hands over a connection that is in a transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="alloclog_data")
with context.begin_transaction():
    context.run_migrations()
