"""What operators and workers do to the installation itself, in a chained trail of its own."""

from signoff.schemas.values import encode
from signoff.store import keys
from signoff.store.connection import Command, Connection


def entry(kind: str, by: str, **details: object) -> Command:
    """To be written together with the change that it tells of."""
    return ("RPUSH", keys.OPERATIONS_DUE, encode({"kind": kind, "actor": by, "details": details}))


def settle(store: Connection) -> bool:
    """Chain what has been entered. Returns whether there may be more."""
    return False
