"""Celery's settings, for the same Redis that the store uses."""

import ssl
from typing import Any
from urllib.parse import quote

from celery import Celery
from kombu import Queue

from signoff.schemas.record import QUEUES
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
        host = given.get("host", "localhost")
        host = f"[{host}]" if ":" in host else host
        url = f"redis://{login}{host}:{given.get('port', 6379)}/{given.get('db', 0)}"
    address: dict[str, Any] = {"broker_read_url": url, "broker_write_url": url}
    if pool.connection_class.__name__ == "SSLConnection":
        options = {name: value for name, value in given.items() if name.startswith("ssl_")}
        address["broker_use_ssl"] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, **options}
    return address


def celery_app(redis: Connection) -> Celery:
    app = Celery("signoff", set_as_current=False, fixups=[])
    app.conf.update(
        **_address(redis),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        # Lost messages are the sweeper's business. Celery's own record of them would cost two
        # more writes a task, and would bring them back only after minutes.
        broker_transport_options={
            "ack_emulation": False,
            "health_check_interval": 5,  # Finds a silently dead connection within 11 s, not 51.
            "priority_steps": [0],
            "socket_connect_timeout": 2,
            "socket_timeout": 10,
        },
        # A list needs no declaring, and a full Redis would refuse that and so stop the worker.
        task_queues=[Queue(name, no_declare=True) for name in QUEUES],
        accept_content=["json"],
        task_ignore_result=True,
        # Together, these stop a worker from taking more messages than it has free threads.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        worker_redirect_stdouts=False,
    )
    return app
