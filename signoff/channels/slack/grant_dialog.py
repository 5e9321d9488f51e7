"""Approve similar: the dialog that says what a grant would cover, and what submitting it does."""

import time
from datetime import timedelta

from slack_bolt import Ack, BoltContext

from signoff.channels import granting
from signoff.channels.desk import Desk
from signoff.channels.slack import blocks as b
from signoff.channels.slack import dialogs
from signoff.channels.slack.api import Slack
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.fields import labelled
from signoff.channels.slack.replies import Clicker, Payload, in_time, trouble
from signoff.schemas.base import format_duration
from signoff.schemas.decision import Decision
from signoff.schemas.values import decode, dumps

KIND = "grant"

_UNREAD = "They are approved *without anyone reading them*, and each is audited under your name."
_WORKING = "Signoff is still working on your answer. It counts only once you are told so."


def draw(decision: Decision, channel: str | None) -> Block:
    if (offer := granting.offer(decision)) is None:
        return dialogs.notice("No grant can be given for this request any more.")
    options = [
        {"text": b.plain(format_duration(lasting)), "value": str(lasting.total_seconds())}
        for lasting in offer.durations
    ]
    menu = {"type": "static_select", "options": options, "initial_option": options[0]}
    blocks = [
        b.section(b.markup("*This approves the request, and for a while also:*")),
        *b.pack([offer.covers]),
        b.section(b.markup(_UNREAD)),
        labelled("lasting", "For how long", menu, "You can revoke it sooner.", optional=False),
    ]
    return {
        **dialogs.modal("Approve similar", blocks),
        "callback_id": KIND,
        "private_metadata": dumps({"id": decision.id, "round": decision.round, "in": channel}),
        "submit": b.plain("Approve"),
        "close": b.plain("Cancel"),
    }


def submitted(
    desk: Desk, slack: Slack, public_url: str | None, ack: Ack, body: Payload, context: BoltContext
) -> None:
    view = body["view"]
    about = decode(view["private_metadata"])
    person = Clicker(slack, body["user"]["id"], about["id"], about["in"], view=view["id"])

    def become(dialog: Block) -> None:
        ack(response_action="update", view=dialog)

    def stall() -> None:
        become(dialogs.modal("One moment", [b.sentence(_WORKING)]))

    granted = None
    with in_time(context.get("arrived", time.monotonic()), stall) as late:
        try:
            granted = granting.approve(
                desk,
                about["id"],
                lasting=timedelta(seconds=float(dialogs.entered(view)["lasting"])),
                name=person.user,
                via="slack",
                round=about["round"],
            )
            result = _result(granted, public_url)
        except Exception as error:  # Slack may have its acknowledgement, so nobody else will say.
            result = dialogs.modal("Not confirmed", [b.sentence(trouble(error, about["id"]))])
    if late.is_set():
        person.show(result)
    else:
        become(result)
    if late.is_set() or (granted and granted.grant):  # It outlasts the dialog.
        person.whisper(result["title"]["text"], result["blocks"])


def _result(granted: granting.Granted, public_url: str | None) -> Block:
    if granted.grant is None:
        return dialogs.notice(granted.message)
    ways = f"run `signoff grant revoke {granted.grant.id}`"
    if public_url:
        ways = f"open {b.link(public_url, '/inbox/grants', 'Grants')} or {ways}"
    # The message quotes the agent's values, so it is not markup.
    blocks = [b.section(b.plain(granted.message)), b.section(b.markup(f"To revoke it, {ways}."))]
    return dialogs.modal("Approved, with a grant", blocks)
