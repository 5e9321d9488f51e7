"""1,000 model calls of 30 seconds in flight through the real SDK, on 8 workers and on one."""

import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks import job
from benchmarks.measuring import megabytes, subfolder, timed
from tests.support.stack import Stack
from tests.support.waiting import until

SLOTS, SECONDS, WAVES, CLICKS = 1_000, 30, 5, 200


def run(folder: Path) -> None:
    for count in (8, 1):
        print(f"  {count} x {SLOTS // count:,} slots", flush=True)
        _measure(subfolder(folder, count), count)


def _measure(folder: Path, count: int) -> None:
    calls: list[tuple[float, float]] = []

    def model(_: object) -> str:
        calls.append((start := time.monotonic(), start + SECONDS))
        time.sleep(SECONDS)
        return job.REPLY

    with Stack(folder, job.CONFIG, fsync="always", SIGNOFF_SLACK_PACE=1000) as stack:
        stack.claude.default = model
        workers = [stack.worker("--queues", "propose,approve,notify")]
        for _ in range(count):
            workers.append(stack.worker("--queues", "llm", "--concurrency", SLOTS // count))
        stack.server()
        asked = [stack.client.submit(job.request("carded", n)) for n in range(CLICKS)]
        cards = [stack.card(decision) for decision in asked]
        ids = [stack.client.submit(job.request("sdk", n)).id for n in range(SLOTS * WAVES)]
        until(lambda: len(calls) >= SLOTS, timeout=SECONDS)
        clicks = []
        for card in cards:  # Spread over the waves, so that some meet one that is ending.
            clicks.append(1000 * timed(partial(stack.user("U01ALICE").click, card, "Approve")))
            time.sleep(SECONDS * (WAVES - 2) / CLICKS)
        assert all(stack.client.wait(id).approved for id in ids + [one.id for one in asked])
        peak = max(megabytes(worker, "VmHWM") for worker in workers)

    assert len(calls) == SLOTS * WAVES
    # From the first moment at which all were busy, for as long as there was work for all.
    since, to = calls[SLOTS - 1][0], calls[-1][0]
    busy = sum(max(0, min(end, to) - max(start, since)) for start, end in calls)
    print(f"    slots busy, at the model: {busy / (to - since) / SLOTS:.1%} of {to - since:.0f} s")
    p99 = statistics.quantiles(clicks, n=100)[-1]
    print(f"    a click: median {statistics.median(clicks):.0f} ms, p99 {p99:.0f} ms")
    print(f"    the largest worker's peak memory: {peak:.0f} MB")
