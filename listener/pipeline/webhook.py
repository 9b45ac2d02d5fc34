"""Delivers the outbox to the webhook."""

from collections.abc import Sequence

from listener.model.webhook_settings import WebhookSettings
from listener.pipeline.recording import Recorder
from listener.store.database import Database


def address(settings: WebhookSettings) -> str | None:
    return settings.url


def attach(recorders: Sequence[Recorder], database: Database, settings: WebhookSettings) -> None:
    pass
