"""The app for Celery's own tools: `celery -A signoff inspect ping`, `celery -A signoff flower`."""

from functools import cache
from typing import Any, NoReturn

from signoff.errors import ConfigError, Unavailable
from signoff.settings import load_settings
from signoff.store.connection import Connection
from signoff.workers.broker import App


class _Tools(App):
    def Worker(self, **_: Any) -> NoReturn:
        raise SystemExit("Start a worker with `signoff worker`, which also loads the policies.")


@cache
def __getattr__(name: str) -> App:
    """The environment is read when Celery asks for `app`, and not on import."""
    if name != "app":
        raise AttributeError(name)
    try:
        redis = Connection(load_settings().find_redis())
        if redis.sentinels:
            redis.unconfirmed().now()
        return _Tools(redis)
    except (ConfigError, Unavailable) as error:
        raise SystemExit(f"Error: {error}") from None
