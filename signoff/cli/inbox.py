"""`signoff inbox`: what is waiting for you, one decision at a time."""

import time
from functools import partial

from rich.prompt import Prompt
from rich.text import Text

from signoff.channels import words
from signoff.channels.arguments import Argument
from signoff.channels.desk import Desk
from signoff.channels.editing import Draft, edit
from signoff.channels.view import view_of, without_shadows
from signoff.channels.words.characters import visible
from signoff.cli import views
from signoff.cli.connect import As, open_desk, open_store
from signoff.cli.output import AsJson, complain, emit, out, status
from signoff.errors import InvalidAction
from signoff.machine import answers
from signoff.machine.answers import Act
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
        while fresh := {(d.id, d.round) for d in desk.waiting_for(name)} - seen:
            seen |= fresh
            for done, (decision_id, round) in enumerate(sorted(fresh)):
                left = len(fresh) - done
                if _is_current(round, latest := store.get(decision_id)):
                    out.rule(f"{left} waiting for {words.prose(name)}", align="left")
                    converse(desk, latest, name)
                    _follow_modification(store, latest)
    except EOFError:
        return
    out.print(f"Nothing {'else ' if seen else ''}is waiting for {words.prose(name)}.")
    if not seen and (others := store.call("ZCARD", keys.status(Status.WAITING))):
        out.print(f"Waiting for other people: {others}. `signoff status` says for which roles.")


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
    offered = [*view.question.answers, "explain", "skip", "quit"]
    menu = " / ".join(f"[{word[0]}]{word[1:]}" for word in offered)
    answer = partial(desk.answer, decision.id, name=name, via="terminal", round=decision.round)
    out.print(views.detail(decision, view))
    while True:
        typed = _ask(f"\n{menu}").strip().lower()
        doing = next((word for word in offered if typed in (word, word[0])), None)
        if doing == "quit":
            raise EOFError
        if doing == "skip":
            return
        if doing == "explain":
            out.print(views.explanation(decision))
            continue
        if doing is None:
            out.print("Type one of these words, or its first letter.")
            continue
        try:
            done = answer(partial(answers.begin, doing=doing))
            if not done.refusal:
                done = answer(_compose(doing, decision))
        except (InvalidAction, NotRechecked) as error:
            complain(str(error))
            continue
        if not done.refusal:
            _report(done.decision, done.events[-1].reason)
            return
        complain(done.refusal)
        if not _is_current(decision.round, done.decision):
            return


def _compose(doing: str, decision: Decision) -> Act:
    if doing == "approve":
        return answers.approve
    if doing == "override":
        return partial(answers.override, reason=_ask("Reason"))
    if doing == "deny":
        reason = _ask("Reason (optional)")
        return partial(answers.deny, reason=reason, instead=_ask("What should it do instead?"))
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
