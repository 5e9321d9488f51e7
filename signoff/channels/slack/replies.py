"""How a person hears back: Slack's acknowledgement, which cannot wait, and what follows it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from signoff.channels import words
from signoff.channels.slack import blocks as b
from signoff.channels.slack import dialogs
from signoff.channels.slack.api import Slack, SlackError
from signoff.errors import NotFound, SignoffError
from signoff.logs import log
from signoff.store.rechecks import NotRechecked

Payload = dict[str, Any]

NO_DIALOG = "The dialog could not open, so nothing was changed. Try again."
UNCONFIRMED = "Signoff could not confirm your answer. Please try again in a moment."

_ACK_WITHIN = 2.0  # Slack allows 3 s, for the way here and back and for opening a dialog too.
_LONGEST_WAIT = 10


class TooLate(SignoffError):
    """The person has been asked to try again, so this try must not count."""


def trouble(error: Exception, decision_id: str) -> str:
    if isinstance(error, NotFound):
        return "Signoff has no record of this request, so nothing was changed."
    if isinstance(error, NotRechecked):
        log.warning("answer not taken", decision=decision_id, error=str(error))
        return f"Your answer was not taken: {error}."
    if isinstance(error, TooLate):
        log.warning("answer too slow to check", decision=decision_id)
    elif isinstance(error, SignoffError):
        log.error("answer not stored", decision=decision_id, error=str(error))
    else:
        log.error("slack listener crashed", decision=decision_id, exc_info=True)
    return UNCONFIRMED


@contextmanager
def in_time(arrived: float, stall: Callable[[], object]) -> Iterator[threading.Event]:
    """Call `stall` if the block outlasts Slack's patience. The event is set from that moment."""
    late = threading.Event()

    def give_up() -> None:
        late.set()
        stall()

    timer = threading.Timer(arrived + _ACK_WITHIN - time.monotonic(), give_up)
    timer.start()
    try:
        yield late
    finally:
        timer.cancel()
        timer.join()  # So that `late` is final, and nothing overtakes what `stall` has to say.


@dataclass(frozen=True)
class Clicker:
    """Someone who pressed a button on a card, in a private message, a dialog or Home."""

    slack: Slack
    user: str
    decision_id: str
    channel: str | None
    trigger: str | None = None
    view: str | None = None
    """The id of the dialog that holds the button."""

    @classmethod
    def of(cls, slack: Slack, body: Payload, decision_id: str) -> Self:
        container, view = body.get("container", {}), body.get("view") or {}
        channel = (body.get("channel") or {}).get("id") or container.get("channel_id")
        at_home = view.get("type") == "home"  # A dialog must not take the tab's place.
        return cls(
            slack,
            body["user"]["id"],
            decision_id,
            channel or view.get("private_metadata"),
            body.get("trigger_id"),
            None if at_home else view.get("id") or container.get("view_id"),
        )

    @property
    def from_home(self) -> bool:
        """In the Home tab, or in a dialog that it led to."""
        return not self.channel

    def show(self, view: b.Block, *, late: bool = False) -> bool:
        """Open a dialog, in place of the one that they are in, if any."""
        try:
            if self.view:
                self.slack.call("views.update", view_id=self.view, view=view)
            elif late:  # A trigger lives for three seconds.
                return False
            else:
                self.slack.call("views.open", trigger_id=self.trigger, view=view)
        except SlackError as error:
            log.warning("dialog did not open", decision=self.decision_id, error=error.code)
            return False
        return True

    def tell(self, text: str, title: str = "Nothing was changed") -> None:
        """In the dialog that they are in or, if they have closed it, in private."""
        in_dialog = self.view or self.from_home
        if not (in_dialog and self.show(dialogs.modal(title, [b.sentence(text)]))):
            self.whisper(text, [b.sentence(text)])

    def whisper(self, text: str, blocks: list[b.Block]) -> None:
        text = b.escape(b.clip(words.prose(text), b.SECTION))
        channel = self.channel or self.user  # Their conversation with the app.
        message = {"channel": channel, "user": self.user, "text": text, "blocks": blocks}
        try:
            self.slack.call("chat.postEphemeral", **message)
        except SlackError as error:
            # Worth one more try: it may be all that tells them that their answer did not count.
            if error.passing and error.retry_after <= _LONGEST_WAIT:
                time.sleep(error.retry_after)
                with suppress(SlackError):
                    self.slack.call("chat.postEphemeral", **message)
                    return
            log.warning("private reply not sent", decision=self.decision_id, error=error.code)
