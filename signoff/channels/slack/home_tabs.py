"""Publishes each person's Home tab when they open it, and keeps it fresh for a while after."""

import threading
import time
from dataclasses import dataclass, field

from signoff.channels.slack import home
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.blocks import Block
from signoff.channels.waiting import Waiting
from signoff.errors import Unavailable
from signoff.logs import log

_FRESH_FOR = 15 * 60
_MOST_READERS = 50
_BETWEEN = 1.0  # Slack allows 100 a minute, and those who open the tab need their share.
_BREATH = 0.1  # After a list that has not changed, or a busy server would draw without end.
_LOOK_EVERY = 30  # Whether anyone is left, if nothing changes.


@dataclass
class _Reader:
    until: float = 0
    shown: Block | None = None
    tried: float = 0
    drawing: threading.Lock = field(default_factory=threading.Lock)
    """So that an older list never replaces a newer one."""


class HomeTabs:
    def __init__(self, waiting: Waiting, slack: Slack, public_url: str | None) -> None:
        self._waiting = waiting
        self._slack = slack
        self._public_url = public_url
        self._readers: dict[str, _Reader] = {}
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._following = False
        self._quiet_until = 0.0
        self._last_refusal = ""

    def opened(self, user: str) -> None:
        """Slack may repeat the event, which does no harm."""
        reader = self._note(user)
        with reader.drawing:
            reader.shown = None  # Another server may have published since.
        self._publish(user, reader)
        self._changed.set()  # For another try, if that one failed.

    def used(self, user: str) -> None:
        """They are answering from the tab, which another server may have drawn."""
        self._note(user).tried = 0
        self._changed.set()

    def _note(self, user: str) -> _Reader:
        with self._lock:
            reader = self._readers[user] = self._readers.pop(user, _Reader())
            reader.until = time.monotonic() + _FRESH_FOR
            if len(self._readers) > _MOST_READERS:
                del self._readers[next(iter(self._readers))]
            if not self._following:
                self._following = True
                threading.Thread(target=self._follow, name="slack-home", daemon=True).start()
            return reader

    def _follow(self) -> None:
        with self._waiting.watch(self._changed.set):
            seen: set[str] = set()
            while readers := self._still_reading():
                if self._changed.is_set():
                    self._changed.clear()
                    seen.clear()
                if not (due := readers.keys() - seen):
                    self._changed.wait(_LOOK_EVERY)
                    continue
                time.sleep(max(self._quiet_until - time.monotonic(), 0))
                user = min(due, key=lambda one: readers[one].tried)
                seen.add(user)
                time.sleep(_BETWEEN if self._publish(user, readers[user]) else _BREATH)

    def _still_reading(self) -> dict[str, _Reader]:
        with self._lock:
            now = time.monotonic()
            self._readers = {user: one for user, one in self._readers.items() if one.until > now}
            self._following = bool(self._readers)
            return dict(self._readers)

    def _publish(self, user: str, reader: _Reader) -> bool:
        """Whether Slack was called. It never raises."""
        with reader.drawing:
            reader.tried = time.monotonic()
            if reader.tried < self._quiet_until:
                self._changed.set()
                return False
            if (view := self._draw(user)) == reader.shown:
                return False
            try:
                self._slack.call("views.publish", user_id=user, view=view)
                reader.shown = view
            except SlackError as error:
                self._refused(reader, error)
            return True

    def _draw(self, user: str) -> Block:
        try:
            return home.draw(self._waiting.for_person(user), self._public_url)
        except Unavailable as error:
            log.warning("home tab not drawn", error=str(error))
        except Exception:
            log.exception("home tab not drawn")
        return home.unavailable()

    def _refused(self, reader: _Reader, error: SlackError) -> None:
        if error.code != self._last_refusal:  # Once for each cause, not for each try.
            log.warning("home tab not published", error=error.code)
        self._last_refusal, reader.shown = error.code, None
        if error.passing:
            self._quiet_until = time.monotonic() + (error.retry_after or 5 * _BETWEEN)
            self._changed.set()
        else:  # Such as `not_enabled`, from an app that has no Home tab.
            reader.until = 0
