"""Development tools: real servers on loopback, and the demo."""
