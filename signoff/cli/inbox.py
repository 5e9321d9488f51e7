"""`signoff inbox`: what is waiting for you, one decision at a time."""

from functools import partial

from rich.prompt import Prompt
from rich.text import Text

from signoff.channels import words
from signoff.channels.editing import Draft, edit
from signoff.cli import views
from signoff.cli.connect import As, open_desk, open_store
from signoff.cli.output import AsJson, complain, emit, out, status
from signoff.desk import Desk
from signoff.errors import InvalidAction
from signoff.policies import answers
from signoff.policies.answers import Act
from signoff.schemas.decision import Decision


def inbox(name: As, json: AsJson = False) -> None:
    """Go through the decisions that are waiting for you, oldest first."""
    desk = open_desk(open_store())
    if json:
        for decision in desk.waiting_for(name):
            emit(decision)
        return
    seen: set[tuple[str, int]] = set()
    try:
        while fresh := [d for d in desk.waiting_for(name) if (d.id, d.round) not in seen]:
            for left in range(len(fresh), 0, -1):
                decision = fresh[left - 1]
                seen.add((decision.id, decision.round))
                out.rule(f"{left} waiting for {words.prose(name)}", align="left")
                converse(desk, decision, name)
    except EOFError:
        return
    out.print(f"Nothing {'else ' if seen else ''}is waiting for {words.prose(name)}.")


def _ask(question: str) -> str:
    return Prompt.ask(Text(question), console=out)


def converse(desk: Desk, decision: Decision, name: str) -> None:
    """Ask until there is an answer or a skip. Quitting and end of input raise EOFError."""
    requirements = decision.requirements
    offered = ["approve", "deny"]
    offered += ["modify"] if requirements and requirements.can_modify else []
    offered += ["override"] if requirements and requirements.override else []
    offered += ["explain", "skip", "quit"]
    answer = partial(desk.answer, decision.id, name=name, via="terminal", round=decision.round)
    out.print(views.detail(decision))
    while True:
        typed = (
            _ask("\n" + " / ".join(f"[{word[0]}]{word[1:]}" for word in offered)).strip().lower()
        )
        doing = next((word for word in offered if typed in (word, word[0])), None)
        if doing == "quit":
            raise EOFError
        if doing == "skip":
            return
        if doing == "explain":
            out.print(views.explanation(decision))
        if doing in (None, "explain"):
            continue
        try:
            done = answer(partial(answers.begin, doing=doing))
            if not done.refusal:
                done = answer(_compose(doing, decision))
        except InvalidAction as error:
            complain(str(error))
            continue
        if done.refusal:
            complain(done.refusal)
        else:
            out.print(
                status(done.decision.status) + Text(f": {words.prose(done.events[-1].reason)}")
            )
            return


def _compose(doing: str | None, decision: Decision) -> Act:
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
    typed = {
        argument.name: _ask(f"{words.label(argument.name)} [{words.visible(argument.text)}]")
        for argument in draft.arguments
        if not argument.masked
    }
    return partial(edit, to=to, typed={name: text for name, text in typed.items() if text})
