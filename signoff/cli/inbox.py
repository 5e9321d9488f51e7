"""`signoff inbox`: what is waiting for you, one decision or one group at a time."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from rich.prompt import Prompt
from rich.text import Text

from signoff.channels import granting, together, words
from signoff.channels.arguments import Argument
from signoff.channels.desk import Desk
from signoff.channels.editing import Draft, edit
from signoff.channels.view import view_of, without_shadows
from signoff.channels.words.characters import visible
from signoff.cli import views
from signoff.cli.answers import show_each, show_twins
from signoff.cli.connect import As, open_desk, open_store
from signoff.cli.output import AsJson, complain, emit, out, status
from signoff.errors import InvalidRequest
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.machine.routine import likeness, singled_out
from signoff.schemas.base import format_duration, parse_duration
from signoff.schemas.decision import Decision, Status
from signoff.store import keys
from signoff.store.decisions import Store
from signoff.store.rechecks import NotRechecked

_PATIENCE = 30.0
_FENCE = '"""'
_HOW_TO_EDIT = (
    f'Enter keeps a value, and "" makes text empty. {_FENCE} starts and ends several lines. '
    "For one part of a list or an object, type its path: draft.to[0]=VALUE."
)


def inbox(name: As, json: AsJson = False) -> None:
    """Go through the decisions that are waiting for you, oldest first."""
    store = open_store()
    desk = open_desk(store)
    if json:
        for decision in desk.waiting_for(name):
            emit(without_shadows(decision))
        return
    seen: set[tuple[str, int]] = set()
    try:
        while groups := _groups(d for d in desk.waiting_for(name) if (d.id, d.round) not in seen):
            left = sum(map(len, groups))
            for group in groups:
                seen.update(group)
                _go_through(desk, group, name, left)
                left -= len(group)
    except EOFError:
        return
    out.print(f"Nothing {'else ' if seen else ''}is waiting for {words.prose(name)}.")
    if not seen and (others := store.call("ZCARD", keys.status(Status.WAITING))):
        out.print(f"Waiting for other people: {others}. `signoff status` says for which roles.")


def _groups(decisions: Iterable[Decision]) -> list[list[tuple[str, int]]]:
    """Ids and rounds, oldest first. What needs an answer of its own is in a group of its own."""
    alike: defaultdict[object, list[tuple[str, int]]] = defaultdict(list)
    for one in decisions:
        alike[one.id if singled_out(one) else likeness(one)].append((one.id, one.round))
    return sorted(
        group[start : start + together.MOST]
        for group in map(sorted, alike.values())
        for start in range(0, len(group), together.MOST)
    )


def _go_through(desk: Desk, group: list[tuple[str, int]], name: str, left: int) -> None:
    store, whose = desk.store, f"waiting for {words.prose(name)}"
    if len(group) > 1:
        current = [one for id, round in group if _is_current(round, one := store.get(id))]
        if len(current) > 1:
            out.rule(f"{left} {whose}, of which these {len(current)} are similar", align="left")
            if _answer_together(desk, current, name):
                return
    for done, (decision_id, round) in enumerate(group):
        if _is_current(round, latest := store.get(decision_id)):
            out.rule(f"{left - done} {whose}", align="left")
            converse(desk, latest, name)
            _follow_modification(store, latest)


def _answer_together(desk: Desk, similar: list[Decision], name: str) -> bool:
    """False if those that are left are to be gone through one by one."""
    for number, decision in enumerate(similar, 1):
        out.print(Text(f"\n{number} of {len(similar)}", "bold"))
        out.print(views.detail(decision))
    shown = {one.id: one.round for one in similar}
    # "approve" alone is not on offer, so that habit cannot approve them all.
    offer, in_full = granting.offer(similar[0]), ("approve all", "deny all")
    offered = [*(["grant"] if offer else []), "one by one", "skip", "quit"]
    doing = _choose(f"\nThese {len(similar)}: {_menu(offered, in_full)}", offered, in_full)
    if offer and doing == "grant":
        try:
            if refusal := _grant(desk, similar[0], offer, name).refusal:
                complain(refusal)
        except (InvalidRequest, NotRechecked) as error:
            complain(str(error))
    elif doing == "approve all":
        show_each(together.approve(desk, shown, name=name, via="terminal"))
    elif doing == "deny all":
        show_each(together.deny(desk, shown, name=name, via="terminal", **_denial()))
    return doing not in ("one by one", "grant")


def _menu(offered: Sequence[str], in_full: Sequence[str] = ()) -> str:
    return " / ".join([*in_full, *(f"[{word[0]}]{word[1:]}" for word in offered)])


def _choose(menu: str, offered: Sequence[str], in_full: Sequence[str] = ()) -> str:
    """Quitting and end of input raise EOFError."""
    meant = {word[0]: word for word in offered} | {word: word for word in (*offered, *in_full)}
    while (doing := meant.get(" ".join(_ask(menu).lower().split()))) is None:
        which = "the letter in brackets" if in_full else "its first letter"
        out.print(f"Type one of these words, or {which}.")
    if doing == "quit":
        raise EOFError
    return doing


