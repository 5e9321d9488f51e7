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
        rates: dict[int, list[tuple[float, float]]] = {count: [] for count in COUNTS}
        for _ in range(ROUNDS):
            for count in COUNTS:
                rates[count].append(_rates(stack, count))
    for count, pairs in rates.items():
        for kind, values in zip(("sustained", "whole run"), zip(*pairs, strict=True), strict=True):
            shares = [100 * rate / (count * SLOTS / SECONDS) for rate in values]
            print(f"  {count} workers, {kind}: {spread(values, '/s')}, {spread(shares, '%')}")
    _chart(rates)


def _rates(stack: Stack, count: int) -> tuple[float, float]:
    """Once the slots are full; and from the first submission to the last ending."""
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
    times = sorted((d.ended_at - submitted[0].created_at).total_seconds() for d in ended)
    # Endings come in waves, so compare whole ones: the second with the last.
    wave = count * SLOTS
    span = statistics.mean(times[-wave:]) - statistics.mean(times[wave : 2 * wave])
    return (WAVES - 2) * wave / span, total / times[-1]


def _chart(rates: dict[int, list[tuple[float, float]]]) -> None:
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 4.2], [0, 4.2 * SLOTS / SECONDS], "--", color="grey", label="ideal")
    lines = (("sustained", "o-", "#0072b2"), ("whole run", "s:", "#d55e00"))
    for index, (label, style, colour) in enumerate(lines):
        medians = [statistics.median(pair[index] for pair in pairs) for pairs in rates.values()]
        axes.plot(COUNTS, medians, style, color=colour, label=label)
    axes.set(xticks=COUNTS, xlim=0, ylim=0, ylabel="decisions a second")
    axes.set_xlabel(f"model workers of {SLOTS} slots; each call takes {SECONDS} s")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "scaling.png", dpi=110)
