"""Finds decisions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from signoff.store.stored import Stored

if TYPE_CHECKING:
    from sqlalchemy import Connection


def index(connection: "Connection", batch: Sequence[Stored]) -> None:
    """Called in the transaction that copies them, and again for one that has changed."""
