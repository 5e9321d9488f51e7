"""What goes wrong. Each fault is counted when it happens, not when it is planned."""

import json
import random
import re
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress

from signoff.errors import Unavailable
from signoff.schemas.record import QUEUES
from signoff.store.connection import Connection
from tests.chaos.cases import DATABASE_FAULTS, FAILOVER_FAULTS, MODEL_FAULTS, PROCESS_FAULTS
from tests.support import claude_server
from tests.support.slack_server import SlackServer

LEASE = 2
MODEL_TIMEOUT = 3
_SLACK_TIMEOUT = 10
_NEXT_BATCH_WITHIN = 40

_SLACK_FAULTS = {
    "slack hang": 503,
    "slack 429": 429,
    "slack 5xx": 500,
    "slack garbage": "garbage",
    "slack reply lost": "drop",
}
_MESSAGE_FAULTS = ("message dropped", "message repeated")
KINDS = (
    *(*PROCESS_FAULTS, *DATABASE_FAULTS, *MODEL_FAULTS, *_SLACK_FAULTS, *_MESSAGE_FAULTS),
    "click at the deadline",
)


class IndexedSlack(SlackServer):
    """Finds a decision's cards without reading thousands of others."""

    def __init__(self):
        super().__init__()
        self.cards_of = defaultdict(list)
        self.bursts = {}
        """The cards that have been a burst's, by time stamp."""

    def _post(self, params):
        reply = super()._post(params)
        if button := self.messages[-1].buttons.get("Deny"):
            self.cards_of[button["value"].partition(":")[0]].append(self.messages[-1])
        self._note_burst(params, reply["ts"])
        return reply

    def _update(self, params):
        reply = super()._update(params)
        self._note_burst(params, reply["ts"])
        return reply

    def _note_burst(self, params, ts):
        if ts not in self.bursts and re.search(
            r"similar request|1 request|\d requests", params["text"]
        ):
            card = self.bursts[ts] = next(one for one in reversed(self.messages) if one.ts == ts)
            for first in card.history[:1]:
                self.cards_of[first.buttons["Deny"]["value"].partition(":")[0]].remove(card)


