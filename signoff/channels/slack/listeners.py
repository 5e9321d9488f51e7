"""What happens when someone clicks or submits. Nobody is told that it counts until it is stored."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from threading import Event

from slack_bolt import Ack, App, BoltContext, BoltResponse
from slack_bolt.authorization import AuthorizeResult

from signoff.channels import together, words
from signoff.channels.desk import Desk
from signoff.channels.editing import Draft
from signoff.channels.slack import blocks as b
from signoff.channels.slack import (
    burst_listeners,
    dialogs,
    explain,
    grant_dialog,
    home,
    similar,
    warned,
)
from signoff.channels.slack.api import Slack
from signoff.channels.slack.burst_card import SIMILAR
from signoff.channels.slack.card import Surroundings, in_one_piece
from signoff.channels.slack.home_tabs import HomeTabs
from signoff.channels.slack.modifying import KeepOpen, modify
from signoff.channels.slack.posting import Card, adopt, posting_of
from signoff.channels.slack.replies import (
    NO_DIALOG,
    UNCONFIRMED,
    Clicker,
    Payload,
    TooLate,
    in_time,
    trouble,
)
from signoff.channels.waiting import Waiting
from signoff.errors import NotFound, SignoffError
from signoff.logs import log
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.policies.people import Person
from signoff.schemas.decision import Decision
from signoff.schemas.values import decode
from signoff.store.rechecks import standing

AT_ONCE = 512
"""How many clicks can wait for a slow look-up before another one has to wait for them."""

_BUTTONS = re.compile("^(approve|deny|modify|grant|explain|override)$")
_DIALOGS = re.compile("^(deny|modify|override)$")
_CHECKING = "Signoff is still checking your click. It counts only once you are told so."
_NOT_RECHECKED = (
    "Your answer was not taken: the request must be judged again first, and no worker has done so "
    "yet. Try again in a moment, and tell Signoff's operator if this goes on."
)
_STILL_DENYING = "Signoff is still recording your denial. It counts only once you are told so."
_SLOW = 1.0
"""Seconds, after which it is worth finding out what a dialog's answer is waiting for."""

Answer = Callable[[Act], Transition]


def build_app(
    desk: Desk, slack: Slack, waiting: Waiting | None = None, public_url: str | None = None
) -> App:
    """The caller must check the signature of whatever arrives over HTTP.

    A request's context may say when it `arrived`, by `time.monotonic`.
    """
    quiet = logging.getLogger("slack_bolt.signoff")
    quiet.setLevel(logging.ERROR)  # Below that, Bolt logs whole payloads.
    app = App(
        name="slack_bolt.signoff",  # Bolt sets the level of the logger of this name.
        logger=quiet,
        client=slack.client,
        # Otherwise Bolt calls auth.test, and a Slack outage would block the start or a click.
        authorize=lambda: AuthorizeResult(
            enterprise_id=None, team_id=None, bot_token=slack.client.token
        ),
        request_verification_enabled=False,
        ssl_check_enabled=False,
        listener_executor=ThreadPoolExecutor(AT_ONCE, "slack"),
    )
    waiting, around = waiting or Waiting(desk), Surroundings(public_url)
    tabs = HomeTabs(waiting, slack, public_url)
    conversation = _Conversation(desk, slack, tabs, around)
    app.action(_BUTTONS)(conversation.clicked)
    app.view(_DIALOGS)(conversation.submitted)
    app.action(home.REVIEW)(conversation.review)
    burst_listeners.listen(app, desk, slack)

    @app.action(SIMILAR)
    def gathered(ack: Ack, body: Payload) -> None:
        ack()
        person = Clicker.of(slack, body, "")
        if person.from_home:
            tabs.used(person.user)
        similar.show(person, body["actions"][0].get("value", ""), desk.store, waiting, around)

    @app.view(grant_dialog.KIND)
    def granted(ack: Ack, body: Payload, context: BoltContext) -> None:
        grant_dialog.submitted(desk, slack, public_url, ack, body, context)

    @app.event("app_home_opened")
    def opened(event: Payload) -> None:  # Bolt has acknowledged it already.
        if event.get("tab", "home") == "home":
            tabs.opened(event["user"])

    @app.event(re.compile(""))
    def ignored() -> None:
        """Slack repeats an event that is not acknowledged, and in the end stops sending any."""

    @app.error
    def crashed(error: Exception) -> BoltResponse:
        log.error("slack listener crashed", exc_info=(type(error), error, error.__traceback__))
        return BoltResponse(status=500)

    return app


