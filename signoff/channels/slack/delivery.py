"""What a call to Slack means for a decision's delivery."""

from datetime import datetime
from typing import Any

from signoff.machine.clock import card_arrived
from signoff.machine.edges import Transition, note
from signoff.machine.events import Reason
from signoff.schemas.decision import Decision, Delivery


def delivery(decision: Decision, now: datetime, state: Any, error: str = "") -> Transition:
    if decision.delivery is None or decision.delivery.state == state:
        return Transition(decision)
    terminal = f"answer with `signoff approve {decision.id} --as NAME`"
    kind, why = {
        "delivered": ("posted", "the card is in Slack"),
        "partial": ("posted", "the card is in Slack, but without all of the arguments"),
        "retrying": ("undelivered", "the card is not delivered yet"),
        "failed": ("undelivered", "the card could not be delivered"),
        "off": ("undelivered", "Slack is not configured"),
    }[state]
    advice = f"; {terminal}" if state in ("failed", "off") and not decision.ended else ""
    quotes = state in ("retrying", "failed")
    reason = Reason(why, error + advice) if quotes else Reason(why + advice)
    done = note(decision, now, kind, reason, delivery=Delivery(state=state, error=error))
    return done.then(card_arrived(done.decision, now)) if state == "delivered" else done
