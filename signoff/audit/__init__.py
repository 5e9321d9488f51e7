"""Verifying and exporting audit trails. Nothing here writes to Redis."""
