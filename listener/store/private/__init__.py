"""The PostgreSQL that alloclog runs for itself when no other is named."""

from listener.store.private.server import PrivateServer

__all__ = ["PrivateServer"]
