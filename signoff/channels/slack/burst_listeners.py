"""Clicks on the card of a burst. A button answers what was listed when it was drawn, no more."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from slack_bolt import Ack, App, BoltContext

from signoff.channels import together
from signoff.channels.desk import Desk
from signoff.channels.slack import blocks as b
from signoff.channels.slack import burst_card, bursts, dialogs
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.burst_card import APPROVE, DENY, TAKE_OUT, Layout, requests
from signoff.channels.slack.bursts import ROUND, WAITING, Burst, Row
from signoff.channels.slack.fields import labelled, text_box
from signoff.channels.slack.replies import NO_DIALOG, Clicker, Payload, in_time, trouble
from signoff.channels.together import Answered
from signoff.errors import NotFound, SignoffError
from signoff.logs import log
from signoff.machine import answers
from signoff.schemas.values import decode, dumps

_OURS = re.compile(f"^({APPROVE}|{DENY}|{TAKE_OUT})$")
_UNLISTED = (
    "Signoff no longer has the list that you were shown, so nothing was changed. "
    "Whatever still waits is in the inbox, and in `signoff inbox`."
)
_TITLE = "Your answer"
_NOT_PERMITTED = "You are not permitted to answer these requests."
_NONE_LEFT = "None of these requests is waiting on this card any more."
_COPY = "This was a second copy of another card in this channel. That one is kept up to date."
_OPTION = 75


def listen(app: App, desk: Desk, slack: Slack) -> None:
    listeners = _Listeners(desk, slack)
    app.action(_OURS)(listeners.clicked)
    app.view(_OURS)(listeners.submitted)


@dataclass(frozen=True)
class _Listed:
    """What one version of a card listed as waiting, and who is answering it."""

    desk: Desk
    user: str
    burst: Burst
    positions: Sequence[int]

    @property
    def shown(self) -> dict[str, int]:
        """Less those that were taken out since, which a card may list for a moment longer."""
        members = (self.burst.members[position] for position in self.positions)
        return {member.id: ROUND for member in members if not member.alone}

    def waiting(self) -> list[Row]:
        shown, rows = self.shown, bursts.rows(self.desk.store, self.burst)
        return [row for row in rows if row.fate == WAITING and row.id in shown]

    def approve(self) -> str:
        return self._told(together.approve(self.desk, self.shown, name=self.user, via="slack"))

    def deny(self, reason: str = "", instead: str = "") -> str:
        deny = partial(together.deny, name=self.user, via="slack", reason=reason, instead=instead)
        return self._told(deny(self.desk, self.shown))

    def object_to_all(self, permitted: Callable[[], None]) -> str:
        """Keep time-outs from approving any. Returns why none may be denied, if so."""
        refusal, begin = _NONE_LEFT, partial(answers.begin, doing="deny")
        for decision_id, round in self.shown.items():
            with suppress(NotFound):
                done = self.desk.answer(
                    decision_id, begin, name=self.user, via="slack", round=round
                )
                if refusal and not done.refusal:
                    permitted()  # At once, since a dialog must open within three seconds.
                refusal = refusal and (done.refusal or "")
        return refusal

    def may_answer(self, rows: Sequence[Row]) -> bool:
        decision = rows[0].decision  # They all have the same needs.
        return decision is not None and self.desk.involves(decision, self.user)

    def take_out(self, positions: Sequence[int]) -> str:
        if not (rows := [row for row in self.waiting() if row.position in positions]):
            return _NONE_LEFT
        if not self.may_answer(rows):
            return _NOT_PERMITTED
        ids = [row.id for row in rows]
        bursts.change(self.desk.store, self.burst.id, lambda burst: burst.without(ids))
        bursts.wake(self.desk.store, ids)
        log.info("taken out of a burst", burst=self.burst.id, decisions=ids)
        return f"Taken out: {_numbers([row.position for row in rows])}. Each gets its own card."

    def _told(self, answered: Sequence[Answered]) -> str:
        refused = [one for one in answered if one.refusal]
        if refused and all(one.decision is None for one in answered):
            waiting = self.waiting()
            if waiting and not self.may_answer(waiting):
                return _NOT_PERMITTED
        where = {self.burst.members[position].id: position for position in self.positions}
        said = [together.summary(answered)]
        if 0 < len(refused) < len(answered):
            said.append(f"Not answered: {_numbers([where[one.id] for one in refused])}.")
        if out := [at for decision_id, at in where.items() if decision_id not in self.shown]:
            said.append(f"Left out, to be answered alone: {_numbers(out)}.")
        return " ".join(said)


def _numbers(positions: Sequence[int]) -> str:
    return ", ".join(f"#{position + 1}" for position in positions)


class _Listeners:
    def __init__(self, desk: Desk, slack: Slack) -> None:
        self._desk = desk
        self._slack = slack

    def _listed(self, value: str, user: str) -> _Listed | None:
        burst = bursts.find(self._desk.store, burst_card.burst_in(value))
        positions = burst_card.listed(burst, value) if burst else None
        return _Listed(self._desk, user, burst, positions) if burst and positions else None

    def clicked(self, ack: Ack, body: Payload, context: BoltContext) -> None:
        button, person = body["actions"][0], Clicker.of(self._slack, body, "")
        value, listed = button.get("value", ""), None
        about = dumps({"listed": value, "channel": person.channel})
        with in_time(context.get("arrived", time.monotonic()), ack):
            try:
                if (listed := self._listed(value, person.user)) is None:
                    said = _UNLISTED
                elif button["action_id"] == APPROVE:
                    said = listed.approve()
                elif button["action_id"] == DENY:
                    said = _begin_denying(listed, person, about)
                else:
                    said = _begin_taking_out(listed, person, about)
            except Exception as error:  # Slack may have its acknowledgement, so nobody else says.
                said = trouble(error, "")
        ack()
        if said:
            person.tell(said, _TITLE)
        if listed and (ts := body.get("container", {}).get("message_ts")):
            with suppress(SignoffError):
                self._mend(listed, (person.channel or "", ts))

    def _mend(self, listed: _Listed, clicked: tuple[str, str]) -> None:
        """A click shows what Slack holds, which a lost reply or an older worker can leave wrong."""
        store, burst = self._desk.store, listed.burst
        if burst.place not in (None, clicked):
            blocks = [b.section(b.plain(_COPY))]
            with suppress(SlackError):
                self._slack.call(
                    "chat.update", channel=clicked[0], ts=clicked[1], blocks=blocks, text=_COPY
                )
        elif burst.over:
            bursts.change(store, burst.id, lambda now: now.but(drawn="", asked=now.asked + 1))
            bursts.wake(
                store, [row.id for row in bursts.rows(store, burst) if row.decision is not None][:1]
            )
        else:
            behind = (
                r for r in bursts.rows(store, burst) if r.mark != burst.members[r.position].shown
            )
            bursts.wake(store, [row.id for row in behind if row.fate != bursts.GONE][:1])

    def submitted(self, ack: Ack, body: Payload, context: BoltContext) -> None:
        view, user = body["view"], body["user"]["id"]
        about = decode(view["private_metadata"])
        with in_time(context.get("arrived", time.monotonic()), ack):
            try:
                if (listed := self._listed(about["listed"], user)) is None:
                    said = _UNLISTED
                elif view["callback_id"] == DENY:
                    inputs = dialogs.entered(view)
                    said = listed.deny(inputs.get("reason", ""), inputs.get("instead", ""))
                else:
                    chosen = view["state"]["values"]["requests"]["value"]["selected_options"]
                    said = listed.take_out([int(option["value"]) for option in chosen])
            except Exception as error:
                said = trouble(error, "")
        ack()
        Clicker(self._slack, user, "", about["channel"]).whisper(said, [b.sentence(said)])


def _form(kind: str, title: str, submit: str, about: str, blocks: list[b.Block]) -> b.Block:
    form = {"callback_id": kind, "private_metadata": about, "submit": b.plain(submit)}
    return dialogs.modal(title, blocks) | form | {"close": b.plain("Cancel")}


def _begin_denying(listed: _Listed, person: Clicker, about: str) -> str:
    blocks = [
        labelled("reason", "Reason", text_box(), "The agent is told, for each of them."),
        labelled("instead", "What should it do instead?", text_box()),
    ]
    form = _form(DENY, f"Deny {requests(len(listed.shown))}", "Deny all", about, blocks)
    opened: list[bool] = []
    if refusal := listed.object_to_all(lambda: opened.append(person.show(form))):
        return refusal
    return "" if any(opened) else f"There was no dialog, so no reason was given. {listed.deny()}"


def _begin_taking_out(listed: _Listed, person: Clicker, about: str) -> str:
    if not (rows := listed.waiting()):
        return _NONE_LEFT
    if not listed.may_answer(rows):
        return _NOT_PERMITTED
    _, own = Layout(rows).differences(rows)
    labels = {row.position: f"#{row.position + 1}  {', '.join(own[row.id])}" for row in rows}
    options = [
        {"text": b.plain(re.sub(r"\n\s*", " ", label).strip(), _OPTION), "value": str(position)}
        for position, label in labels.items()
    ]
    hint = (
        "Each gets a card of its own, where you can also modify it or ask for more. "
        "Approve all and Deny all then leave it out."
    )
    menu = {"type": "multi_static_select", "options": options}
    blocks = [labelled("requests", "Requests", menu, hint, optional=False)]
    return (
        ""
        if person.show(_form(TAKE_OUT, "Take some out", "Take out", about, blocks))
        else NO_DIALOG
    )
