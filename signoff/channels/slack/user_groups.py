"""Who is in Slack's user groups. All processes share each look-up, and what came of it."""

from collections.abc import Iterable

from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.shared_lookups import FAILURE_FOR, Heard, Note, SharedLookups, failed
from signoff.logs import log
from signoff.policies.names import is_group, may_be_name
from signoff.schemas.values import decode, encode
from signoff.store import keys
from signoff.store.connection import Connection

TIMEOUT = 10
"""The seconds to give Slack. A reply that nobody waits for any more serves the next answer."""

_MEMBERS_FOR = 60  # Slack allows about 20 look-ups a minute.

Members = dict[str, set[str] | None]
"""None where Slack could not say. A person whose name looks like an id is a group of one."""


def is_person(member: str, error: SlackError) -> bool:
    """Whether the failure of its look-up shows a role's member to be someone's name."""
    if error.code == "no_such_subteam":
        return may_be_name(member)
    return not (error.passing or is_group(member))  # Such as a plan that has no groups.


class UserGroups:
    def __init__(self, redis: Connection, slack: Slack | None) -> None:
        self._lookups = SharedLookups(redis, slack, _ask, _keys, keys.GROUPS_PAUSED)

    def members(self, groups: Iterable[str]) -> Members:
        """Look them up side by side, and wait five seconds at most."""
        return {name: self._members(name, one) for name, one in self._lookups.hear(groups).items()}

    def _members(self, group: str, heard: Heard) -> set[str] | None:
        if heard.answer:
            return set(decode(heard.answer))
        alone = heard.failure == "person" or not (self._lookups.slack or is_group(group))
        return {group} if alone else None


def _keys(group: str) -> tuple[str, str]:
    return keys.group(group), keys.group_lookup(group)


def _ask(slack: Slack, group: str) -> Note:
    try:
        users = slack.call("usergroups.users.list", usergroup=group).get("users")
        if not isinstance(users, list):
            raise SlackError("something unreadable", passing=True)
    except SlackError as error:
        if is_person(group, error):
            seconds = _MEMBERS_FOR if error.code == "no_such_subteam" else FAILURE_FOR
            return Note(seconds, failure="person")
        log.warning("group lookup failed", group=group, error=error.code)
        return failed("failed", error)
    return Note(_MEMBERS_FOR, encode(users))