def _about(button: Payload) -> tuple[str, int]:
    """The decision, and the round that was shown."""
    about = re.fullmatch(r"(\w+):(\d{1,3})", button.get("value", ""))
    return (about[1], int(about[2])) if about else ("", 0)


class _Conversation:
    def __init__(self, desk: Desk, slack: Slack, tabs: HomeTabs, around: Surroundings) -> None:
        self._desk = desk
        self._slack = slack
        self._tabs = tabs
        self._around = around

    def review(self, ack: Ack, body: Payload) -> None:
        """Open the card as it is now, whichever round the Home tab listed."""
        ack()
        decision_id, _ = _about(body["actions"][0])
        person = Clicker.of(self._slack, body, decision_id)
        self._tabs.used(person.user)
        try:
            decision = self._desk.store.get(decision_id)
            if not self._desk.involves(decision, person.user):
                person.tell("This request names none of your roles any more.")
                return
            blocks = in_one_piece(decision, around=self._around)
        except SignoffError as error:
            log.warning("card not opened", decision=decision_id, error=str(error))
            person.tell("Signoff could not read this request. Please try again in a moment.")
            return
        if not person.show(dialogs.modal("Review", blocks)):
            person.whisper(NO_DIALOG, [b.sentence(NO_DIALOG)])

    def clicked(self, ack: Ack, body: Payload, context: BoltContext) -> None:
        button, container = body["actions"][0], body.get("container", {})
        doing = button["action_id"]
        decision_id, round = _about(button)
        person = Clicker.of(self._slack, body, decision_id)
        answer = partial(self._desk.answer, decision_id, name=person.user, via="slack", round=round)
        begin = partial(answers.begin, doing="approve" if doing == "grant" else doing)
        act: Act = answers.approve if doing == "approve" else begin
        if doing in ("approve", "override"):
            act = warned.unless_unread(button.get("block_id", ""), act)
        card = None
        if container.get("message_ts") and not container.get("is_ephemeral"):
            card = Card(channel=container["channel_id"], ts=container["message_ts"], round=round)

        def stall() -> None:
            ack()
            person.tell(_CHECKING, "One moment")

        try:
            with in_time(context.get("arrived", time.monotonic()), stall) as late:
                done = answer(act)
            ack()
            if done.refusal:
                person.tell(done.refusal)
            elif doing == "explain":
                self._explain(person, done.decision, card, late=late.is_set())
            elif doing != "approve":
                _open(person, doing, done.decision, answer, late=late.is_set())
            elif late.is_set() or card is None:  # Otherwise the card before their eyes says it.
                _confirm(person, done.decision)
        except Exception as error:  # Slack may have its acknowledgement, so nobody else will say.
            ack()
            person.tell(trouble(error, decision_id), "Not confirmed")
            return
        if person.from_home:
            self._tabs.used(person.user)
        if card:
            try:
                adopt(self._desk.store, decision_id, card, refused=bool(done.refusal))
            except SignoffError as error:
                log.warning("clicked card not noted", decision=decision_id, error=str(error))

    def _explain(
        self, person: Clicker, decision: Decision, card: Card | None, *, late: bool
    ) -> None:
        asked = explain.question(
            decision, posting_of(self._desk.store, decision.id), card, self._around
        )
        if not person.show(explain.explanation(decision, asked, person.channel or ""), late=late):
            for blocks in explain.as_messages(decision, asked):
                person.whisper(explain.TITLE, blocks)

    def submitted(self, ack: Ack, body: Payload, context: BoltContext) -> None:
        view = body["view"]
        about, inputs = decode(view["private_metadata"]), dialogs.entered(view)
        arrived, denying = context.get("arrived", time.monotonic()), view["callback_id"] == "deny"
        rechecking = Event()

        def answer(late: Event, act: Act) -> Transition:
            def unless_late(decision: Decision, person: Person, now: datetime) -> Transition:
                slow = time.monotonic() - arrived > _SLOW
                if slow and not late.is_set() and standing(self._desk.store, decision).moved:
                    rechecking.set()
                # A denial outwaits a recheck, or it could never be given while workers are down.
                if late.is_set() and not (denying and rechecking.is_set()):
                    raise TooLate
                return act(decision, person, now)

            return self._desk.answer(
                about["id"], unless_late, name=body["user"]["id"], via="slack", round=about["round"]
            )

        def keep_open(problem: str) -> Payload:
            """The dialog stays as it is, so that nothing has to be typed again."""
            if not inputs:
                return _notice(problem)
            return KeepOpen.on_field(next(iter(inputs)), problem).response

        def stall() -> None:
            held = _STILL_DENYING if denying else _NOT_RECHECKED
            ack(**keep_open(held if rechecking.is_set() else UNCONFIRMED))

        def clicker(view: str | None = None) -> Clicker:
            cards = posting_of(self._desk.store, about["id"]).cards
            channel = next((card.channel for card in cards if card.round == about["round"]), None)
            return Clicker(self._slack, body["user"]["id"], about["id"], channel, view=view)

        refusal, twins = None, ""
        with in_time(arrived, stall) as late:
            try:
                done = _submit(view["callback_id"], about, inputs, partial(answer, late))
                refusal, twins = done.refusal, together.twins_of(done)
                response = _notice(refusal) if refusal else {}
            except KeepOpen as reply:
                response = reply.response
            except NotFound as error:
                response = _notice(trouble(error, about["id"]))
            except SignoffError as error:
                response = keep_open(trouble(error, about["id"]))
        if not late.is_set():
            ack(**response)
        elif not response or (denying and rechecking.is_set()):
            # Redis had it in hand already and was slow to say so, or they were promised word.
            person = clicker(view["id"])
            if response:
                person.tell(refusal or UNCONFIRMED)
            else:
                person.tell("Your answer has been taken after all.", "Answer taken")
        if twins:
            clicker().tell(f"You denied it. {twins}", "Denied")


