"""A waiting decision as a list shows it: the little of its view that is worth keeping in memory."""

import sys
from dataclasses import dataclass
from datetime import datetime

from signoff.channels import words
from signoff.channels.summary import Pair, in_full, in_short
from signoff.channels.view import view_of
from signoff.machine.routine import likeness, singled_out
from signoff.schemas.decision import Decision
from signoff.store.keys import digest

_MOST_CHARACTERS, _MOST_LINES = 2000, 30
_SHORT = 240
_MOST_WARNINGS = 3


@dataclass(frozen=True, slots=True)
class Row:
    """Its text is masked, and has no markup."""

    id: str
    round: int
    tier: int
    expires_at: datetime
    approves_on_timeout: bool
    policy: str
    agent: str
    """With the person whom it works for."""
    agent_name: str
    goal: str
    action: str
    purpose: str
    arguments: tuple[Pair, ...]
    """In full, with all else that says what will run. Empty if that is too long for a list."""
    summary: tuple[Pair, ...]
    """The same on a line or two."""
    why: str
    warnings: tuple[str, ...]
    quorum: str
    """Empty until someone has voted, or it is escalated."""
    likeness: tuple[str, ...]
    """Equal for similar decisions. It is not for showing."""
    alone: str
    """Why it needs an answer of its own, if it does. It completes "because …"."""
    searched: bytes
    """What a search looks through, as `folded` spells it."""

    @property
    def together(self) -> bool:
        """Whether it may be approved along with others, by someone who is shown its `arguments`."""
        return not self.alone

    @property
    def brief(self) -> str:
        return ", ".join(map(str, self.summary))


def row_of(decision: Decision) -> Row:
    view = view_of(decision)
    ruling, question = view.ruling, view.question
    assert ruling is not None
    assert question is not None
    besides = [Pair(words.FOLDER, view.folder)] if view.folder else []
    besides += [Pair("", "", words.FLOW_NOTE)] if view.flow else []
    text = "\n".join([*(entry.text for entry in view.arguments), *map(str, besides)])
    whole = len(text) <= _MOST_CHARACTERS and text.count("\n") < _MOST_LINES
    summary = (*in_short(view.arguments), *map(_clipped, besides))
    if not whole:
        arguments: tuple[Pair, ...] = ()
    elif all(pair.whole for pair in summary):
        arguments = summary
    else:
        arguments = (*map(in_full, view.arguments), *besides)
    why = _short(words.SPOT_CHECK if ruling.spot_check else " ".join(ruling.reasons))
    warnings = [_short(warning) for warning in view.warnings[:_MOST_WARNINGS]]
    if more := len(view.warnings) - len(warnings):
        warnings.append(f"And {more} more.")
    agent, goal, action = _short(view.agent), _short(view.goal), _short(view.action)
    searched = (view.id, view.policy, agent, goal, action, why, *warnings, text[:_MOST_CHARACTERS])
    return Row(
        id=view.id,
        round=view.round,
        tier=view.tier or 3,
        expires_at=question.expires_at,
        approves_on_timeout=question.approves_on_timeout,
        policy=sys.intern(view.policy),
        agent=sys.intern(agent),
        agent_name=sys.intern(_short(words.prose(decision.agent))),
        goal=goal,
        action=sys.intern(action),
        purpose=sys.intern(_short(view.purpose)),
        arguments=arguments,
        summary=summary,
        why=sys.intern(why),
        warnings=tuple(warnings),
        quorum=question.quorum if question.voters or decision.escalated else "",
        # A list shows the action and its purpose once for all that are alike.
        likeness=(sys.intern(digest(*likeness(decision), view.action, view.purpose)),),
        alone=singled_out(decision) or ("" if whole else "it is too long to show in full here"),
        searched=folded("\n".join(searched)),
    )


def folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")


def _clipped(pair: Pair) -> Pair:
    return pair._replace(text=_short(pair.text), whole=len(pair.text) <= _SHORT)


def _short(text: str) -> str:
    return text if len(text) <= _SHORT + 1 else text[:_SHORT] + "…"
