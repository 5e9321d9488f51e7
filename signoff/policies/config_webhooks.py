"""A webhook's URL and secret: checked as they are written, and filled in from the environment.

No message from here quotes either of them.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from signoff.policies.addresses import BadAddress, setting
from signoff.schemas.config import Webhook
from signoff.schemas.inheritance import Problem

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}", re.ASCII)
_PARTS = re.compile(r"([^/]*//)?(?:[^/?]*@)?([^/?]*)(.*)", re.DOTALL)
"""The scheme, the host with its port, and the rest: all but the login."""
_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[\da-f:.]*:[\da-f:.]*", re.ASCII)
_SHORTEST_KEY = 24
_MAKE_ONE = "make one with `echo whsec_$(openssl rand -base64 32)`"


@dataclass(frozen=True)
class Receiver:
    """A webhook as a worker calls it."""

    webhook: Webhook = field(repr=False)
    url: SplitResult = field(repr=False)
    keys: tuple[bytes, ...] = field(repr=False)
    """More than one while the secret is being changed."""

    @classmethod
    def of(cls, webhook: Webhook) -> "Receiver":
        """For one that `mistakes` and `unset` have passed."""
        return cls(webhook, _url(_filled(webhook.url)), _keys(_filled(webhook.secret)))


def lane_of(webhook: Webhook) -> str:
    """What is owed goes by this, so it outlasts a new place in the list, secret or password."""
    known_by = webhook.name or "".join(_parts(webhook))
    return f"webhook-{hashlib.sha256(known_by.encode()).hexdigest()[:12]}"


def label_of(webhook: Webhook) -> str:
    """For people. A path or a query is often a credential, so it has only the host."""
    return webhook.name or f"{_parts(webhook)[1]}#{lane_of(webhook)[-6:]}"


def _parts(webhook: Webhook) -> tuple[str, ...]:
    found = _PARTS.match(webhook.url.strip())
    assert found is not None
    return found.groups("")


def mistakes(webhooks: Sequence[Webhook], *, environment: bool) -> Iterator[Problem]:
    """What is wrong as it is written or, with `environment`, in the variables that are set."""
    lanes = [lane_of(webhook) for webhook in webhooks]
    checks: dict[str, Callable[[str], object]] = {"url": _url, "secret": _keys}
    for index, webhook in enumerate(webhooks):
        if (first := lanes.index(lanes[index])) < index:
            key, fix = "url", "join their events, or give each a name"
            if webhook.name:
                key, fix = "name", "choose another"
            yield ("webhooks", index, key), f"webhooks[{first}] has the same {key}; {fix}"
        for key, check in checks.items():
            text = getattr(webhook, key)
            names = _VARIABLE.findall(text)
            try:
                if re.search(r"[{}]|^\$", _VARIABLE.sub("_", text)):
                    raise BadAddress("write a variable as ${NAME}; nothing else is filled in")
                if not names or (environment and all(map(setting, names))):
                    check(_filled(text))
                elif key == "url" and not _VARIABLE.match(text.strip()):
                    check(_VARIABLE.sub("1", text))
            except BadAddress as error:
                look = f" (it uses {', '.join(names)})" if names else ""
                yield ("webhooks", index, key), f"{error}{look}"


def unset(webhooks: Sequence[Webhook]) -> Iterator[Problem]:
    for index, webhook in enumerate(webhooks):
        for key in ("url", "secret"):
            for name in _VARIABLE.findall(getattr(webhook, key)):
                if not setting(name):
                    problem = f"{name} is not set, and workers on the notify queue need it"
                    yield ("webhooks", index, key), f"the environment variable {problem}"


def doubts(webhooks: Sequence[Webhook]) -> Iterator[Problem]:
    """What works, but should be changed."""
    written = "this holds a secret; write ${NAME}, and set NAME in the workers' environment"
    for index, webhook in enumerate(webhooks):
        if not _VARIABLE.search(webhook.secret):
            yield ("webhooks", index, "secret"), written
        if re.match(r"[^/]*//[^/?:]*:[^/?$]+@", webhook.url):
            yield ("webhooks", index, "url"), written
        with suppress(BadAddress):
            if min(map(len, _keys(_filled(webhook.secret)))) < _SHORTEST_KEY:
                short = f"it has fewer than {_SHORTEST_KEY} bytes; {_MAKE_ONE}"
                yield ("webhooks", index, "secret"), short


def _filled(text: str) -> str:
    return _VARIABLE.sub(lambda found: setting(found[1]), text).strip()


def _url(text: str) -> SplitResult:
    if not re.match(r"(?i)https?://[^/?]", text := text.strip()):
        raise BadAddress("the URL must start with http:// or https://, and a host")
    if not re.fullmatch(r"[!-~]+", text) or "#" in text:
        raise BadAddress("the URL has a space, a # or more than ASCII; percent-encode that")
    with suppress(ValueError):
        url = urlsplit(text)
        if url.port != 0 and _HOST.fullmatch(url.hostname or ""):
            return url
    raise BadAddress("the URL's host or port is not valid; in a password, percent-encode / and ?")


def _keys(text: str) -> tuple[bytes, ...]:
    """The library would skip whatever is not base64, and sign with the rest."""
    with suppress(ValueError):
        parts = (part.removeprefix("whsec_").rstrip("=") for part in text.split())
        keys = tuple(base64.b64decode(p + "=" * (-len(p) % 4), validate=True) for p in parts)
        if keys and all(keys) and (len(keys) == 1 or text.count("whsec_") == len(keys)):
            return keys
    raise BadAddress(f"the secret must be whsec_ and then base64; {_MAKE_ONE}")
