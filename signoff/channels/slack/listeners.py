"""What happens when someone clicks or submits. The answer is stored before Slack is told so."""

import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol

from slack_bolt import Ack, App, BoltResponse
from slack_bolt.authorization import AuthorizeResult

from signoff.channels import words
from signoff.channels.editing import Draft
from signoff.channels.slack import blocks as b
from signoff.channels.slack import dialogs
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.explain import explanation
from signoff.channels.slack.modifying import KeepOpen, modify
from signoff.errors import NotFound, SignoffError
from signoff.logs import log
from signoff.policies import answers
from signoff.policies.answers import Act
from signoff.policies.transitions import Transition
from signoff.schemas.decision import Decision
from signoff.schemas.record import Card
from signoff.schemas.values import decode

Payload = dict[str, Any]

_BUTTONS = re.compile("^(approve|deny|modify|explain|override)$")
_DIALOGS = re.compile("^(deny|modify|override)$")


class Desk(Protocol):
    def answer(
        self, decision_id: str, *acts: Act, name: str, via: str, round: int | None = None
    ) -> Transition: ...

    def adopt(self, decision_id: str, card: Card, *, refused: bool) -> None: ...


def build_app(desk: Desk, slack: Slack) -> App:
    """The caller must check the signature of whatever arrives over HTTP."""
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
        url_verification_enabled=False,
        listener_executor=ThreadPoolExecutor(64, "slack"),
    )
    conversation = _Conversation(desk, slack)
    app.action(_BUTTONS)(conversation.clicked)
    app.view(_DIALOGS)(conversation.submitted)

    @app.error
    def crashed(error: Exception) -> BoltResponse:
        log.error("slack listener crashed", exc_info=(type(error), error, error.__traceback__))
        return BoltResponse(status=500)

    return app


def _trouble(error: SignoffError, decision_id: str) -> str:
    if isinstance(error, NotFound):
        return "Signoff has no record of this request, so nothing was changed."
    log.error("answer not stored", decision=decision_id, error=str(error))
    return "Signoff could not confirm your answer. Please try again in a moment."


class _Conversation:
    def __init__(self, desk: Desk, slack: Slack) -> None:
        self._desk = desk
        self._slack = slack

    def clicked(self, ack: Ack, body: Payload) -> None:
        button, container = body["actions"][0], body.get("container", {})
        doing = button["action_id"]
        about = re.fullmatch(r"(\w+):(\d{1,3})", button.get("value", ""))
        decision_id, round = (about[1], int(about[2])) if about else ("", 0)
        answer = partial(
            self._desk.answer, decision_id, name=body["user"]["id"], via="slack", round=round
        )
        try:
            done = answer(
                answers.approve if doing == "approve" else partial(answers.begin, doing=doing)
            )
            ack()
            if done.refusal:
                self._whisper(body, done.refusal)
            elif doing != "approve":
                self._open(body, doing, done.decision, answer)
            if container.get("message_ts") and not container.get("is_ephemeral"):
                card = Card(
                    channel=container["channel_id"], ts=container["message_ts"], round=round
                )
                self._desk.adopt(decision_id, card, refused=bool(done.refusal))
        except SignoffError as error:
            ack()
            self._whisper(body, _trouble(error, decision_id))

    def _open(
        self, body: Payload, doing: str, decision: Decision, answer: Callable[[Act], Transition]
    ) -> None:
        if doing == "modify":
            view = dialogs.modify(decision, Draft.of(decision))
        else:
            build = {"deny": dialogs.deny, "override": dialogs.override}
            view = build.get(doing, explanation)(decision)
        try:
            # A trigger lives for three seconds, so this cannot wait in a queue.
            self._slack.call("views.open", trigger_id=body["trigger_id"], view=view)
        except SlackError as error:
            log.warning("dialog did not open", decision=decision.id, error=error.code)
            if doing == "explain":
                self._whisper(body, "Why this action", view["blocks"])
            elif doing != "deny":
                self._whisper(body, "The dialog could not open, so nothing was changed. Try again.")
            elif refusal := answer(answers.deny).refusal:
                self._whisper(body, refusal)

    def _whisper(self, body: Payload, text: str, blocks: list[b.Block] | None = None) -> None:
        text = words.prose(text)
        try:
            self._slack.call(
                "chat.postEphemeral",
                channel=(body.get("channel") or {}).get("id") or body["container"]["channel_id"],
                user=body["user"]["id"],
                text=b.escape(b.clip(text, b.SECTION)),
                blocks=blocks or [b.sentence(text)],
            )
        except SlackError as error:
            about = body["actions"][0].get("value", "").partition(":")[0]
            log.warning("private reply not sent", decision=about, error=error.code)

    def submitted(self, ack: Ack, body: Payload) -> None:
        view = body["view"]
        about, inputs = decode(view["private_metadata"]), dialogs.entered(view)
        answer = partial(
            self._desk.answer,
            about["id"],
            name=body["user"]["id"],
            via="slack",
            round=about["round"],
        )
        reason = inputs.get("reason", "")
        try:
            if view["callback_id"] == "deny":
                done = answer(
                    partial(answers.deny, reason=reason, instead=inputs.get("instead", ""))
                )
            elif view["callback_id"] == "override":
                done = answer(partial(answers.begin, doing="override"))
                if not (done.refusal or reason.strip()):
                    raise KeepOpen.on_field("reason", "An override needs a reason.")
                if not done.refusal:
                    done = answer(partial(answers.override, reason=reason))
            else:
                done = answer(partial(modify, inputs=inputs, chosen=about.get("option")))
        except KeepOpen as reply:
            ack(**reply.response)
        except SignoffError as error:
            if isinstance(error, NotFound) or not inputs:
                ack(response_action="update", view=dialogs.notice(_trouble(error, about["id"])))
            else:  # The dialog stays as it is, so that nothing has to be typed again.
                ack(
                    response_action="errors",
                    errors={next(iter(inputs)): _trouble(error, about["id"])},
                )
        else:
            if done.refusal:
                ack(response_action="update", view=dialogs.notice(done.refusal))
            else:
                ack()
