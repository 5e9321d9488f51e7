"""A primary, its replicas and three sentinels, all real processes on loopback."""

import signal
from contextlib import ExitStack, contextmanager, suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.stack import Process, RedisServer
from tests.support.waiting import free_port, until

NAME = "signoff"


def _client(port, password):
    once = Retry(NoBackoff(), 0)
    return redis.Redis(
        "127.0.0.1", port, password=password, socket_timeout=5, retry=once, protocol=2
    )


class Node(RedisServer):
    """It has a configuration file, in which Sentinel records its role for the next start."""

    def __init__(self, folder, lines, fsync, password):
        folder.mkdir()
        super().__init__(folder, fsync=fsync)
        lines = [*lines, "repl-diskless-sync-delay 0"]
        if password:
            lines += [f"requirepass {password}", f"masterauth {password}"]
        (folder / "redis.conf").write_text("\n".join([*lines, ""]))
        self.command.insert(1, str(folder / "redis.conf"))
        self.client = _client(self.port, password)

    @contextmanager
    def frozen(self):
        self.popen.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.popen.send_signal(signal.SIGCONT)


class Sentinel(Process):
    def __init__(self, folder, primary, down_after_ms, password, own_password):
        folder.mkdir()
        self.port = free_port()
        lines = [
            f"port {self.port}",
            "bind 127.0.0.1",
            f"sentinel monitor {NAME} 127.0.0.1 {primary.port} 2",
            f"sentinel down-after-milliseconds {NAME} {down_after_ms}",
            f"sentinel failover-timeout {NAME} 5000",
            f"sentinel auth-pass {NAME} {password}" if password else "",
            f"requirepass {own_password}" if own_password else "",
        ]
        (folder / "sentinel.conf").write_text("\n".join([*lines, ""]))
        command = [primary.command[0], str(folder / "sentinel.conf"), "--sentinel"]
        super().__init__(command, folder, "sentinel", None)
        self.client = _client(self.port, own_password)


class Replicated:
    def __init__(
        self,
        folder,
        *,
        replicas=2,
        sentinels=3,
        down_after_ms=1000,
        fsync="everysec",
        password=None,
        sentinel_password=None,
    ):
        with ExitStack() as exits:

            def started(process):
                exits.callback(process.client.close)
                exits.callback(lambda: process.popen and process.kill())
                return process.start()

            first = started(Node(folder / "redis-0", [], fsync, password))
            follow = [f"replicaof 127.0.0.1 {first.port}"]
            self.nodes, self.sentinels = [first], []
            for n in range(replicas):
                self.nodes.append(started(Node(folder / f"redis-{n + 1}", follow, fsync, password)))
            self.settle()  # First, or the sentinels would take ten seconds to hear of the replicas.
            for n in range(sentinels):
                home = folder / f"sentinel-{n}"
                one = Sentinel(home, first, down_after_ms, password, sentinel_password)
                self.sentinels.append(started(one))
            self.settle()
            self._exits = exits.pop_all()
        hosts = ",".join(f"127.0.0.1:{one.port}" for one in self.sentinels)
        self.url = f"sentinel://{hosts}/{NAME}/0"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exits.close()

    @property
    def primary(self):
        """By the first sentinel's word."""
        if not self.sentinels:
            return self.nodes[0]
        _, port = self.sentinels[0].client.sentinel_get_master_addr_by_name(
            NAME, return_responses=True
        )
        return next(node for node in self.nodes if node.port == int(port))

    @property
    def replicas(self):
        primary = self.primary
        return [node for node in self.nodes if node is not primary]

    def settle(self):
        """Wait until every replica is up to date, and every sentinel knows it."""
        until(self._whole, timeout=120, what="Redis and its sentinels to agree")

    def _whole(self):
        with suppress(redis.RedisError):
            primary, others = self.primary, len(self.nodes) - 1
            with primary.client.pipeline(transaction=False) as asking:
                confirmed = asking.publish("settling", "").wait(others, 200).execute()[1]
            return confirmed == others and all(
                self._agrees(sentinel.client, primary.port) for sentinel in self.sentinels
            )
        return False

    def _agrees(self, sentinel, port):
        state, replicas = sentinel.sentinel_master(NAME), sentinel.sentinel_slaves(NAME)
        seen = (state["port"], state["flags"], state["num-other-sentinels"] + 1)
        following = [(r["flags"], r["master-port"], r["master-link-status"]) for r in replicas]
        return seen == (port, "master", len(self.sentinels)) and following == [
            ("slave", port, "ok")
        ] * (len(self.nodes) - 1)

    def fail_over(self):
        """A planned failover, which leaves the old primary running. Returns once it is named."""
        old = self.primary

        def accepted():
            with suppress(redis.ResponseError):  # It may not have heard from a replica lately.
                return self.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", NAME)

        until(accepted)
        until(lambda: self.primary is not old, timeout=60)

    def crash(self):
        """A forced failover. The old primary comes back once another has been named."""
        old = self.primary
        old.kill()
        until(lambda: self.primary is not old, timeout=90)
        old.start()
