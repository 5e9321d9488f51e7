"""Legal requests that are costly to judge: at ten times the size, and as others feel them.

Time should grow 15 times at most, and memory likewise. Meanwhile another agent's decision and a
click should each take under a second, and no process should pass 300 MB.
"""

import json
import re
import statistics
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from benchmarks.measuring import megabytes, subfolder, timed
from signoff import load_policies
from tests.support.stack import Stack

CONFIG = """
roles: {finance: [U01ALICE, alice]}
policies:
  open: {default_tier: 1, chooser: first}
  asks: {default_tier: 3, approval: {role: finance, timeout: 1d}}
  carded: {default_tier: 3, approval: {channel: C0CARDS, role: finance, timeout: 1d}}
  filters:
    default_tier: 1
    rules:
      - {name: dear, when: 'action.arguments.items.filter(i, i.price > 0).size() == 0', tier: 3}
  allows:
    default_tier: 1
    rules: [{name: unknown, when: '!action.arguments.ids.all(i, i in facts.allowed)', tier: 3}]
  denies:
    default_tier: 1
    chooser: first
    rules: [{name: no-purge, when: 'action.name == "purge"', deny: Never.}]
"""
ROUNDS, PROBES = 3, 5
LEAST_MB = 2.0
"""Growth below this is the allocator's noise, so a ratio is never taken from less."""

Json = dict[str, Any]


def _fresh() -> str:
    """In each schema and action, so that no cache answers for it."""
    return uuid.uuid4().hex[:8]


def _call(policy: str, arguments: Json, schema: Json | None = None, **facts: Any) -> Json:
    name = f"act_{_fresh()}"
    return {
        "policy": policy,
        "options": [{"name": name, "parameters": {"title": name, **(schema or {})}}],
        "action": {"name": name, "arguments": arguments},
        "snapshot": {"facts": facts},
    }


def _backtracking(n: int) -> Json:
    schema = {"unevaluatedProperties": False, "patternProperties": {"^([a-z]+_?)*$": {}}}
    return _call("open", {"billing_address_secondary_street_line" * n + "2": 1}, schema)


def _repeats(n: int) -> Json:
    pattern = f"^([0-9a-f]{{2048}}){{{n}}}$"
    return _call("open", {"id": "f"}, {"properties": {"id": {"pattern": pattern}}})


def _filter(n: int) -> Json:
    return _call("filters", {"items": [{"sku": f"s{k}", "price": k + 1} for k in range(n)]})


def _membership(n: int) -> Json:
    ids = [f"id-{k}" for k in range(n)]
    return _call("allows", {"ids": ids}, allowed=ids[::-1])


def _passwords(n: int) -> Json:
    users = [{"name": f"user{k}", "password": f"pw-{_fresh()}-{k}"} for k in range(n)]
    return _call("asks", {"users": users})


def _options(n: int) -> Json:
    def tool(number: int) -> Json:
        fields = {f"field_{k}": {"type": "string", "maxLength": 80} for k in range(15)}
        return {"name": f"tool_{number}", "parameters": {"title": _fresh(), "properties": fields}}

    return {"policy": "open", "options": [tool(number) for number in range(n)]}


