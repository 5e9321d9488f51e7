"""A quiet agent alone and behind another's 1,000 decisions, and the calls made under a 429."""

import statistics
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import job
from benchmarks.measuring import spread, subfolder, timed
from tests.support.claude_server import error
from tests.support.slack_server import SlackServer
from tests.support.stack import Stack
from tests.support.waiting import until

BACKLOG, ROUNDS, MODEL_SECONDS, CAP = 1000, 4, 2, 120
REFUSED, REFUSING_SECONDS = 200, 15


def run(folder: Path) -> None:
    for cap in (None, CAP):
        capped = {"SIGNOFF_MODEL_CALLS_PER_MINUTE": cap}
        with Stack(subfolder(folder, cap), job.CONFIG, fsync="always", **capped) as stack:
            stack.claude.default = lambda _: time.sleep(MODEL_SECONDS) or job.REPLY
            what = f"a model of {MODEL_SECONDS} s" + (f", capped at {cap} a minute" if cap else "")
            alone = _behind(what, stack, "sdk", stack.ended, in_line=bool(cap))
            print(f"    the bound: {2 * alone + MODEL_SECONDS:.2f} s", flush=True)
    paced = {"slack": SlackServer(rate_limits=True), "SIGNOFF_SLACK_PACE": None}
    with Stack(subfolder(folder, "channel"), job.CONFIG, fsync="always", **paced) as stack:
        _behind("a card in one channel", stack, "carded", stack.card, in_line=True)
    with Stack(subfolder(folder, "429"), job.CONFIG, fsync="always") as stack:
        _refused(stack)


def _submit(stack: Stack, policy: str, agent: str) -> object:
    """Each is for another person, or they would share a card and make no backlog."""
    who = {"agent": agent, "on_behalf_of": uuid.uuid4().hex[:8]}
    return stack.client.submit(job.request(policy) | who)


def _behind(what: str, stack: Stack, policy: str, wait: Callable, *, in_line: bool) -> float:
    """Returns the median time alone. With `in_line`, the backlog first reaches its rate limit."""

    def quiet() -> list[float]:
        times = []
        for number in range(ROUNDS):
            times.append(timed(lambda: wait(_submit(stack, policy, "quiet"))))
            time.sleep(1.1 + 0.4 * number)  # Out of step with the model's calls and Slack's pace.
        return times

    stack.worker()
    alone = quiet()
    for _ in range(BACKLOG):
        _submit(stack, policy, "busy")
    if in_line:
        lines = partial(stack.redis.keys, "signoff:line:*")
        until(lambda: sum(map(stack.redis.zcard, lines())) > 0.8 * BACKLOG, timeout=120)
    behind = quiet()
    print(f"  {what}\n    alone: {spread(alone, ' s', 2)}")
    print(f"    behind {BACKLOG:,}: {spread(behind, ' s', 2)}", flush=True)
    return statistics.median(alone)


def _refused(stack: Stack) -> None:
    stack.claude.default = error(429, "rate_limit_error", retry_after=1)
    for _ in range(2):
        stack.worker()
    decisions = [_submit(stack, "sdk", f"agent-{number % 10}") for number in range(REFUSED)]
    time.sleep(REFUSING_SECONDS)
    stack.claude.default, calls = job.REPLY, len(stack.claude.requests)
    seconds = timed(lambda: [stack.ended(decision) for decision in decisions])
    approved = sum(stack.ended(decision).approved for decision in decisions)
    print(f"  {REFUSED} decisions, two workers, and 429 with retry-after: 1")
    print(f"    {calls} calls in {REFUSING_SECONDS} s; then {approved} approved in {seconds:.1f} s")
