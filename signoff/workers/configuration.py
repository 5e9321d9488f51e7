"""A worker's policies: loaded, loaded again on request, and made known to everyone else."""

import importlib
import threading
from collections.abc import Callable
from datetime import datetime

from signoff.errors import SignoffError
from signoff.logs import log
from signoff.policies.lookups import unset_variables
from signoff.policies.texts import text_of
from signoff.store import keys, versions
from signoff.store.status import Worker
from signoff.workers.assembly import Assembly, Load

Read = Callable[[], Load]
"""Reads the file as it is now."""


class Configuration:
    def __init__(self, parts: Assembly, read: Read, me: Worker) -> None:
        self._parts = parts
        self._read = read
        self._judges = "approve" in me.queues
        self._lock = threading.Lock()
        self.signalled = False
        """Set by a signal's handler, which may take no lock."""
        self._adopted(me)

    def _adopted(self, me: Worker) -> None:
        policies = self._parts.stages.policies
        self._texts = {policy.fingerprint: text_of(policy) for policy in policies.values()}
        self._newest = True
        fingerprints = {name: policy.fingerprint for name, policy in policies.items()}
        self.me = me.model_copy(update={"policies": tuple(policies), "fingerprints": fingerprints})
        for name, policy in policies.items() if self._judges else ():
            if unset := unset_variables(policy):
                log.warning("lookups will fail: variables are unset", policy=name, variables=unset)

    def publish(self, now: datetime) -> Worker:
        """Returns what to report of this worker, once all that it says is in force."""
        store = self._parts.store
        with self._lock:
            if store.call("HMGET", keys.TEXTS, *self._texts).count(None):
                versions.keep_texts(store, self._texts)
            if self._judges:
                versions.vouch(store, self.me.fingerprints, now.timestamp(), newest=self._newest)
            self._newest = False
            return self.me

    def reload_if_asked(self) -> bool:
        """Returns whether it was. A file that is refused leaves the old policies in force."""
        asked = (self._parts.store.call("GET", keys.RELOAD) or b"").decode()
        if asked in ("", self.me.reloaded) and not self.signalled:
            return False
        self.signalled, problem = False, ""
        try:
            importlib.invalidate_caches()  # The file may name a module that is new.
            load = self._read()
            policies = load()
        except SignoffError as error:
            problem = str(error)
        except (Exception, SystemExit) as error:  # From a module that the file names.
            problem = f"loading it raised {type(error).__name__}"
        with self._lock:
            self.me = self.me.model_copy(update={"reloaded": asked, "problem": problem})
            if problem:
                log.error("reload refused, so the old policies stay", error=problem)
            else:
                self._parts.adopt(load, policies)
                self._adopted(self.me)
                log.info("reloaded", policies=self.me.fingerprints)
        return True
