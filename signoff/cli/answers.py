"""Answering without Slack, under the same rules."""

from functools import partial
from typing import Annotated

import typer

from signoff.channels.editing import edit
from signoff.channels.view import view_of, without_shadows
from signoff.cli import views
from signoff.cli.connect import As, DecisionId, open_desk, open_store
from signoff.cli.output import AsJson, complain, emit, out
from signoff.errors import InvalidRequest
from signoff.machine import answers
from signoff.machine.answers import Act

Round = Annotated[
    int | None, typer.Option(help="The round that you looked at. Refused if there is a newer one.")
]


def _answer(decision_id: str, *acts: Act, name: str, round: int | None, json: bool) -> None:
    desk = open_desk(open_store())
    done = desk.answer(decision_id, *acts, name=name, via="terminal", round=round)
    if done.refusal:
        complain(done.refusal)
        raise typer.Exit(1)
    if json:
        emit(without_shadows(done.decision))
    else:
        out.print(views.detail(done.decision))


def approve(
    decision_id: DecisionId,
    name: As,
    override: Annotated[
        bool, typer.Option("--override", help="Settle it alone, as the override role.")
    ] = False,
    reason: Annotated[str, typer.Option(help="Why; an override needs one.")] = "",
    round: Round = None,
    json: AsJson = False,
) -> None:
    """Approve a waiting decision."""
    acts = [partial(answers.override if override else answers.approve, reason=reason)]
    if round is None:
        doing = "override" if override else "approve"
        acts.insert(0, partial(answers.unseen, doing=doing, how="--round {}"))
    _answer(decision_id, *acts, name=name, round=round, json=json)


def deny(
    decision_id: DecisionId,
    name: As,
    reason: Annotated[str, typer.Option(help="Why. The agent is told.")] = "",
    instead: Annotated[str, typer.Option(help="What the agent should do instead.")] = "",
    round: Round = None,
    json: AsJson = False,
) -> None:
    """Deny a waiting decision."""
    act = partial(answers.deny, reason=reason, instead=instead)
    _answer(decision_id, act, name=name, round=round, json=json)


def modify(
    decision_id: DecisionId,
    name: As,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Change an argument, or a part such as draft.to[0]. May be repeated.",
        ),
    ] = None,
    action: Annotated[str | None, typer.Option(help="Substitute another allowed action.")] = None,
    say: Annotated[str | None, typer.Option(help="Describe the change in words.")] = None,
    round: Round = None,
    json: AsJson = False,
) -> None:
    """Change a waiting action. It is governed again, and asks again."""
    if bool(say) == bool(settings or action):
        raise InvalidRequest("give either --say, or some of --set and --action")
    if not all("=" in setting for setting in settings or ()):
        raise InvalidRequest("write --set as NAME=VALUE, such as --set amount=50")
    typed = dict(setting.split("=", 1) for setting in settings or ())
    act = partial(answers.send_back, feedback=say) if say else partial(edit, to=action, typed=typed)
    # As with the button: even an edit that turns out invalid stops a time-out from approving.
    begin = partial(answers.begin, doing="modify")
    _answer(decision_id, begin, act, name=name, round=round, json=json)


def explain(decision_id: DecisionId, json: AsJson = False) -> None:
    """Show why an action was proposed, and how it was governed."""
    decision = open_store().get(decision_id)
    if json:
        emit({"id": decision.id, "explanation": view_of(decision, explained=True).explanation})
    else:
        out.print(views.explanation(decision))
