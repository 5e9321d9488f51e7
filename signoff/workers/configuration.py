"""A worker's policies: loaded, loaded again on request, and made known to everyone else."""

import importlib
import threading
from collections.abc import Callable, Mapping
from datetime import datetime

from signoff.errors import SignoffError
from signoff.logs import log
from signoff.policies.config import Load
from signoff.policies.directory import Directory
from signoff.policies.lookups import unset_variables
from signoff.policies.policy import Policy
from signoff.policies.texts import text_of
from signoff.store import keys, operations, versions
from signoff.store.connection import Command
from signoff.store.directory import Publisher
from signoff.store.status import Worker
from signoff.workers.assembly import Assembly
from signoff.workers.webhooks import Webhooks

Read = Callable[[], Load]
"""Reads the file as it is now."""

_LONGEST_PROBLEM = 1000


class Configuration:
    def __init__(
        self,
        parts: Assembly,
        webhooks: Webhooks,
        first: Load,
        read: Read,
        me: Worker,
        signalled: Callable[[], bool],
    ) -> None:
        self._parts = parts
        self._webhooks = webhooks
        self._read = read
        self._signalled = signalled
        self._judges = "approve" in me.queues
        self._lock = threading.Lock()
        self._newest = False
        self._removed: set[str] = set()
        self._entries: list[Command] = []
        """For the trail of operations, until the reloads that they tell of are published."""
        self.me = me
        self._adopted(_texts(parts.stages.policies))
        self._directory = Publisher()
        self._directory.adopt(Directory.of(first.spec))

    def _adopted(self, texts: dict[str, str]) -> None:
        policies, me = self._parts.stages.policies, self.me
        fingerprints = {name: policy.fingerprint for name, policy in policies.items()}
        self._texts = texts
        # Or a worker whose copy of the file is stale could win, by being the last to read it.
        self._newest |= fingerprints != me.fingerprints
        self._removed = self._removed.union(me.policies).difference(policies)
        self.me = me.model_copy(update={"policies": tuple(policies), "fingerprints": fingerprints})
        for name, policy in policies.items() if self._judges else ():
            if unset := unset_variables(policy):
                log.warning("lookups will fail: variables are unset", policy=name, variables=unset)

    def publish(self, now: datetime) -> Worker:
        """Returns what to report of this worker, once all that it says is in force."""
        store = self._parts.store
        with self._lock:
            if self._entries:
                store.commit([], self._entries)
                self._entries = []
                self._webhooks.follow()
            if store.call("HMGET", keys.TEXTS, *self._texts).count(None):
                versions.keep_texts(store, self._texts)
            if self._judges:
                versions.vouch(store, self.me.fingerprints, now.timestamp(), newest=self._newest)
                self._directory.publish(store, now.timestamp())
            self._newest = False
            self._removed = versions.withdraw(store, self._removed)
            return self.me

    def reload_if_asked(self, *, starting: bool = False) -> bool:
        """Returns whether it was. A file that is refused leaves the old policies in force."""
        asked = (self._parts.store.call("GET", keys.RELOAD) or b"").decode()
        if not self._signalled() and asked in ("", self.me.reloaded):
            return False
        problem = ""
        try:
            importlib.invalidate_caches()  # The file may name a module that is new.
            load = self._read()
            policies = load()
            texts = _texts(policies)
            if self._webhooks.calls:
                load.check_environment()
        except SignoffError as error:
            problem = str(error)[:_LONGEST_PROBLEM]
        except (Exception, SystemExit) as error:  # From a module that the file names.
            problem = f"loading it raised {type(error).__name__}; try `signoff policy check`"
        with self._lock:
            before, webhooks = self.me, self._webhooks.labels
            self.me = self.me.model_copy(update={"reloaded": asked, "problem": problem})
            if problem:
                log.error("reload refused, so the old policies stay", error=problem)
            else:
                self._parts.adopt(load, policies)
                lanes = self._webhooks.adopt(load.spec.webhooks)
                self.me = self.me.model_copy(update={"webhooks": lanes})
                self._adopted(texts)
                self._directory.adopt(Directory.of(load.spec))
                log.info("reloaded", policies=self.me.fingerprints)
            # A worker that starts finds the last request, which was not meant for it.
            if not starting or problem or self.me.fingerprints != before.fingerprints:
                self._entries.append(self._entry(before, webhooks))
        return True

    def _entry(self, before: Worker, webhooks: list[str]) -> Command:
        old, new = before.fingerprints, self.me.fingerprints
        details: dict[str, object] = {
            "worker": self.me.name,
            "policies": {name: {"old": old.get(name), "new": new.get(name)} for name in old | new},
        }
        if webhooks or self._webhooks.labels:
            details["webhooks"] = {"old": webhooks, "new": self._webhooks.labels}
        if self.me.problem:
            details["refused"] = self.me.problem
        return operations.entry("reloaded", self.me.name, **details)


def _texts(policies: Mapping[str, Policy]) -> dict[str, str]:
    return {policy.fingerprint: text_of(policy) for policy in policies.values()}
