"""1, 2 and 4 model workers of 32 slots, with the real SDK and a model that takes 4 seconds."""

import signal
import statistics
import time
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import job
from benchmarks.measuring import spread
from tests.support.stack import ROOT, Stack
from tests.support.waiting import until

SLOTS, SECONDS, WAVES, ROUNDS = 32, 4, 6, 3
COUNTS = (1, 2, 4)


def run(folder: Path) -> None:
    with Stack(folder, job.CONFIG, slack=False, fsync="always") as stack:
        stack.claude.default = lambda _: time.sleep(SECONDS) or job.REPLY
        stack.worker("--queues", "propose,approve")
        rates: dict[int, list[float]] = {count: [] for count in COUNTS}
        for _ in range(ROUNDS):
            for count in COUNTS:
                rates[count].append(_rate(stack, count))
    for count, values in rates.items():
        shares = [100 * rate / (count * SLOTS / SECONDS) for rate in values]
        print(f"  {count} workers: {spread(values, '/s')}, {spread(shares, '%')} of ideal")
    _chart(rates)


def _rate(stack: Stack, count: int) -> float:
    """From the first submission to the last ending, so filling and draining the slots count too."""
    command = ("worker", "--queues", "llm", "--concurrency", SLOTS)
    workers = [stack.spawn(*command) for _ in range(count)]
    for worker in workers:
        worker.logged("worker ready")
    total, calls = count * SLOTS * WAVES, len(stack.claude.requests)
    submitted = [stack.client.submit(job.request("sdk", number)) for number in range(total)]
    ended = [stack.client.wait(decision.id) for decision in submitted]
    assert all(decision.approved for decision in ended)
    assert len(stack.claude.requests) == calls + total
    for worker in workers:
        worker.popen.send_signal(signal.SIGTERM)
    until(lambda: all(worker.popen.poll() is not None for worker in workers))
    return total / (max(d.ended_at for d in ended) - submitted[0].created_at).total_seconds()


def _chart(rates: dict[int, list[float]]) -> None:
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 4.2], [0, 4.2 * SLOTS / SECONDS], "--", color="grey", label="ideal")
    medians = [statistics.median(values) for values in rates.values()]
    axes.plot(COUNTS, medians, "o-", color="#0072b2", label=f"measured, median of {ROUNDS}")
    axes.set(xticks=COUNTS, xlim=0, ylim=0, ylabel="decisions a second")
    axes.set_xlabel(f"model workers of {SLOTS} slots; each call takes {SECONDS} s")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "scaling.png", dpi=110)
