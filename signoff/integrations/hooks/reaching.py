"""How a hook reaches Signoff: as `Client()` does, but by the way that is quickest to start."""

import json
import os
from pathlib import Path
from typing import Any, cast

from signoff.client import local
from signoff.client.plain_http import PlainHttp
from signoff.client.steps import Backend, Steps
from signoff.errors import Forbidden, Unavailable
from signoff.integrations.hooks.agents import Json

_LOOPBACK = ("http://127.0.0.1:", "http://localhost:", "http://[::1]:")


def steps_for(agent: str, policy: str, data_dir: str | None) -> Steps:
    environment = {name.upper(): value.strip() for name, value in os.environ.items()}
    url = environment.get("SIGNOFF_URL") or environment.get("SIGNOFF_REDIS_URL")
    folder = Path(data_dir or environment.get("SIGNOFF_DATA_DIR") or ".signoff").absolute()
    if not url:
        if server := local.server_url(folder):
            return Steps(cast(Backend, _Local(server, folder, agent, policy)))
        if not (folder / "redis.url").exists():
            raise Unavailable(
                f"Signoff is not running in {folder}: start it with `signoff up`, "
                "or set SIGNOFF_URL and SIGNOFF_TOKEN"
            )
        url = (folder / "redis.url").read_text()
    proxied = any(environment.get(f"{kind}_PROXY") for kind in ("HTTP", "HTTPS", "ALL"))
    if url.startswith(_LOOPBACK) or (url.lower().startswith("http") and not proxied):
        return Steps(cast(Backend, PlainHttp(url, environment.get("SIGNOFF_TOKEN"))))
    return _with_models(url)


def _with_models(url: str) -> Steps:
    """Through Redis or a proxy, which need the whole client."""
    from signoff import tracing
    from signoff.client.backend import connect, steps_on
    from signoff.schemas.request import admit

    tracing.keep_quiet()

    class Admitting(Steps):
        def ask(self, request: Any) -> Any:
            return super().ask(admit(request))

    return Admitting(**vars(steps_on(connect(url, None))))


def plain(action: Any) -> Json:
    """An action from either kind of backend."""
    return action if isinstance(action, dict) else dict(json.loads(action.to_json()))


class _Local(PlainHttp):
    def __init__(self, url: str, folder: Path, agent: str, policy: str) -> None:
        self._url, self._holder = url, (folder, agent, policy)
        super().__init__(url, local.token(*self._holder))

    def submit(self, request: Json) -> Any:
        try:
            return super().submit(request)
        except Forbidden:  # Redis has lost the token, or it was revoked.
            super().__init__(self._url, local.token(*self._holder, renew=True))
            return super().submit(request)
