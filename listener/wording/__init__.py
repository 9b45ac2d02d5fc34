"""Answers as sentences, for the terminal, Markdown, the pages and the webhook."""
