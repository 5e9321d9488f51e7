"""One worker kept saturated for 50,000 decisions: its memory, and clicks and expiry meanwhile."""

import statistics
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from benchmarks import job
from benchmarks.measuring import spread, timed
from signoff import Client
from tests.support.stack import Stack

TOTAL, IN_FLIGHT, PROBES = 50_000, 200, 300


def _flood(url: str) -> None:
    with Client(url) as client:
        waiting: deque[str] = deque()
        for number in range(TOTAL):
            policy = "instant" if number % 10 else "sdk"
            waiting.append(client.submit(job.request(policy, number)).id)
            if len(waiting) > IN_FLIGHT:
                assert client.wait(waiting.popleft()).approved


def run(folder: Path) -> None:
    with ProcessPoolExecutor(1) as pool, Stack(folder, job.CONFIG, fsync="always") as stack:
        stack.claude.default = job.REPLY
        worker = psutil.Process(stack.start().processes[0].popen.pid)
        cards = [stack.card(stack.client.submit(job.request("carded", n))) for n in range(PROBES)]
        started, flood = time.monotonic(), pool.submit(_flood, stack.url)
        clicks, expiring, memory = [], [], {}
        while not flood.done():
            time.sleep(0.25)
            done = stack.redis.zcard("signoff:ended")
            memory.setdefault(done // 10_000 * 10_000, worker.memory_info().rss / 1e6)
            if cards and done > 1000:
                clicks.append(timed(partial(stack.user("U01ALICE").click, cards.pop(), "Approve")))
                expiring.append(stack.submit("brief", "refund"))
        flood.result()
        rate = TOTAL / (time.monotonic() - started)
        late = [(d.ended_at - d.expires_at).total_seconds() for d in map(stack.ended, expiring)]
        memory["the end"] = worker.memory_info().rss / 1e6
        assert stack.redis.zcard("signoff:status:waiting") == len(cards)
    p99 = statistics.quantiles(clicks, n=100, method="inclusive")[-1]
    print(f"  load: {rate:.0f} decisions a second, one in ten through the real SDK")
    print(f"  {len(clicks)} clicks: median {1000 * statistics.median(clicks):.0f} ms, ", end="")
    print(f"p99 {1000 * p99:.0f} ms, slowest {1000 * max(clicks):.0f} ms")
    print(f"  {len(late)} expiries, late by {spread(late, ' s', 2)}")
    print(
        "  the worker's memory: " + ", ".join(f"{mb:.0f} MB at {at}" for at, mb in memory.items())
    )