def _unread_facts(n: int) -> Json:
    return {
        "policy": "denies",
        "options": [{"name": f"tool_{_fresh()}"} for _ in range(n // 20)],
        "snapshot": {"facts": {"rows": [{"id": k, "state": "open"} for k in range(n)]}},
    }


def _large(_: int) -> Json:
    return _call("open", {}, notes=[f"{k}: " + "It never came. " * 60 for k in range(990)])


class Case(NamedTuple):
    request: Callable[[int], Json]
    size: int
    in_flight: int = 4
    listed: bool = False
    """What is measured is a listing of that many such decisions."""


CASES = {
    "a pattern that backtracks": Case(_backtracking, 1),
    "a pattern with large repeats": Case(_repeats, 100),
    "a rule that filters a list": Case(_filter, 500),
    "a rule that looks each item up in a list": Case(_membership, 500),
    "passwords, as an approver reads them": Case(_passwords, 200),
    "options of 15 fields": Case(_options, 100, in_flight=40),
    "a deny rule, many options and facts that it never reads": Case(_unread_facts, 1_000),
    "a list of 900 kB decisions": Case(_large, 20, in_flight=2, listed=True),
}


class _Callers:
    """Plain HTTP with bodies made beforehand, so that this process is not what is measured."""

    def __init__(self, stack: Stack, http: httpx2.Client) -> None:
        self._stack, self._http = stack, http
        policies = load_policies(stack.config_file)
        self._tokens = {name: stack.token(name, *policies) for name in ("costly", "quiet")}
        self._tokens["alice"] = stack.token("alice", kind="approver")

    def send(self, who: str, path: str, body: bytes | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {self._tokens[who]}"}
        url = f"{self._stack.http}/v1/decisions{path}"
        reply = self._http.request("POST" if body else "GET", url, content=body, headers=headers)
        return reply.raise_for_status().content

    def decide(self, who: str, body: bytes) -> str:
        """Until it has ended, or an approver has read it. Returns its status."""
        id = _field("id", self.send(who, "", body))
        if b'"policy": "asks"' not in body[:30]:
            return _field("status", self.send(who, f"/{id}?wait=60"))
        while self._stack.redis.zscore("signoff:status:waiting", id) is None:
            self.send(who, f"/{id}?wait=0.02")
        return _field("status", self.send("alice", f"/{id}"))

    def job(self, case: Case, size: int) -> Callable[[], str]:
        if not case.listed:
            return partial(self.decide, "costly", json.dumps(case.request(size)).encode())
        return lambda: f"{len(self.send('costly', f'?limit={size}')) / 1e6:.0f} MB listed"


def _field(name: str, decision: bytes) -> str:
    return re.search(rf'"{name}":"(\w+)"'.encode(), decision)[1].decode()


def run(folder: Path) -> None:
    for number, (name, case) in enumerate(CASES.items()):
        print(f"  {name}", flush=True)
        # Each has processes of its own, since a process keeps the memory that it once needed.
        stack = Stack(subfolder(folder, number), CONFIG, SIGNOFF_MAX_STORED="1TB")
        with stack, httpx2.Client(timeout=120) as http:
            callers = _Callers(stack.start(), http)
            for warming in (_backtracking(0), _filter(1), _passwords(1)):
                callers.decide("quiet", json.dumps(warming).encode())
            for _ in range(10 * case.size if case.listed else 0):
                callers.decide("costly", json.dumps(case.request(0)).encode())
            _growth(stack, callers, case)
            _meanwhile(stack, callers, case)


def _megabytes(stack: Stack, what: str) -> list[float]:
    """The worker's, then the server's."""
    return [megabytes(one, what) for one in stack.processes]


def _growth(stack: Stack, callers: _Callers, case: Case) -> None:
    idle, seconds, grown, endings = sum(_megabytes(stack, "VmRSS")), [], [], []
    for size in (case.size, 10 * case.size):
        jobs = [callers.job(case, size) for _ in range(ROUNDS)]
        seconds.append(statistics.median(timed(lambda j=j: endings.append(j())) for j in jobs))
        grown.append(max(sum(_megabytes(stack, "VmHWM")) - idle, LEAST_MB))
    print(
        f"    {case.size:,}, then {10 * case.size:,}: "
        f"{seconds[0]:.3f} s, then {seconds[1]:.3f} s, {seconds[1] / seconds[0]:.1f}x; "
        f"{grown[0]:.0f} MB more, then {grown[1]:.0f} MB, {grown[1] / grown[0]:.1f}x "
        f"({endings[-1]})"
    )


def _meanwhile(stack: Stack, callers: _Callers, case: Case) -> None:
    cards = [stack.ask("carded", "refund", {"amount": n}) for n in range(PROBES)]
    jobs = [callers.job(case, 10 * case.size) for _ in range(case.in_flight)]
    decisions, clicks = [], []
    with ThreadPoolExecutor(case.in_flight) as pool:
        running = [pool.submit(job) for job in jobs]
        for decision, card in cards:
            quiet = json.dumps(_call("open", {"amount": 5})).encode()
            decisions.append(timed(partial(callers.decide, "quiet", quiet)))
            clicks.append(timed(partial(stack.user("U01ALICE").click, card, "Approve")))
            assert stack.status(decision) == "approved"
            for slot, one in enumerate(running):
                if one.done() and one.result() and len(clicks) < PROBES:
                    running[slot] = pool.submit(callers.job(case, 10 * case.size))
        for one in running:
            one.result()
    worker, server = _megabytes(stack, "VmHWM")
    print(
        f"    with {case.in_flight} in flight, at worst: a decision {max(decisions):.2f} s, "
        f"a click {max(clicks):.2f} s; the worker {worker:.0f} MB, the server {server:.0f} MB",
        flush=True,
    )
