"""The hook as a process: it gives one reply, in time, whatever happens.

Agents run the tool when their hook crashes, is late, or prints anything unexpected. So the work is
done in a thread that may fail or hang as it likes, and this one only watches and replies.
"""

import json
import os
import re
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from signoff.errors import ConfigError, SignoffError
from signoff.integrations.hooks.agents import CURSOR, Agent, Json
from signoff.integrations.hooks.payloads import LARGEST, Payload, parse

if TYPE_CHECKING:
    from signoff.integrations.hooks.calls import Call

MARGIN = 10
"""Seconds by which the hook's deadline comes before the agent's."""
AFTER = 10
"""Seconds for reporting an outcome."""
_TO_WITHDRAW = 3
_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGALRM", "SIGUSR1", "SIGUSR2")
_FLAGS = ("--policy", "--timeout", "--data-dir", "--skip-mcp")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def seconds(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(ms|s|m|h)?", text.strip().lower())
    if not found or not 0 < (total := float(found[1]) * _UNITS[found[2] or "s"]) <= 86400:
        raise ConfigError("--timeout must be a duration of at most 24h, such as 50s or 10m")
    return total


def _flags(arguments: Sequence[str]) -> dict[str, str]:
    flags, words = {}, iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name not in _FLAGS:
            raise ConfigError(f"the hook has no flag {name[:80]!r}; known: {', '.join(_FLAGS)}")
        flags[name] = name if name == "--skip-mcp" else value if equals else next(words, "")
        if not flags[name].strip():
            raise ConfigError(f"the hook's {name} needs a value")
    if "--policy" not in flags:
        raise ConfigError("the hook needs --policy")
    return flags


class _Work(threading.Thread):
    def __init__(self, agent: Agent, arguments: Sequence[str]) -> None:
        super().__init__(daemon=True)
        self._agent, self._arguments = agent, arguments
        self.speaker = agent
        """Whose payload it is."""
        self.is_after = False
        self.call: Call | None = None
        self.reply: Json | None = None
        self.error: BaseException | None = None
        self._timeout: float | None = None
        with suppress(ConfigError):  # It is raised again once it is known how to say so.
            self._timeout = seconds(_flags(arguments).get("--timeout", ""))

    @property
    def timeout(self) -> float:
        before = self._timeout or self.speaker.patience - MARGIN
        return min(before, AFTER) if self.is_after else before

    def run(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self.error = error

    def _work(self) -> None:
        with os.fdopen(0, "rb", closefd=False) as stdin:
            payload = Payload(self._agent, parse(stdin.read(LARGEST + 1)))
        self.speaker = payload.agent
        self.is_after = payload.event in payload.agent.after
        flags = _flags(self._arguments)
        seconds(flags.get("--timeout", "1"))
        if "--skip-mcp" in flags and payload.event == "preToolUse" and payload.tool[:4] == "MCP:":
            self.reply = CURSOR.no_opinion()  # It comes again, with the name of its server.
            return
        from signoff.integrations.hooks.calls import Call
        from signoff.integrations.hooks.reaching import steps_for

        policy = flags["--policy"]
        connect = partial(steps_for, payload.agent.name, policy, flags.get("--data-dir"))
        self.call = Call(payload, policy, connect)
        if self.is_after:
            self.call.after(partial(setattr, self, "reply"))
        else:
            self.reply = self.call.before()


def run(agent: Agent, arguments: Sequence[str]) -> NoReturn:
    signalled: list[str] = []
    for name in _SIGNALS:
        signal.signal(getattr(signal, name), lambda n, _: signalled.append(signal.Signals(n).name))
    stdout = os.dup(1)
    os.dup2(2, 1)  # A stray line before a denial would turn it into a pass.
    work = _Work(agent, arguments)
    work.start()
    stopped = _watch(work, signalled, stdout)
    reply, failure = work.reply, SignoffError(stopped) if stopped else work.error
    if failure and work.is_after:
        print(f"signoff: no outcome was recorded: {_cause(failure)}", file=sys.stderr)
    elif failure:
        reply = agent.deny(reason := _reason(failure)) | work.speaker.deny(reason)
    code = 0
    try:
        with os.fdopen(stdout, "w") as out:
            out.write(json.dumps(reply) + "\n" if reply else "")
    except OSError as error:
        failure, code = error, 0 if work.is_after else 2
    if failure and work.call and not work.is_after:
        undoing = threading.Thread(target=_abandon, args=(work.call, _cause(failure)), daemon=True)
        undoing.start()
        undoing.join(_TO_WITHDRAW)
    os._exit(code)  # The work may still be stuck, and tearing down takes time.


def _watch(work: _Work, signalled: list[str], stdout: int) -> str | None:
    """Why the work was not waited for, if it was not."""
    started, listener = time.monotonic(), select.poll()
    listener.register(stdout, 0)
    while True:
        work.join(0.05)
        if signalled:
            return f"the hook was stopped by {signalled[0]}"
        if any(event & (select.POLLERR | select.POLLHUP) for _, event in listener.poll(0)):
            return "the agent stopped waiting"
        if not work.is_alive():
            return None
        if time.monotonic() - started >= work.timeout:
            asked = work.call and work.call.decision is not None
            late = "nobody approved it" if asked else "Signoff could not be asked"
            return f"{late} within the hook's time-out of {work.timeout:g} s"


def _abandon(call: "Call", why: str) -> None:
    try:
        call.abandon(why)
    except SignoffError as error:
        print(f"signoff: the decision was not withdrawn: {error}", file=sys.stderr)


def _reason(error: BaseException) -> str:
    if hasattr(error, "decision"):  # NotApproved, which already speaks to the model.
        return str(error)
    return f"The call did not run: {_cause(error)}. {getattr(error, 'wish', '')}".strip()


def _cause(error: BaseException) -> str:
    if isinstance(error, UnicodeEncodeError):
        return "its text is not valid Unicode"
    # Any other by its type alone: its message may hold anything.
    return (
        str(error)
        if isinstance(error, SignoffError)
        else f"the hook failed ({type(error).__name__})"
    )
