"""A real Chromium."""

import contextlib
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.asynccontextmanager
async def chromium(url, token):
    """A browser that is signed in to the pages at that address."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    assert program, "Chromium is not on PATH"
    # The default of five seconds must also cover loading the page that a key press asks for.
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield await launched.new_context(base_url=url, http_credentials={"username": "anyone", "password": token})
        finally:
            await launched.close()
