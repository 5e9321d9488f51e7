"""100,000 waiting approvals, against 10,000."""

import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psutil

from benchmarks import job
from benchmarks.measuring import compare, subfolder, timed
from signoff import Action, load_policies
from signoff.schemas.values import encode
from signoff.store.decisions import Store
from tests.support.history import play
from tests.support.stack import Stack
from tests.support.waiting import until

SIZES = (100_000, 10_000)
CLICKS, IDLE_SECONDS, SAMPLE = 40, 8, 1000


def _park(url: str, config: Path, numbers: range) -> None:
    policy, pick = load_policies(config)["asks"], Action(name="refund", arguments={"amount": 50})
    with closing(Store(url, worker=True)) as store:
        for number in numbers:
            request = {k: v for k, v in job.request("", number).items() if k != "policy"}
            play(store, policy, request, datetime.now(UTC), pick=pick)


def run(folder: Path) -> None:
    with ExitStack() as running, ProcessPoolExecutor(2) as pool:
        stacks = {}
        for size in SIZES:
            stack = running.enter_context(Stack(subfolder(folder, size), job.CONFIG))
            list(
                pool.map(
                    partial(_park, stack.url, stack.config_file),
                    [range(n, size, 2) for n in (0, 1)],
                )
            )
            stack.redis.config_set("appendfsync", "always")
            # One slot: if a waiting decision held one, nothing below could finish.
            stack.worker("--concurrency", 1)
            stack.server()
            stacks[f"{size:,} waiting"] = stack
        compare(
            "idle CPU of Redis, a worker and the server",
            _each(_idle, stacks),
            "%",
            rounds=3,
            digits=2,
        )
        compare("a click's median latency", _each(_clicks, stacks), " ms")
        _memory(next(iter(stacks.values())))


def _each(measure, stacks: dict[str, Stack]) -> dict:
    return {name: partial(measure, stack) for name, stack in stacks.items()}


def _idle(stack: Stack) -> float:
    processes = [psutil.Process(p.popen.pid) for p in (stack.redis_server, *stack.processes)]

    def used() -> float:  # In nanoseconds for each thread: the usual clock ticks are too coarse.
        stats = (
            path for p in processes for path in Path(f"/proc/{p.pid}/task").glob("*/schedstat")
        )
        return sum(int(path.read_text().split()[0]) for path in stats) / 1e9

    before = used()
    time.sleep(IDLE_SECONDS)
    return 100 * (used() - before) / IDLE_SECONDS


def _clicks(stack: Stack) -> float:
    decisions = [stack.client.submit(job.request("carded", n)) for n in range(CLICKS)]
    times = []
    for decision, card in [(decision, stack.card(decision)) for decision in decisions]:
        times.append(timed(partial(stack.user("U01ALICE").click, card, "Approve")))
        assert stack.status(decision) == "approved"
        stack.ended_card(decision)
    return 1000 * statistics.median(times)


def _memory(stack: Stack) -> None:
    """Of further decisions that real workers park, cards and all."""
    waiting, before = stack.redis.zcard("signoff:status:waiting"), stack.redis.info()["used_memory"]
    # Each is for another person, or they would share cards.
    requests = (job.request("carded", n) | {"on_behalf_of": str(n)} for n in range(SAMPLE))
    decisions = [stack.client.submit(request) for request in requests]
    until(lambda: stack.redis.zcard("signoff:status:waiting") == waiting + SAMPLE, timeout=300)
    for decision in decisions:
        stack.until(decision, lambda d: d.delivery.state == "delivered")
    after = stack.redis.info()["used_memory"]
    print(f"  Redis for each request of {len(encode(job.request('carded'))):,} bytes:")
    print(
        f"    {(after - before) / SAMPLE:,.0f} bytes with a card; {before / waiting:,.0f} without"
    )
