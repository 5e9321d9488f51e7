"""Questions for Slack whose answers, and failures, all processes share."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from signoff.channels.slack.api import Slack, SlackError
from signoff.errors import Unavailable
from signoff.store.connection import Command, Connection

FAILURE_FOR = 10

_PATIENCE = 5
_LEASE = 15  # By then, whoever was asking has died.
_ASKING = b"asking"


class Heard(NamedTuple):
    """Both are None if Slack was not asked, or has yet to reply."""

    answer: bytes | None = None
    failure: str | None = None


class Note(NamedTuple):
    """What to remember of a look-up."""

    seconds: int
    answer: bytes | None = None
    failure: str = ""
    pauses: bool = False
    """A rate limit is the method's, whichever name is asked for."""


def failed(failure: str, error: SlackError) -> Note:
    seconds = int(error.retry_after) or FAILURE_FOR
    return Note(seconds, failure=failure, pauses=bool(error.retry_after))


@dataclass(frozen=True)
class SharedLookups:
    redis: Connection
    slack: Slack | None
    ask: Callable[[Slack, str], Note]
    keys: Callable[[str], tuple[str, str]]
    """Where the answer for a name is kept, and the state of its look-up."""
    paused: str

    def hear(self, names: Iterable[str]) -> dict[str, Heard]:
        """Look them up side by side, and wait five seconds at most."""
        heard = dict.fromkeys(names, Heard())
        waiting = [name for name in heard if not self._is_over(name, heard, or_idle=False)]
        for name in waiting:
            self._start(name)
        while waiting := [name for name in waiting if not self._is_over(name, heard, or_idle=True)]:
            time.sleep(0.05)
        return heard

    def _start(self, name: str) -> None:
        answer, state = self.keys(name)
        # Unless it is known, is being asked, has just failed, or Slack has told us to wait.
        idle = ("0", ("EXISTS", answer, state, self.paused))
        claim = ("SET", state, _ASKING, "EX", _LEASE)
        if self.slack and self.redis.commit([idle], [claim]):
            threading.Thread(target=self._ask, args=(self.slack, name), daemon=True).start()

    def _is_over(self, name: str, heard: dict[str, Heard], *, or_idle: bool) -> bool:
        """Note what came of it, and say whether there is no more to wait for."""
        answer_at, state_at = self.keys(name)
        answer, state, left = self.redis.batch(
            ("GET", answer_at), ("GET", state_at), ("PTTL", state_at), atomic=True
        )
        if answer or state not in (None, _ASKING):
            heard[name] = Heard(answer) if answer else Heard(failure=state.decode())
            return True
        return or_idle if state is None else bool(left <= (_LEASE - _PATIENCE) * 1000)

    def _ask(self, slack: Slack, name: str) -> None:
        (answer, state), note = self.keys(name), self.ask(slack, name)
        commands: list[Command] = [("SET", state, note.failure, "EX", note.seconds)]
        if note.answer is not None:
            commands = [("SET", answer, note.answer, "EX", note.seconds), ("DEL", state)]
        if note.pauses:
            commands.append(("SET", self.paused, 1, "EX", note.seconds))
        with suppress(Unavailable):  # Those who wait find that out for themselves.
            self.redis.batch(*commands, atomic=True)
