"""Policies that run in the caller's process, with no Redis."""
