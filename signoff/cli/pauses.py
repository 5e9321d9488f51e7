"""`signoff pause` and `signoff resume`."""

from typing import Annotated

import typer

from signoff.channels.words import prose
from signoff.cli.connect import login, note_unknown, open_store, valid_name
from signoff.cli.output import AsJson, complain, emit, err, out
from signoff.errors import InvalidRequest
from signoff.store import pauses_and_limits
from signoff.store.decisions import Store
from signoff.store.pauses_and_limits import Pause

Agent = Annotated[str | None, typer.Option(help="Only this agent.", callback=valid_name)]
Policy = Annotated[str | None, typer.Option(help="Only this policy.", callback=valid_name)]


def _scope(agent: str | None, policy: str | None) -> Pause:
    if agent and policy:
        raise InvalidRequest("give --agent or --policy, or neither for everything")
    return Pause(agent=agent, policy=policy)


def pause(
    agent: Agent = None,
    policy: Policy = None,
    reason: Annotated[str, typer.Option(help="Shown to approvers and agents.")] = "",
    json: AsJson = False,
) -> None:
    """Stop automatic approvals and claims: for one agent, one policy, or everything."""
    store = open_store()
    said = {"by": login(), "reason": reason[:500], "at": store.now()}
    what = _scope(agent, policy).model_copy(update=said)
    pauses_and_limits.pause(store, what)
    _report(what, paused=True, json=json)
    # It is paused all the same, but a typo here would leave the real one running.
    if policy:
        note_unknown(store, policy)
    if agent and pauses_and_limits.never_asked(store, agent):
        err.print(prose(f"Note: no agent {agent!r} has asked for anything."), style="yellow")


def resume(agent: Agent = None, policy: Policy = None, json: AsJson = False) -> None:
    """Lift a pause. Name it as it was paused."""
    store, what = open_store(), _scope(agent, policy)
    lifted = pauses_and_limits.resume(store, what.model_copy(update={"by": login()}))
    if lifted:
        _report(what, paused=False, json=json)
    else:
        complain(f"there is no pause on {what.scope}")
    _remaining(store)
    raise typer.Exit(0 if lifted else 1)


def _report(what: Pause, *, paused: bool, json: bool) -> None:
    if json:
        emit({**what.model_dump(exclude_defaults=True), "scope": what.scope, "paused": paused})
    else:
        effect = " People can still approve, but nothing can be claimed." if paused else ""
        out.print(prose(f"{'Paused' if paused else 'Resumed'} {what.scope}.{effect}"))


def _remaining(store: Store) -> None:
    if left := pauses_and_limits.pauses(store):
        err.print(prose(f"Still paused: {', '.join(pause.scope for pause in left)}."))
