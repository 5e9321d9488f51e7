"""Answering without Slack, under the same rules."""

import re
from functools import partial
from typing import Annotated

import typer

from signoff.channels import granting, together, words
from signoff.channels.editing import edit
from signoff.channels.together import Answered
from signoff.channels.view import view_of, without_shadows
from signoff.cli import views
from signoff.cli.connect import As, DecisionId, open_desk, open_store
from signoff.cli.output import AsJson, complain, emit, out
from signoff.errors import InvalidRequest
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.schemas.base import parse_duration
from signoff.schemas.values import decode

Round = Annotated[
    int | None, typer.Option(help="The round that you looked at. Refused if there is a newer one.")
]
Ids = Annotated[
    list[str],
    typer.Argument(metavar="ID...", help="The decisions. ID:2 names the round that you looked at."),
]


def _shown(ids: list[str], round: int | None) -> dict[str, int | None]:
    shown: dict[str, int | None] = {}
    for word in ids:
        name, colon, number = word.strip().lower().partition(":")
        if colon and not re.fullmatch("[1-9][0-9]{0,5}", number):
            raise InvalidRequest(f"write {word[:80]!r} as ID, or as ID:ROUND such as {name[:80]}:2")
        own = int(number) if colon else round
        if round not in (None, own) or shown.setdefault(name, own) != own:
            raise InvalidRequest(f"{name[:80]} is given with two different rounds")
    return shown


def _answer(decision_id: str, *acts: Act, name: str, round: int | None, json: bool) -> None:
    desk = open_desk(open_store())
    _show(desk.answer(decision_id, *acts, name=name, via="terminal", round=round), json)


def _show(done: Transition, json: bool) -> None:
    if done.refusal:
        complain(done.refusal)
        raise typer.Exit(1)
    if json:
        emit(without_shadows(done.decision))
    else:
        out.print(views.detail(done.decision))
        show_twins(done)


def show_twins(done: Transition) -> None:
    if said := together.twins_of(done):
        out.print(said)


def show_each(answered: list[Answered]) -> None:
    for one in answered:
        if one.refusal:
            complain(f"{one.id}: {one.refusal}")
    taken = [one for one in answered if not one.refusal]
    out.print(words.prose(together.summary(taken)))


def _show_all(answered: list[Answered], json: bool) -> None:
    if json:
        for one in answered:
            known = {} if one.decision is None else decode(without_shadows(one.decision).to_json())
            emit({"id": one.id, "status": None, **known, "refusal": one.refusal})
    else:
        show_each(answered)
    if any(one.refusal for one in answered):
        raise typer.Exit(1)


def approve(
    ids: Ids,
    name: As,
    override: Annotated[
        bool, typer.Option("--override", help="Settle it alone, as the override role.")
    ] = False,
    reason: Annotated[str, typer.Option(help="Why; an override needs one.")] = "",
    round: Round = None,
    grant: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Also approve what is similar for so long: 30m."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Approve a waiting decision, or several."""
    shown = _shown(ids, round)
    if override and grant is not None:
        raise InvalidRequest("an override cannot come with a grant; give one or the other")
    if len(shown) > 1:
        if override or grant is not None:
            raise InvalidRequest(
                f"--{'override' if override else 'grant'} takes one id, not several"
            )
        desk = open_desk(open_store())
        _show_all(together.approve(desk, shown, name=name, via="terminal", reason=reason), json)
        return
    [(decision_id, round)] = shown.items()
    unseen = partial(answers.unseen, doing="override" if override else "approve", how="--round {}")
    if grant is None:
        act = partial(answers.override if override else answers.approve, reason=reason)
        acts = [unseen, act] if round is None else [act]
        _answer(decision_id, *acts, name=name, round=round, json=json)
        return
    try:
        lasting = parse_duration(grant)
    except ValueError as error:
        raise InvalidRequest(f"--grant {error}") from None
    desk = open_desk(open_store())
    if round is None:
        if (seen := desk.answer(decision_id, unseen, name=name, via="terminal")).refusal:
            _show(seen, json)
        round = seen.decision.round
    given = granting.approve(
        desk, decision_id, lasting=lasting, name=name, via="terminal", round=round, reason=reason
    )
    if json and given.grant:
        decision = decode(without_shadows(given.done.decision).to_json())
        emit({**decision, "granted": decode(given.grant.to_json())})
    else:
        _show(given.done, json)
        out.print(words.prose(given.message))


def deny(
    ids: Ids,
    name: As,
    reason: Annotated[str, typer.Option(help="Why. The agent is told.")] = "",
    instead: Annotated[str, typer.Option(help="What the agent should do instead.")] = "",
    round: Round = None,
    json: AsJson = False,
) -> None:
    """Deny a waiting decision, or several. Identical requests that are waiting go with it."""
    if len(shown := _shown(ids, round)) > 1:
        deny_all = partial(together.deny, reason=reason, instead=instead)
        _show_all(deny_all(open_desk(open_store()), shown, name=name, via="terminal"), json)
        return
    [(decision_id, round)] = shown.items()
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
