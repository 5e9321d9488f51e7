"""The two ways to reach Signoff."""

from functools import partial

from signoff.client.direct import Direct
from signoff.client.steps import Backend, Steps
from signoff.errors import ConfigError
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.request import read
from signoff.settings import load_settings, reveal


def connect(url: str | None, token: str | None) -> Backend:
    if url is None:
        settings = load_settings()
        url = settings.url or settings.find_redis()
    if url.lower().startswith(("http://", "https://")):
        from signoff.client.http import Http  # Slow to import, and a worker never needs it.

        return Http(url, (token or "").strip() or reveal(load_settings().token))
    if token:
        raise ConfigError("a token is for an http:// or https:// URL; Redis would ignore it")
    return Direct(url)


def steps_on(backend: Backend) -> Steps:
    return Steps(backend, partial(read, ClaimBody), partial(read, OutcomeBody))
