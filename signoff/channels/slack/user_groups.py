"""Who is in Slack's user groups. All processes share each look-up, and what came of it."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from signoff.channels.slack.api import Slack, SlackError
from signoff.errors import Unavailable
from signoff.logs import log
from signoff.policies.people import is_group, may_be_name
from signoff.schemas.values import decode, encode
from signoff.store import keys
from signoff.store.connection import Command, Connection

TIMEOUT = 10
"""The seconds to give Slack. A reply that nobody waits for any more serves the next answer."""

_PATIENCE = 5
_LEASE = 15  # By then, whoever was asking has died.
_MEMBERS_FOR = 60  # Slack allows about 20 look-ups a minute.
_FAILURE_FOR = 10
_ASKING = b"asking"

Members = dict[str, set[str] | None]
"""None where Slack could not say. A person whose name looks like an id is a group of one."""


def is_person(member: str, error: SlackError) -> bool:
    """Whether the failure of its look-up shows a role's member to be someone's name."""
    if error.code == "no_such_subteam":
        return may_be_name(member)
    return not (error.passing or is_group(member))  # Such as a plan that has no groups.


class UserGroups:
    def __init__(self, redis: Connection, slack: Slack | None) -> None:
        self._redis = redis
        self._slack = slack

    def members(self, groups: Iterable[str]) -> Members:
        """Look them up side by side, and wait five seconds at most."""
        found: Members = dict.fromkeys(groups)
        waiting = list(found)
        for group in waiting:
            self._start(group)
        while waiting := [group for group in waiting if self._awaited(group, found)]:
            time.sleep(0.05)
        return found

    def _start(self, group: str) -> None:
        # Unless it is known, is being asked, has just failed, or Slack has told us to wait.
        idle = ("0", ("EXISTS", keys.group(group), keys.group_lookup(group), keys.GROUPS_PAUSED))
        claim = ("SET", keys.group_lookup(group), _ASKING, "EX", _LEASE)
        if self._slack and self._redis.commit([idle], [claim]):
            threading.Thread(target=self._ask, args=(self._slack, group), daemon=True).start()

    def _awaited(self, group: str, found: Members) -> bool:
        """Note its members if they are in, or else say whether they are worth waiting for."""
        lookup = keys.group_lookup(group)
        members, state, left = self._redis.batch(
            ("GET", keys.group(group)), ("GET", lookup), ("PTTL", lookup), atomic=True
        )
        if members:
            found[group] = set(decode(members))
        elif state == b"person" or not (self._slack or is_group(group)):
            found[group] = {group}
        else:
            return bool(state == _ASKING and left > (_LEASE - _PATIENCE) * 1000)
        return False

    def _ask(self, slack: Slack, group: str) -> None:
        lookup = keys.group_lookup(group)
        notes: list[Command]
        try:
            users = slack.call("usergroups.users.list", usergroup=group).get("users")
            if not isinstance(users, list):
                raise SlackError("something unreadable", passing=True)
            notes = [("SET", keys.group(group), encode(users), "EX", _MEMBERS_FOR), ("DEL", lookup)]
        except SlackError as error:
            if is_person(group, error):
                seconds = _MEMBERS_FOR if error.code == "no_such_subteam" else _FAILURE_FOR
                notes = [("SET", lookup, "person", "EX", seconds)]
            else:
                log.warning("group lookup failed", group=group, error=error.code)
                seconds = int(error.retry_after) or _FAILURE_FOR
                notes = [("SET", lookup, "failed", "EX", seconds)]
                if error.retry_after:  # The limit is the method's, whichever group is asked for.
                    notes.append(("SET", keys.GROUPS_PAUSED, 1, "EX", seconds))
        with suppress(Unavailable):  # Those who wait find that out for themselves.
            self._redis.batch(*notes, atomic=True)
