"""The Celery app, on the same Redis that the store uses."""

import ssl
from typing import Any
from urllib.parse import quote

import kombu
from celery import Celery
from celery.backends.base import DisabledBackend
from celery.loaders.base import BaseLoader
from kombu.connection import ConnectionPool, PooledConnection
from redis import ReadOnlyError, SSLConnection

from signoff.store.connection import Connection


def _address(redis: Connection) -> dict[str, Any]:
    """Celery reads URLs differently, and would not verify a TLS certificate unless told to."""
    pool = redis.redis.connection_pool
    given = pool.connection_kwargs
    login = ":".join(quote(given.get(part) or "", safe="") for part in ("username", "password"))
    login = "" if login == ":" else f"{login}@"
    if path := given.get("path"):
        url = f"redis+socket://{login}{quote(path)}?virtual_host={given.get('db', 0)}"
    else:
        host, port = given.get("host", "localhost"), given.get("port", 6379)
        if redis.sentinels:  # Flower reads the queues' lengths at this address.
            host, port = redis.sentinels.discover_master()
        host = f"[{host}]" if ":" in host else host
        url = f"redis://{login}{host}:{port}/{given.get('db', 0)}"
    address: dict[str, Any] = {"broker_url": url}
    if issubclass(pool.connection_class, SSLConnection):
        options = {name: value for name, value in given.items() if name.startswith("ssl_")}
        address["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **options}
    return address


def _connection_class(redis: Connection, mixins: tuple[type, ...]) -> type:
    """Each socket asks the store's sentinels, so that the two never disagree."""

    def following(plain: type) -> type:
        class Following(plain):  # type: ignore[misc]
            def _connect(self) -> Any:
                if redis.sentinels:
                    self.host, self.port = redis.sentinels.discover_master()
                return super()._connect()

            def read_response(self, *arguments: Any, **options: Any) -> Any:
                try:
                    return super().read_response(*arguments, **options)
                except ReadOnlyError:
                    self.disconnect()  # The next one may lead to the new primary.
                    raise

        return Following

    class Broker(kombu.Connection):  # type: ignore[misc]
        def create_transport(self) -> Any:
            transport = super().create_transport()
            kinds = ("connection_class", "connection_class_ssl")
            sockets = {kind: following(getattr(transport.Channel, kind)) for kind in kinds}
            transport.Channel = type("Channel", (*mixins, transport.Channel), sockets)
            return transport

        def Pool(self, limit: int | None = None, **options: Any) -> Any:
            return Pool(self, limit, **options)

    class Pooled(Broker, PooledConnection):  # type: ignore[misc]
        pass

    class Pool(ConnectionPool):  # type: ignore[misc]
        def new(self) -> Pooled:
            return Pooled(self, **dict(self.connection._info(resolve=False)))

    return Broker


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class App(Celery):  # type: ignore[misc]
    """Deaf to CELERY_* variables. They are another application's, perhaps one that a check uses."""

    def __init__(self, redis: Connection, *channel_mixins: type) -> None:
        super().__init__("signoff", loader=_Loader, set_as_current=False, fixups=[])
        address = _address(redis)
        self._url = address["broker_url"]
        self.amqp.Connection = _connection_class(redis, channel_mixins)
        self.conf.update(
            **address,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_transport_options={
                "ack_emulation": False,  # Lost messages are the sweeper's business.
                "health_check_interval": 5,  # Finds a silently dead connection within 11 s, not 51.
                "priority_steps": [0],
                "socket_connect_timeout": 2,
                "socket_timeout": 10,
            },
            accept_content=["json"],
            task_ignore_result=True,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_disable_rate_limits=True,
            worker_enable_prefetch_count_reduction=False,
            worker_redirect_stdouts=False,
        )

    def _get_backend(self) -> DisabledBackend:
        return DisabledBackend(self)

    def connection_for_read(self, url: object = None, **options: Any) -> Any:
        return super().connection_for_read(self._url, **options)

    def connection_for_write(self, url: object = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)
