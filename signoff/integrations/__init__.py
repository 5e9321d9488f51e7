"""Adapters for agent frameworks. Each needs its extra, and is built on `client.guard`."""
