"""The two ways to reach Signoff. Each is slow to import, and a program needs only one."""

from functools import partial

from signoff.client.steps import Backend, Steps
from signoff.errors import ConfigError
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.request import read


def connect(url: str | None, token: str | None) -> Backend:
    if url is None:
        from signoff.settings import load_settings

        settings = load_settings()
        url = settings.url or settings.find_redis()
    if url.lower().startswith(("http://", "https://")):
        from signoff.client.http import Http

        return Http(url, (token or "").strip() or _configured_token())
    if token:
        raise ConfigError("a token is for an http:// or https:// URL; Redis would ignore it")
    from signoff.client.direct import Direct

    return Direct(url)


def _configured_token() -> str | None:
    from signoff.settings import load_settings, reveal

    return reveal(load_settings().token)


def steps_on(backend: Backend) -> Steps:
    return Steps(backend, partial(read, ClaimBody), partial(read, OutcomeBody))
