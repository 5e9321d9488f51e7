"""Moves ended decisions from Redis to the archive, by the batch."""

from signoff.audit import search
from signoff.report import summaries

INDEXES = (search.index, summaries.index)
