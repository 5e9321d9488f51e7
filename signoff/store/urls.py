"""What a Redis URL says. An error never quotes any of it, since any part may be a password."""

import re
import socket
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from redis.backoff import NoBackoff
from redis.connection import Connection, parse_url
from redis.retry import Retry

from signoff.errors import ConfigError

Address = tuple[str, int]

_FORMS = (
    "the Redis URL must look like redis://host:6379/0, rediss://…, unix:///path or "
    "sentinel://host:26379,host2:26379/NAME/0, with any / ? or # in a password percent-encoded"
)
_SENTINEL_SCHEMES = {"sentinel": "redis", "sentinels": "rediss"}
_SENTINEL_PORT = 26379
_KEEP_ALIVE = {  # Often enough that a firewall remembers the connection. macOS names one otherwise.
    getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE"): 10,  # noqa: B009
    socket.TCP_KEEPINTVL: 3,
    socket.TCP_KEEPCNT: 3,
}


@dataclass(frozen=True)
class RedisUrl:
    options: dict[str, Any] = field(repr=False)
    """For redis-py's connections to the primary."""
    replicas: int
    sentinels: tuple[Address, ...] = ()
    name: str = ""
    """What the sentinels call the primary."""
    sentinel_login: dict[str, str | None] = field(default_factory=dict, repr=False)

    @property
    def address(self) -> str:
        """For messages."""
        if self.sentinels:
            return f"{','.join(f'{host}:{port}' for host, port in self.sentinels)}/{self.name}"
        host, port = self.options.get("host", "localhost"), self.options.get("port", 6379)
        return self.options.get("path") or f"{host}:{port}"


def parse(url: str) -> RedisUrl:
    try:
        return _parse(url)
    except (ValueError, TypeError):
        raise ConfigError(_FORMS) from None


def _parse(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    given = parse_qsl(query, keep_blank_values=True)
    asked = dict(given)
    through_sentinels = scheme.lower() in _SENTINEL_SCHEMES
    counts = {value for name, value in given if name == "replicas"} or {str(+through_sentinels)}
    if len(counts) > 1 or not re.fullmatch(r"[0-9]{1,3}", replicas := counts.pop()):
        raise ConfigError("replicas in the Redis URL must be one whole number, as in ?replicas=1")
    asked.pop("replicas", None)
    authority, _, path = place.partition("/")
    if scheme.lower() != "unix" and ("@" in path or any("@" in name for name in asked)):
        raise ValueError  # What looks like the host is the start of a password.
    if not through_sentinels:
        return RedisUrl(_options(f"{scheme}://{place}?{urlencode(asked)}"), int(replicas))

    login, _, hosts = authority.rpartition("@")
    name, _, database = path.partition("/")
    if not name or "#" in place or not re.fullmatch(r"[0-9]*", database):
        raise ValueError
    sentinels = tuple(map(_sentinel, hosts.split(",")))
    theirs = {part: asked.pop(f"sentinel_{part}", None) for part in ("username", "password")}
    one = f"{_SENTINEL_SCHEMES[scheme.lower()]}://{login}@{hosts.split(',')[0]}/{database}"
    options = _options(f"{one}?{urlencode(asked)}") | {"port": sentinels[0][1]}
    return RedisUrl(options, int(replicas), sentinels, unquote(name), theirs)


def _sentinel(text: str) -> Address:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or _SENTINEL_PORT


def _options(url: str) -> dict[str, Any]:
    options: dict[str, Any] = {
        "connection_class": Connection,
        "socket_connect_timeout": 2,
        "socket_timeout": 5,
        # No automatic retries: a write whose reply was lost must not be sent again blindly.
        "retry": Retry(NoBackoff(), 0),
        "max_connections": 10_000,
        "protocol": 2,
        **parse_url(url),
    }
    if "path" not in options:
        options["socket_keepalive_options"] = _KEEP_ALIVE
    own = {k: v for k, v in options.items() if k not in ("connection_class", "max_connections")}
    options["connection_class"](**own)  # Opens nothing, and refuses an unknown ?option.
    return options
