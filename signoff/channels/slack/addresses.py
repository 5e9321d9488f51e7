"""Which member of Slack owns an e-mail address."""

from collections.abc import Iterable

from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.shared_lookups import Heard, Note, SharedLookups, failed
from signoff.logs import log
from signoff.policies.people import Owner
from signoff.schemas.values import decode, encode
from signoff.store import keys
from signoff.store.connection import Connection

SCOPES = ("users:read", "users:read.email")

_PAUSED = "signoff:addresses-paused"
_OWNER_FOR = 300  # Slack allows about 50 look-ups a minute, and a role may list more than that.
_NOBODY_FOR = 60
_UNABLE = {
    "missing_scope": f"the Slack app lacks the scope {SCOPES[-1]} (missing_scope)",
    "unknown_method": "this Slack cannot look addresses up (unknown_method)",
}


def owner_of(slack: Slack, address: str) -> Owner:
    """Asked afresh. Raises SlackError if Slack does not say."""
    try:
        user = slack.call("users.lookupByEmail", email=address).get("user")
    except SlackError as error:
        if error.code != "users_not_found":
            raise
        return Owner()
    if not (isinstance(user, dict) and isinstance(user.get("id"), str)):
        raise SlackError("something unreadable", passing=True)
    return Owner(user["id"], active=not (user.get("deleted") or user.get("is_bot")))


class Addresses:
    def __init__(self, redis: Connection, slack: Slack | None) -> None:
        self._lookups = SharedLookups(redis, slack, _ask, _keys, _PAUSED)

    def owners(self, addresses: Iterable[str]) -> dict[str, Owner]:
        """Look them up side by side, and wait five seconds at most."""
        return {name: self._owner(one) for name, one in self._lookups.hear(addresses).items()}

    def _owner(self, heard: Heard) -> Owner:
        if heard.answer:
            return Owner(*decode(heard.answer))
        if self._lookups.slack is None:
            return Owner()
        if heard.failure in _UNABLE:
            return Owner(problem=_UNABLE[heard.failure])
        why = f"it answered {heard.failure}" if heard.failure else "it is slow, or limits look-ups"
        return Owner(problem=why, in_doubt=True)


def _keys(address: str) -> tuple[str, str]:
    key = f"signoff:address:{keys.digest(address)}"
    return key, f"{key}:state"


def _ask(slack: Slack, address: str) -> Note:
    try:
        owner = owner_of(slack, address)
    except SlackError as error:
        if error.code not in _UNABLE:
            log.warning("address lookup failed", error=error.code)
        return failed(error.code, error)
    return Note(_OWNER_FOR if owner.active else _NOBODY_FOR, encode([owner.id, owner.active]))