class Faults:
    def __init__(self, stack, group, database, cases, seed):
        """`group` is the replicated Redis, if there is one."""
        self.counts = Counter()
        self.exits = []
        """The processes that ended without being killed."""
        self.unanswered_posts = set()
        """The decisions with a post that Slack took and did not acknowledge."""
        self._stack, self._group, self._database = stack, group, database
        self._cases = {case.name: case for case in cases}
        self._rng = random.Random(seed)
        self._slack_deck = list(_SLACK_FAULTS)
        self._calm = threading.Event()
        self._counting, self._handling = threading.Lock(), threading.Lock()
        self._regrouping, self._gating = threading.Lock(), threading.Lock()
        # A model call names its model, and so gives away which worker is making it.
        # A connection to the database has the same name.
        self._workers = {
            model: stack.spawn(
                "worker",
                SIGNOFF_MODEL=model,
                SIGNOFF_DATABASE_URL=f"{database.archive_url}?application_name={model}",
            )
            for model in ("claude-chaos-a", "claude-chaos-b")
        }
        self._server = stack.spawn("serve", "--port", stack.port)
        self._meddler = threading.Thread(target=self._meddle, daemon=True)

    def __enter__(self):
        for worker in self._workers.values():
            worker.logged("worker ready")
        self._server.logged("serving")
        self._stack.claude.default = self._model
        for method in ("chat.postMessage", "chat.update"):
            self._stack.slack.fail(method, self._slack, times=None)
        self._meddler.start()
        return self

    def __exit__(self, *_):
        with self._handling:  # Nothing is restarted after this, so nothing outlives the stack.
            self._calm.set()
        self._meddler.join()
        for process in self._stack.processes:
            self._check_alive(process)

    def _check_alive(self, process):
        if (code := process.popen.poll()) is not None:
            self.exits.append(f"{process.log_file.stem} exited by itself, with {code}")

    def note(self, kind):
        with self._counting:
            self.counts[kind] += 1

    def strike(self, kind, worker=None):
        if self._group and kind in ("redis killed", *FAILOVER_FAULTS):
            self._strike_group(kind)
            return
        if kind in DATABASE_FAULTS and not worker:
            self._strike_archive(kind)
            return
        worker = worker or self._rng.choice(list(self._workers.values()))
        victims = {"redis killed": self._stack.redis_server, "server killed": self._server}
        victim = victims.get(kind, worker)
        with self._handling:
            if self._calm.is_set():
                return
            self.note(kind)
            self._check_alive(victim)
            if kind == "worker frozen past its lease":
                victim.popen.send_signal(signal.SIGSTOP)
                time.sleep(LEASE * 1.5)
                victim.popen.send_signal(signal.SIGCONT)
            else:
                _restart(victim, after=0.3)

    def _strike_archive(self, kind):
        """Mid-commit, a killed database loses the batch. A killed worker's lands, unannounced."""
        database, worker = self._database, None
        with self._gating, database.gate_shut() as held:
            deadline = time.monotonic() + _NEXT_BATCH_WITHIN
            while kind.endswith("mid-commit") and not (worker := self._workers.get(held())):
                if self._calm.wait(0.05) or time.monotonic() > deadline:
                    return
            if kind.startswith("worker"):
                self.strike(kind, worker)
                return
            if (code := database.popen.poll()) is not None:
                self.exits.append(f"the database exited by itself, with {code}")
            database.crash()
            self.note(kind)
            time.sleep(1)
            database.start()

    def _strike_group(self, kind):
        """One at a time, on a group that is whole again. Other kinds of fault go on meanwhile."""
        group = self._group
        with self._regrouping:
            group.settle()
            if kind == "planned failover":
                group.fail_over()
            elif kind == "forced failover":
                group.crash()
            elif kind == "redis killed":
                _restart(group.primary, after=0.3)
            else:
                among = group.replicas if kind == "replica killed" else group.sentinels
                _restart(self._rng.choice(among), after=4)  # Long enough to be given up on.
            self.note(kind)

    def _model(self, body):
        case = self._cases[re.search(r"case-\d{6}", json.dumps(body))[0]]
        kind, case.model_fault = case.model_fault, None
        if kind and kind.startswith("worker"):
            self.strike(kind, self._workers[body["model"]])
        elif kind:
            self.note(kind)
        if kind == "model hang":
            self._calm.wait(MODEL_TIMEOUT + 1)
        return {
            "model 429": claude_server.error(429, "rate_limit_error", retry_after=1),
            "model 5xx": claude_server.error(self._rng.choice([500, 503, 529])),
            "model garbage": claude_server.garbage(),
            "model nonsense": 'Approved! {"action": {"name": "refund", "argu',
        }.get(kind, case.model_reply)

    def _slack(self, params):
        with self._counting:
            if self._slack_deck:
                kind = self._slack_deck.pop(0)
            elif not self._calm.is_set() and self._rng.random() < 0.04:
                kind = self._rng.choice(list(_SLACK_FAULTS))
            else:
                return None
        self.note(kind)
        if kind == "slack hang":
            self._calm.wait(_SLACK_TIMEOUT + 1)
        if kind == "slack reply lost" and "ts" not in params:
            self.unanswered_posts.update(re.findall(r"d[0-9a-f]{19}", json.dumps(params)))
        return _SLACK_FAULTS[kind]

    def _meddle(self):
        """Compete with the workers for messages, and lose or multiply those that it gets."""
        kinds, stale = list(_MESSAGE_FAULTS) * (len(self._cases) // 6), []
        with closing(Connection(self._stack.url).unconfirmed()) as broker:
            while kinds and not self._calm.wait(0.2):
                with suppress(Unavailable):
                    if taken := broker.call("BRPOP", *self._rng.sample(QUEUES, len(QUEUES)), 0.3):
                        self.note(kind := kinds.pop())
                        if kind == "message repeated":
                            stale.append(taken)
                            broker.call("RPUSH", *taken, taken[1])
                            broker.call("RPUSH", *self._rng.choice(stale))


def _restart(process, after):
    process.kill()
    time.sleep(after)
    process.start()
