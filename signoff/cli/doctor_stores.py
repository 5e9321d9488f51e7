"""What `signoff doctor` finds of Redis and the database."""

from contextlib import closing, suppress

from signoff.cli.doctor_findings import Findings
from signoff.errors import SignoffError, Unavailable
from signoff.settings import Settings
from signoff.store import health, keys
from signoff.store.archive.backlog import backlog
from signoff.store.connection import Connection
from signoff.store.status import SILENT_FOR, archive_warning, memory

_DURABLE = {
    "appendonly": ("yes", "a restart loses decisions"),
    "appendfsync": ("always", "a power cut can lose the last answers and claims"),
    "no-appendfsync-on-rewrite": ("no", "a power cut during a rewrite can lose answers and claims"),
    "maxmemory-policy": ("noeviction", "a full Redis can drop decisions, limits and denials"),
}


def check_redis(settings: Settings) -> Findings:
    redis = Connection(settings.find_redis())
    now = redis.now()
    yield "ok", f"answers at {redis.address}"
    trouble, nearly_full = health.trouble(redis), memory(redis).warning
    if trouble or nearly_full:
        yield "error" if trouble else "warning", " ".join(filter(None, (trouble, nearly_full)))
    if not trouble:
        yield from _replication(redis)
    yield from _durability(redis)
    since = now.timestamp() - SILENT_FOR
    # A Redis that takes no writes takes no worker's report either.
    if not trouble and not redis.call("ZCOUNT", keys.POLICIES, since, "+inf"):
        yield "warning", "no worker is running; start one with `signoff worker` or `signoff up`"


def _replication(redis: Connection) -> Findings:
    have, wanted = 0, redis.replicas
    with suppress(Unavailable):
        have = redis.call("INFO", "replication").get("connected_slaves", 0)
    if redis.sentinels:
        yield (
            "ok",
            "the sentinels name {}:{} as the primary".format(*redis.sentinels.discover_master()),
        )
    if redis.sentinels and wanted:
        yield "ok", f"each write waits for every replica that may be promoted, at least {wanted}"
    elif have > wanted:
        yield (
            "warning",
            f"each write waits for {wanted} of its {have} replicas, so promoting another can lose "
            f"answers and claims; put ?replicas={1 if redis.sentinels else have} in the URL",
        )
    elif wanted:
        yield "ok", f"each write waits for {wanted} of its replicas"


def _durability(redis: Connection) -> Findings:
    found: dict[str, str] = {}
    with suppress(Unavailable):
        info = redis.call("INFO")
        if "aof_enabled" in info:
            found["appendonly"] = "yes" if info["aof_enabled"] else "no"
        if "maxmemory_policy" in info:
            found["maxmemory-policy"] = info["maxmemory_policy"]
    with suppress(Unavailable):  # A managed Redis often has no CONFIG.
        for name in _DURABLE:
            found |= redis.call("CONFIG GET", name)
    names = list(_DURABLE)
    if found.get("appendonly") == "no":  # Then there is no log to sync.
        names = [name for name in names if "fsync" not in name]
    hidden, wrong = [], False
    for name in names:
        wanted, risk = _DURABLE[name]
        if name not in found:
            hidden.append(f"{name} {wanted}")
        elif found[name] != wanted:
            wrong = True
            yield "warning", f"{name} is {found[name]}, so {risk}; set {name} {wanted}"
    if hidden:
        yield "warning", f"cannot tell whether it has {', '.join(hidden)}; ask whoever runs it"
    elif not wrong:
        yield "ok", "writes every change to disk before answering, and evicts nothing"


def check_database(settings: Settings) -> Findings:
    redis, found = None, None
    with suppress(SignoffError):  # Redis has rows of its own.
        trying = Connection(settings.find_redis()).unconfirmed()
        redis, found = trying, backlog(trying)
    if warning := archive_warning(found):
        yield "error" if found and found.problem else "warning", warning
    if not (url := settings.find_database()):
        if found:
            yield (
                "warning",
                "workers archive decisions, which commands here cannot read; "
                "set SIGNOFF_DATABASE_URL as they have it",
            )
        return

    from signoff.store.archive.database import Archive

    with closing(Archive(url, redis)) as archive, archive.writing():
        address = archive.address
    yield "ok", f"answers at {address}, and takes a write"
    if redis and not found:
        yield "warning", "no worker archives; start one that has SIGNOFF_DATABASE_URL"