def _is_current(round: int, latest: Decision) -> bool:
    return latest.status is Status.WAITING and latest.round == round


def _follow_modification(store: Store, shown: Decision) -> None:
    """Wait for the new round, or the inbox would look empty just before that arrives."""
    deadline = time.monotonic() + _PATIENCE
    while (latest := store.get(shown.id)).round != shown.round:
        if latest.ended or latest.status is Status.WAITING or time.monotonic() > deadline:
            _report(latest, latest.reason)
            return
        time.sleep(0.1)


def _report(decision: Decision, what: str) -> None:
    line = status(decision.status)
    if decision.decided_by or decision.status is Status.CANCELLED:
        # What a person did opens with the status itself, as in "denied by ann".
        out.print(Text(words.prose(what), line.style))
    else:
        out.print(line + Text(f": {words.prose(what)}"))


def _ask(question: str) -> str:
    return Prompt.ask(Text(question), console=out)


def converse(desk: Desk, decision: Decision, name: str) -> None:
    """Ask until there is an answer or a skip. Quitting and end of input raise EOFError."""
    view = view_of(decision)
    assert view.question is not None
    offer = granting.offer(decision)
    offered = [*view.question.answers, *(["grant"] if offer else []), "explain", "skip", "quit"]
    answer = partial(desk.answer, decision.id, name=name, via="terminal", round=decision.round)
    out.print(views.detail(decision, view))
    while True:
        doing = _choose(f"\n{_menu(offered)}", offered)
        if doing == "skip":
            return
        if doing == "explain":
            out.print(views.explanation(decision))
            continue
        try:
            done = answer(partial(answers.begin, doing="approve" if doing == "grant" else doing))
            if not done.refusal and offer and doing == "grant":
                done = _grant(desk, decision, offer, name)
            elif not done.refusal:
                done = answer(_compose(doing, decision))
        except (InvalidRequest, NotRechecked) as error:
            complain(str(error))
            continue
        if not done.refusal:
            _report(done.decision, done.events[-1].reason)
            show_twins(done)
            return
        complain(done.refusal)
        if not _is_current(decision.round, done.decision):
            return


def _grant(desk: Desk, decision: Decision, offer: granting.Offer, name: str) -> Transition:
    out.print(f"This approves {decision.id}, and for a while also: {words.prose(offer.covers)}")
    try:
        lasting = parse_duration(_ask(f"For how long, up to {format_duration(offer.up_to)}?"))
    except ValueError as error:
        raise InvalidRequest(f"nothing was approved: that {error}") from None
    given = granting.approve(
        desk, decision.id, lasting=lasting, name=name, via="terminal", round=decision.round
    )
    if given.grant:
        out.print(words.prose(given.message))
    return given.done


def _denial() -> dict[str, Any]:
    return {"reason": _ask("Reason (optional)"), "instead": _ask("What should it do instead?")}


def _compose(doing: str, decision: Decision) -> Act:
    if doing == "approve":
        return answers.approve
    if doing == "override":
        return partial(answers.override, reason=_ask("Reason"))
    if doing == "deny":
        return partial(answers.deny, **_denial())
    if feedback := _ask("Describe the change, or press Enter to edit the fields"):
        return partial(answers.send_back, feedback=feedback)
    draft, to = Draft.of(decision), None
    if len(options := decision.space.options) > 1:
        names = ", ".join(words.label(option.name) for option in options)
        to = _ask(f"Action ({names}) [{words.label(draft.option.name)}]") or None
        draft = draft.switched(decision.space.option(to or "") or draft.option)
    out.print(Text(_HOW_TO_EDIT, "dim"))
    typed = {}
    for argument in draft.arguments:
        if not argument.masked and (text := _value(argument)).strip():
            part, equals, rest = text.partition("=")
            is_part = part.startswith((f"{argument.place}.", f"{argument.place}["))
            if equals and is_part and isinstance(argument.value, dict | list):
                typed[part.rstrip()] = _lines() if rest == _FENCE else rest
            else:
                typed[argument.name] = text
    return partial(edit, to=to, typed=typed)


def _value(argument: Argument) -> str:
    """Exactly as it is typed, since indentation is part of it."""
    allowed = ", ".join(map(argument.spell, (argument.choices or [])[:20]))
    present = argument.text or (argument.default and f"default {argument.default}")
    if "\n" in present or len(present) > out.width:
        present = "as above"
    hints = (f" ({allowed})" if allowed else "") + (f" [{present}]" if present else "")
    text = out.input(Text(f"{argument.place}{visible(hints)}: "))
    return _lines() if text == _FENCE else text


def _lines() -> str:
    return "\n".join(iter(out.input, _FENCE))