def _notice(text: str) -> Payload:
    return {"response_action": "update", "view": dialogs.notice(text)}


def _confirm(person: Clicker, decision: Decision) -> None:
    if decision.approved:
        person.tell("Your approval counts, and the request is approved.", "Approved")
    else:
        person.tell(f"Your approval counts. So far: {words.quorum(decision)}.", "Approval counted")


def _open(person: Clicker, doing: str, decision: Decision, answer: Answer, *, late: bool) -> None:
    if doing == "modify":
        view = dialogs.modify(decision, Draft.of(decision))
    elif doing == "grant":
        view = grant_dialog.draw(decision, person.channel)
    else:
        view = dialogs.deny(decision) if doing == "deny" else dialogs.override(decision)
    if person.show(view, late=late):
        return
    if doing != "deny":
        person.tell(NO_DIALOG)
    elif (done := answer(answers.deny)).refusal:
        person.tell(done.refusal)
    else:
        said = "You denied it. There was no dialog, so no reason was given."
        person.tell(f"{said} {together.twins_of(done)}".strip(), "Denied")


def _submit(kind: str, about: Payload, inputs: dict[str, str], answer: Answer) -> Transition:
    reason = inputs.get("reason", "")
    if kind == "deny":
        return answer(partial(answers.deny, reason=reason, instead=inputs.get("instead", "")))
    if kind == "modify":
        return answer(partial(modify, inputs=inputs, chosen=about.get("option")))
    if (allowed := answer(partial(answers.begin, doing="override"))).refusal:
        return allowed
    if not reason.strip():
        raise KeepOpen.on_field("reason", "An override needs a reason.")
    override = partial(answers.override, reason=reason)
    return answer(warned.unless_unread(about.get("warned", ""), override))
