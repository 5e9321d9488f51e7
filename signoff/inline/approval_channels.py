"""The approval channels for policies that run in process: a terminal, and a callback."""

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TextIO

from rich.console import Console

from signoff.channels import words
from signoff.channels.view import blocked, brief, grounds, view_of
from signoff.channels.wrapping import coloured
from signoff.inline import keyboard
from signoff.inline.cases import now
from signoff.machine.edges import begin
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot
from signoff.schemas.approval import (
    ASKING,
    OVER,
    ApprovalResult,
    Approved,
    Rejected,
    Substitute,
    Timeout,
)
from signoff.schemas.decision import Decision
from signoff.schemas.parameters import choices, properties
from signoff.schemas.request import Request
from signoff.schemas.view import Entry, View

_MAX_LISTED = 50
_INDENT = "  "
_terminal = threading.Lock()


class CallbackApprovalChannel:
    def __init__(
        self, callback: Callable[[Action, ActionSpace], ApprovalResult | Awaitable[ApprovalResult]]
    ) -> None:
        self._callback = callback

    def request_approval(
        self, action: Action, action_space: ActionSpace, snapshot: AgentSnapshot
    ) -> ApprovalResult | Awaitable[ApprovalResult]:
        return self._callback(action, action_space)


class StdinApprovalChannel:
    """Asks in the terminal, as `name`. The end of input rejects."""

    def __init__(
        self, input: TextIO | None = None, output: TextIO | None = None, *, name: str = "terminal"
    ) -> None:
        self._input = input
        self._output = output
        self._name = name

    def request_approval(
        self, action: Action, action_space: ActionSpace, snapshot: AgentSnapshot
    ) -> ApprovalResult:
        source, asking = self._input or sys.stdin, ASKING.get()
        if not source.isatty():
            return self._ask(action, action_space, snapshot)
        # One question at a time, or an answer could go to either. Only half of the time is spent
        # queueing, so that a time-out never approves a question that was barely shown.
        deadline = asking.expires_at if asking is not None else None
        patience = max(0, (deadline - now()).total_seconds() / 2) if deadline else -1
        if not _terminal.acquire(timeout=patience):
            raise TimeoutError("the terminal is busy with another question")
        try:
            keyboard.discard(source)  # What was typed before is no answer to this.
            return self._ask(action, action_space, snapshot)
        finally:
            _terminal.release()

    def _ask(
        self, action: Action, action_space: ActionSpace, snapshot: AgentSnapshot
    ) -> ApprovalResult:
        offer = Request(policy="-", action_space=action_space, action=action, snapshot=snapshot)
        if (decision := ASKING.get()) is None:  # It was called directly, and not by a policy.
            decision = begin(offer, now())
        view = view_of(decision, explained=True, offer=offer)
        self._describe(view)
        listed: list[Action] = []
        try:
            while True:
                typed = self._read("[a]pprove / [r]eject / [l]ist alternatives? ")
                if typed in ("a", "approve"):
                    return Approved(by=self._name)
                if typed in ("r", "reject"):
                    return Rejected(by=self._name)
                if typed in ("l", "list"):
                    listed = self._list(decision, view, action, action_space)
                elif typed.isdecimal() and len(typed) < 5 and 1 <= int(typed) <= len(listed):
                    return Substitute(listed[int(typed) - 1], by=self._name)
                else:
                    self._say(f"Type a, r or l{', or a number from the list' if listed else ''}.")
        except EOFError:
            return Rejected("the input ended before anyone answered", by=self._name)
        except TimeoutError:
            self._say("\nTime is up.")
            return Timeout()

    def _describe(self, view: View) -> None:
        # Long answers go first, or they would push the action and the warnings off the screen.
        long = bool(view.lookups and view.lookups.shortened)
        self._indent(grounds(view) if long else [])
        for warning in view.warnings:
            self._say(f"Warning: {warning}")
        self._say(f"Proposed action: {view.action}")
        self._indent([*view.arguments, *_lines(view), *([] if long else grounds(view))])

    def _indent(self, entries: Sequence[Entry | str]) -> None:
        screen = Console(file=self._output or sys.stdout)  # It knows of NO_COLOR and of pipes.
        colours = screen.color_system and not (screen.no_color or screen.legacy_windows)
        for line in coloured(entries, self._width() - len(_INDENT)):
            style = screen.get_style(line.style if colours and line.style else "none")
            self._say(_INDENT + style.render(line.plain))

    def _width(self) -> int:
        try:
            return os.get_terminal_size((self._output or sys.stdout).fileno()).columns or 80
        except (AttributeError, OSError, ValueError):  # No screen, so nothing wraps.
            return sys.maxsize

    def _list(
        self, decision: Decision, view: View, action: Action, space: ActionSpace
    ) -> list[Action]:
        if view.question and "modify" not in view.question.answers:
            self._say("This one cannot be modified. Approve it or reject it.")
            return []
        listed = _alternatives(action, space)
        for number, other in enumerate(listed, 1):
            self._say(f"  {number}. {words.title(other)} {brief(decision, other, space)}".rstrip())
        for line in blocked(decision, space):
            self._say(f"  blocked: {line}")
        self._say("Type a number to pick one." if listed else "There is no ready alternative.")
        return listed

    def _say(self, text: str, end: str = "\n") -> None:
        screen = self._output or sys.stdout
        encoding = getattr(screen, "encoding", None) or "utf-8"  # On Windows, often not Unicode.
        text = text.encode(encoding, "backslashreplace").decode(encoding)
        print(text, end=end, file=screen, flush=True)

    def _read(self, prompt: str) -> str:
        source, over = self._input or sys.stdin, OVER.get() or threading.Event()
        self._say(prompt, end="")
        # A read left blocking when nobody waits for it would swallow the next answer.
        while not over.is_set() and source.isatty() and not keyboard.ready(source, 0.05):
            pass
        if over.is_set():
            raise TimeoutError
        if not (line := source.readline()):
            raise EOFError
        return line.strip().lower()


def _lines(view: View) -> list[str]:
    lines = [f"{words.FOLDER}: {words.claimed(view.folder)}"] if view.folder else []
    if view.description:
        lines.append(f"Does: {view.description}")
    if view.flow:
        lines += [f"Enabling verdicts: {view.enabling_verdicts or 'none'}", words.FLOW_NOTE]
    lines += [f"Changed: {change}" for change in view.changes]
    texts = {"Goal": view.goal, words.dated("Reasoning", view.edited): view.reasoning}
    if ruling := view.ruling:
        texts |= {"Risk": "; ".join(ruling.risks), "Checks passed": ruling.passed_checks}
    return lines + [f"{heading}: {text}" for heading, text in texts.items() if text]


def _alternatives(action: Action, space: ActionSpace) -> list[Action]:
    """Every ready action in the space's own order, then this one with another enum value."""
    found = space.actions
    option = space.option(action.name)
    for name, schema in properties(option.parameters if option else {}).items():
        for value in (choices(schema) or ())[:_MAX_LISTED]:
            other = action.model_copy(update={"arguments": {**action.arguments, name: value}})
            if not any(other.same_as(known) for known in (action, *found)):
                found.append(other)
    return found
